// y = W x + b for the live rows of x, on weights that kernels/packing.py has laid out.
#pragma once

#include <cmath>
#include <memory>
#include <vector>

#include "sparse.h"
#include "threads.h"
#include "tiles.h"

namespace s2sjax {

inline std::vector<Size> live_rows(const bool* live, Size rows) {
  std::vector<Size> places;
  places.reserve(rows);
  for (Size row = 0; row < rows; ++row)
    if (live[row]) places.push_back(row);
  return places;
}

// A Hadamard transform among inputs that lie 16 apart, as `rotated` in layers/narrow.py but unscaled.
inline void rotate(float* x, Size count) {
  const Size block = std::min<Size>(count & -count, 512);
  for (Size gap = 16; gap < block; gap *= 4) {
    const bool twice = 2 * gap < block;  // two rounds of sums and differences for one trip to memory
    for (Size start = 0; start < count; start += (twice ? 4 : 2) * gap)
      for (float* p = x + start; p < x + start + gap; p += kLanes) {
        Floats a = load(p) + load(p + gap), b = load(p) - load(p + gap);
        if (twice) {
          Floats c = load(p + 2 * gap) + load(p + 3 * gap), d = load(p + 2 * gap) - load(p + 3 * gap);
          store(p + 2 * gap, a - c), store(p + 3 * gap, b - d);
          a += c, b += d;
        }
        store(p, a), store(p + gap, b);
      }
  }
}

// Of the halves into which `Int8` parts each run of 64 inputs: the first two of every four, and the others.
inline float largest_norm(const float* x, Size count) {
  using Four = float __attribute__((vector_size(16)));
  float largest = 0;
  for (const float* run = x; run < x + count; run += 64) {
    Four squares = {};
#pragma GCC unroll 16
    for (int i = 0; i < 64; i += 4) squares += load<Four>(run + i) * load<Four>(run + i);
    largest = std::max({largest, squares[0] + squares[1], squares[2] + squares[3]});
  }
  return std::sqrt(largest);
}

// What the two sums of each run start from, so that the weights' offset cancels, modulo 2^16.
inline void start_runs(const int32_t* x, Size count, Word* starts) {
  using Four = int32_t __attribute__((vector_size(16)));
  for (const int32_t* run = x; run < x + count; run += 64) {
    Four sums = {};
#pragma GCC unroll 16
    for (int i = 0; i < 64; i += 4) sums -= load<Four>(run + i);
    sums *= Int8::kOffset;
    *starts++ = uint16_t(sums[0] + sums[1]) | uint32_t(sums[2] + sums[3]) << 16;
  }
}

// The live rows of x, side by side and in the weights' format, ready to be multiplied.
template <class Format>
class Product {
 public:
  Product(const Layer& layer, const float* x, const std::vector<Size>& rows)
      : layer_(layer),
        rows_(rows.size()),
        words_(round_up(layer.inputs, kPadding) / Format::kPerWord),
        stride_(round_up(words_ + words_ / 16, 32) +
                16),  // or the rows would compete for the same cache lines
        x_(new Line[round_up(rows_, kMostTileRows) * stride_ / 16]),
        rounding_(rows_) {
    Helpers& helpers = Helpers::get();
    helpers.share(rows_, helpers.parts_for(rows_ * layer.inputs * 4), [&](int, Size first, Size last) {
      std::vector<float> scratch(words_ * Format::kPerWord);
      for (Size row = first; row < last; ++row) convert(x + rows[row] * layer.inputs, row, scratch.data());
    });
  }

  // Writes outputs `first` to `last` of each row from `to(row)` on. `first` is a multiple of kPadding.
  template <class To>
  void multiply(Size first, Size last, To to) const {
#ifdef HAS_AMX
    if constexpr (Format::kPerWord > 1)
      if (amx_is_granted()) {
        AmxRegisters registers;
        return by_tiles(first, last, to, 16, [](Tile& tile, Size) { multiply_amx_tile<Format>(tile); });
      }
#endif
    by_tiles(first, last, to, Format::kTileRows, multiply_tile<Format>);
  }

 private:
  struct alignas(64) Line {
    Word words[16];
  };
  struct Rounding {
    float step;
    Word excess;  // what the weights' offset adds to each of the row's sums
  };

  Word* row_at(Size row) const { return reinterpret_cast<Word*>(x_.get()) + row * stride_; }

