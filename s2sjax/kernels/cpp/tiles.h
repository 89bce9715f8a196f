// The innermost loop of a dense layer: a few rows times a few outputs, with all the sums in registers.
//
// Numbers come in 32-bit words, each with one float32, two bfloat16 or int16, or four int8 of neighbours.
// Weights are packed as [panel][word][16 outputs], which is the layout that every instruction below wants.
#pragma once

#include <type_traits>

#include "vectors.h"

#if LANES == 16 && defined(__AVX512VNNI__) && defined(__AMX_INT8__) && defined(__AMX_BF16__) && \
    defined(__linux__)
#define HAS_AMX
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace s2sjax {

using Word = int32_t;
constexpr int kPanel = 16;
constexpr int kTileWidth = kLanes == 16 ? 64 : 16;  // outputs
constexpr int kTileVectors = kTileWidth / kLanes;
constexpr int kMostTileRows = 16;
constexpr int kPadding = 64;  // the inputs and the outputs are padded with zeros to a multiple of this

struct Layer {
  const Word* weights;
  const float* bias;
  const float* scales;   // int8 alone: of each output
  const float* columns;  // int8 alone: what each input is multiplied by before it is rounded
  Size inputs, outputs;
};

// Each format's `add` multiplies the words w and x, lane by lane, and adds the products to `sum`.
struct Float32 {
  using Sum = Floats;
  static constexpr int kPerWord = 1, kTileRows = kLanes > 4 ? 6 : 3;
  static Sum add(Sum sum, Ints w, Ints x) { return multiply_add(Floats(w), Floats(x), sum); }
};

struct Bfloat16 {
  using Sum = Floats;
  static constexpr int kPerWord = 2;
#if LANES == 16 && defined(__AVX512BF16__)
  static constexpr int kTileRows = 6;
  static Sum add(Sum sum, Ints w, Ints x) { return _mm512_dpbf16_ps(sum, __m512bh(w), __m512bh(x)); }
#else
  static constexpr int kTileRows = kLanes > 4 ? 4 : 2;
  static Sum add(Sum sum, Ints w, Ints x) {
    return Float32::add(Float32::add(sum, w << 16, x << 16), w & ~0xffff, x & ~0xffff);
  }
#endif
};

// Adds to a sum in its register. Left to itself, GCC makes all of a tile's products first, and spills.
#define ADD_IN_PLACE(instruction, sum, product) \
  asm volatile(instruction " %1, %0, %0" : "+v"(sum) : "v"(product))

// For attention, whose caller keeps the sums within 32 bits.
struct Int16 {
  using Sum = Ints;
  static constexpr int kPerWord = 2, kTileRows = kLanes > 4 ? 6 : 2;
  static Sum add(Sum sum, Ints w, Ints x) {
#if LANES == 16 && defined(__AVX512VNNI__)
    return Ints(_mm512_dpwssd_epi32(__m512i(sum), __m512i(w), __m512i(x)));
#elif LANES == 16
    ADD_IN_PLACE("vpaddd", sum, _mm512_madd_epi16(__m512i(w), __m512i(x)));
    return sum;
#elif LANES == 8
    ADD_IN_PLACE("vpaddd", sum, _mm256_madd_epi16(__m256i(w), __m256i(x)));
    return sum;
#else
    return sum + (w << 16 >> 16) * (x << 16 >> 16) + (w >> 16) * (x >> 16);
#endif
  }
};

// A weight is stored with 128 added, as the instructions want one side unsigned.
//
// Without VNNI, widening each product takes as long as making it. So the products of a run of words are
// added in 16 bits, in two halves of 32 inputs each. No sum can overflow, by the Cauchy-Schwarz inequality:
// the weights of such a half have a norm of at most 256 (see layers/narrow.py), and its inputs at most 127.
struct Int8 {
  using Sum = Ints;
  static constexpr int kPerWord = 4, kOffset = 128, kTileRows = kLanes > 4 ? 6 : 2;
#if LANES == 16 && defined(__AVX512VNNI__)
  static constexpr int kRun = 0;
  static Sum add(Sum sum, Ints w, Ints x) {
    return Ints(_mm512_dpbusd_epi32(__m512i(sum), __m512i(w), __m512i(x)));
  }
#elif LANES == 8 && defined(__AVXVNNI__)
  static constexpr int kRun = 0;
  static Sum add(Sum sum, Ints w, Ints x) {
    return Ints(_mm256_dpbusd_avx_epi32(__m256i(sum), __m256i(w), __m256i(x)));
  }
#elif LANES == 16
  static constexpr int kRun = 16;
  static Sum add(Sum sum, Ints w, Ints x) {
    ADD_IN_PLACE("vpaddw", sum, _mm512_maddubs_epi16(__m512i(w), __m512i(x)));
    return sum;
  }
#elif LANES == 8
  static constexpr int kRun = 16;
  static Sum add(Sum sum, Ints w, Ints x) {
    ADD_IN_PLACE("vpaddw", sum, _mm256_maddubs_epi16(__m256i(w), __m256i(x)));
    return sum;
  }
#else
  static constexpr int kRun = 0;
  static Sum add(Sum sum, Ints w, Ints x) {
    for (int bit = 0; bit < 32; bit += 8) sum += (w >> bit & 0xff) * (x << (24 - bit) >> 24);
    return sum;
  }
#endif
  // The largest input. Where two products are added in 16 bits, they must fit with the weights' offset.
  static constexpr int kPeak = kRun ? 64 : 127;
  static constexpr float kNorm = 124;  // of a half, before rounding adds up to 3
};

struct Operands {
  // Its first row. In runs, a word for each follows the row's own, and takes the weights' offset away.
  const Word* x;
  Size x_stride;
  const Word* weights;  // its first panel
  Size words, panel_words;
  // While it multiplies, a tile fetches its share of the weights that come next: so many bytes a word.
  uintptr_t ahead;
  Size ahead_stride;
};

struct Tile : Operands {
  alignas(64) Word sums[kMostTileRows][kTileWidth];
};

template <class Format, int kRows>
__attribute__((always_inline)) inline void add_word(const Operands& tile, Size word,
                                                    typename Format::Sum* sums) {
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kTileVectors; ++i) {
    int row = i / kTileVectors, output = i % kTileVectors * kLanes;
    const Word* w = tile.weights + (output / kPanel * tile.panel_words + word) * kPanel + output % kPanel;
    sums[i] = Format::add(sums[i], load<Ints>(w), Ints{} + tile.x[row * tile.x_stride + word]);
  }
}