  void convert(const float* x, Size row, float* __restrict scratch) {
    const Size inputs = layer_.inputs, padded = words_ * Format::kPerWord;
    if constexpr (std::is_same_v<Format, Float32>) {
      std::memcpy(row_at(row), x, 4 * inputs);
      std::fill(row_at(row) + inputs, row_at(row) + padded, 0);
    } else if constexpr (std::is_same_v<Format, Bfloat16>) {
      std::memcpy(scratch, x, 4 * inputs);
      Word* words = row_at(row);
      for (Size word = 0, count = words_; word < count; ++word)
        words[word] = half_bits(scratch[2 * word]) | half_bits(scratch[2 * word + 1]) << 16;
    } else {
      const float* columns = layer_.columns;
      std::fill(scratch + inputs, scratch + padded, 0.f);
      by_vectors(inputs,
                 [&](Size i, Size left) { store(scratch + i, load(x + i, left) * load(columns + i)); });
      rotate(scratch, padded);
      float step = peak_of(scratch, padded) / Int8::kPeak;
      if (Int8::kRun) step = std::max(step, largest_norm(scratch, padded) / Int8::kNorm);
      Ints total = {};
      int8_t* rounded = reinterpret_cast<int8_t*>(row_at(row));
      for (Size i = 0; i < padded; i += kLanes) {
        const Ints whole = nearest(load(scratch + i), 1 / step);
        store_narrow<Bytes>(rounded + i, whole);
        if (Int8::kRun) store(scratch + i, whole);
        total += whole;
      }
      rounding_[row] = {
          step, Int8::kRun ? 0 : Word(sum_of(__builtin_convertvector(total, Floats))) * Int8::kOffset};
      if (Int8::kRun) start_runs(reinterpret_cast<const int32_t*>(scratch), padded, row_at(row) + words_);
    }
  }

  template <class To, class Multiply>
  void by_tiles(Size first, Size last, To to, Size tile_rows, Multiply multiply_one) const {
    const Size tiles = std::max<Size>(1, round_up(rows_, tile_rows) / tile_rows);
    Tile tile;
    tile.x_stride = stride_, tile.words = tile.panel_words = words_;
    tile.ahead_stride = std::min<Size>(64, round_up(4 * kTileWidth, tiles) / tiles);
    for (Size output = first; output < last; output += kTileWidth) {
      tile.weights = layer_.weights + output * words_;
      tile.ahead = reinterpret_cast<uintptr_t>(tile.weights + kTileWidth * words_);
      for (Size row = 0; row < rows_; row += tile_rows, tile.ahead += words_ * tile.ahead_stride) {
        const Size count = std::min(tile_rows, rows_ - row);
        tile.x = row_at(row);
        multiply_one(tile, count);
        auto place = [&](Size i) { return to(row + i) + (output - first); };
        last - output >= kTileWidth ? finish(tile, row, count, output, kTileWidth, place)
                                    : finish(tile, row, count, output, last - output, place);
      }
    }
  }

  // Writes the first `width` outputs of a tile, whose rows begin at `first`.
  template <class To>
  __attribute__((always_inline)) void finish(const Tile& tile, Size first, Size rows, Size output, Size width,
                                             To to) const {
    const Rounding* roundings = &rounding_[first];
    Floats bias[kTileVectors], scales[kTileVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kTileVectors; ++v)
      bias[v] = load(layer_.bias + output + v * kLanes),
      scales[v] = load(layer_.scales + output + v * kLanes);
    for (Size row = 0; row < rows; ++row) {
      const Rounding rounding = roundings[row];
      float* y = to(row);
#pragma GCC unroll 4
      for (int v = 0; v < kTileVectors; ++v) {
        const Word* sums = &tile.sums[row][v * kLanes];
        Floats result;
        if constexpr (std::is_same_v<Format, Int8>) {
          Floats sum = __builtin_convertvector(load<Ints>(sums) - (Int8::kRun ? 0 : rounding.excess), Floats);
          result = multiply_add(sum * rounding.step, scales[v], bias[v]);
        } else {
          result = bias[v] + load(sums);
        }
        store(y + v * kLanes, result, width - v * kLanes);
      }
    }
  }

  const Layer layer_;
  const Size rows_, words_, stride_;
  std::unique_ptr<Line[]> x_;
  std::vector<Rounding> rounding_;
};

// A dead row of y is zero.
template <class Format>
void dense(const Layer& layer, const float* x, const bool* live, Size rows, float* y) {
  const std::vector<Size> places = live_rows(live, rows);
  const Size outputs = layer.outputs, groups = round_up(outputs, kPadding) / kPadding;
  Helpers& helpers = Helpers::get();
  const int parts = helpers.parts_for(outputs * round_up(layer.inputs, kPadding) * 4 / Format::kPerWord);
  auto write = [&](const auto& product) {
    helpers.share(groups, parts, [&](int, Size first, Size last) {
      auto to = [=, rows = places.data()](Size row) { return y + rows[row] * outputs + first * kPadding; };
      product.multiply(first * kPadding, std::min(last * kPadding, outputs), to);
    });
  };
  const auto sparse = std::is_same_v<Format, Float32> ? SparseProduct::of(layer, x, places) : std::nullopt;
  sparse ? write(*sparse) : write(Product<Format>(layer, x, places));
  for (Size row = 0; row < rows; ++row)
    if (!live[row]) std::fill_n(y + row * outputs, outputs, 0.f);
}

}  // namespace s2sjax