template <class Format, int kRows = Format::kTileRows>
__attribute__((noinline)) void multiply_tile(Tile& tile, Size rows) {
  if constexpr (kRows > 1)
    if (rows < kRows) return multiply_tile<Format, kRows - 1>(tile, rows);
  constexpr int kSums = kRows * kTileVectors;
  typename Format::Sum sums[kSums] = {};
  const Operands given = tile;  // a copy, which no store can change
  Size word = 0;
  auto fetch = [&](Size at) {
    __builtin_prefetch(reinterpret_cast<void*>(given.ahead + word * given.ahead_stride + at), 0, 2);
    asm volatile("");  // or GCC drops a loop of these, as one that does nothing
  };
  if constexpr (std::is_same_v<Format, Int8> && Int8::kRun) {
    for (const Word* start = given.x + given.words; word < given.words; word += Int8::kRun, ++start) {
      for (Size at = 0; at < Int8::kRun * given.ahead_stride; at += 64) fetch(at);
      Ints halves[kSums];
#pragma GCC unroll 24
      for (int i = 0; i < kSums; ++i) halves[i] = Ints{} + start[i / kTileVectors * given.x_stride];
#pragma GCC unroll 4
      for (int i = 0; i < Int8::kRun; ++i) add_word<Format, kRows>(given, word + i, halves);
#pragma GCC unroll 24
      for (int i = 0; i < kSums; ++i) sums[i] = Int16::add(sums[i], halves[i], Ints{} + 0x10001);
    }
  } else {
    do fetch(0), add_word<Format, kRows>(given, word, sums);
    while (++word < given.words);
  }
#pragma GCC unroll 24
  for (int i = 0; i < kSums; ++i) store(&tile.sums[i / kTileVectors][i % kTileVectors * kLanes], sums[i]);
}

#ifdef HAS_AMX
// Linux hands out AMX's registers only on request.
inline bool amx_is_granted() {
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  static const bool granted = syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return granted;
}

// Other libraries set the registers' shapes too, so each job sets its own: eight of 16 rows by 64 bytes.
struct AmxRegisters {
  struct alignas(64) Shapes {
    uint8_t palette, unused[15];
    uint16_t bytes[16];
    uint8_t rows[16];
  };
  AmxRegisters() {
    static constexpr Shapes shapes{1, {}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    _tile_loadconfig(&shapes);
  }
  ~AmxRegisters() { _tile_release(); }
};

// Registers 0 to 3 hold the sums of four panels, 4 holds x, and 5 and 6 take turns with the weights.
// They are named by literals, hence the macro.
#define ADD_PANEL(sum, w)                                                \
  _tile_loadd(w, tile.weights + (sum * tile.words + word) * kPanel, 64); \
  if constexpr (std::is_same_v<Format, Int8>) {                          \
    _tile_dpbsud(sum, 4, w);                                             \
  } else {                                                               \
    _tile_dpbf16ps(sum, 4, w);                                           \
  }

template <class Format>
__attribute__((noinline)) void multiply_amx_tile(Tile& tile) {
  asm volatile("" ::: "memory");  // GCC does not know that these instructions read and write memory
  _tile_zero(0);
  _tile_zero(1);
  _tile_zero(2);
  _tile_zero(3);
  for (Size word = 0; word < tile.words; word += 16) {
    for (Size i = word; i < word + 16; ++i)
      __builtin_prefetch(reinterpret_cast<void*>(tile.ahead + i * tile.ahead_stride), 0, 2);
    _tile_loadd(4, tile.x + word, 4 * tile.x_stride);
    ADD_PANEL(0, 5) ADD_PANEL(1, 6) ADD_PANEL(2, 5) ADD_PANEL(3, 6)
  }
  _tile_stored(0, &tile.sums[0][0], 4 * kTileWidth);
  _tile_stored(1, &tile.sums[0][16], 4 * kTileWidth);
  _tile_stored(2, &tile.sums[0][32], 4 * kTileWidth);
  _tile_stored(3, &tile.sums[0][48], 4 * kTileWidth);
  asm volatile("" ::: "memory");
}
#endif

}  // namespace s2sjax
