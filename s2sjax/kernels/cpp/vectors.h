// Vectors as wide as the CPU's registers: AVX-512, AVX2, or 128 bits on any other CPU.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>

#if defined(__AVX512BW__) && defined(__AVX512DQ__)
#define LANES 16
#elif defined(__AVX2__) && defined(__FMA__)
#define LANES 8
#else
#define LANES 4
#endif

#if LANES > 4
// GCC 12 warns of its own header's deliberately undefined vectors.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#endif

namespace s2sjax {

using Size = int64_t;
constexpr int kLanes = LANES;
constexpr float kImpossible = -1e30f;  // log(0), as in interface.py

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Shorts = int16_t __attribute__((vector_size(2 * kLanes)));
using Bytes = int8_t __attribute__((vector_size(kLanes)));

constexpr Size round_up(Size count, Size unit) { return (count + unit - 1) / unit * unit; }

template <class Vector = Floats>
inline Vector load(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class Vector>
inline void store(void* to, Vector vector) {
  std::memcpy(to, &vector, sizeof vector);
}

inline Floats splat(float x) { return x - Floats{}; }

// For the end of an array, of which only `left` numbers are left.
__attribute__((always_inline)) inline Floats load(const float* from, Size left, float filler = 0) {
  if (left >= kLanes) return load(from);
  Floats vector = splat(filler);
  for (int lane = 0; lane < left; ++lane) vector[lane] = from[lane];
  return vector;
}

inline void store(float* to, Floats vector, Size left) {
  if (left >= kLanes) return store(to, vector);
  for (int lane = 0; lane < left; ++lane) to[lane] = vector[lane];
}

// Calls work(first, left) for each vector of an array. Only for the last does the compiler test `left`.
template <class Work>
__attribute__((always_inline)) inline void by_vectors(Size count, Work work) {
  Size i = 0;
#pragma GCC unroll 2
  for (; i + kLanes <= count; i += kLanes) work(i, kLanes);
  if (i < count) work(i, count - i);
}

// A bfloat16, which is the upper half of a float.
enum Half : uint16_t {};

inline uint32_t half_bits(float x) {
  const uint32_t bits = load<uint32_t>(&x);
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;  // ties to even
}

__attribute__((always_inline)) inline Floats load(const Half* from, Size left) {
  Shorts halves = {};
  left >= kLanes ? std::memcpy(&halves, from, sizeof halves) : std::memcpy(&halves, from, 2 * left);
#if LANES == 8
  return Floats(Ints(_mm256_cvtepi16_epi32(__m128i(halves))) << 16);
#elif LANES == 16
  return Floats(Ints(_mm512_cvtepi16_epi32(__m256i(halves))) << 16);
#else
  return Floats(__builtin_convertvector(halves, Ints) << 16);
#endif
}

// Spelt out, so that a row is rounded alike whichever loop it falls in.
inline Floats multiply_add(Floats a, Floats b, Floats sum) {
#if LANES == 16
  return _mm512_fmadd_ps(a, b, sum);
#elif LANES == 8
  return _mm256_fmadd_ps(a, b, sum);
#else
  return a * b + sum;
#endif
}

inline Floats larger(Floats a, Floats b) { return b > a ? b : a; }

// The even lanes of a and then of b, or with `odd` the others.
template <int odd, int... lane>
inline Floats alternate(Floats a, Floats b, std::integer_sequence<int, lane...>) {
  return Floats{(2 * lane < kLanes ? a[(2 * lane + odd) % kLanes] : b[(2 * lane + odd) % kLanes])...};
}
constexpr auto kEachLane = std::make_integer_sequence<int, kLanes>();

inline Floats add_neighbours(Floats a, Floats b) {
  return alternate<0>(a, b, kEachLane) + alternate<1>(a, b, kEachLane);
}

inline float sum_of(Floats x) {
  for (int left = kLanes; left > 1; left /= 2) x = add_neighbours(x, x);
  return x[0];
}

inline float max_of(Floats x) {
  for (int left = kLanes; left > 1; left /= 2)
    x = larger(alternate<0>(x, x, kEachLane), alternate<1>(x, x, kEachLane));
  return x[0];
}

inline bool any_above(Floats x, float bound) {
#if LANES == 16
  return _mm512_cmp_ps_mask(x, splat(bound), _CMP_GT_OQ);
#elif LANES == 8
  return _mm256_movemask_ps(Floats(x > bound));
#else
  return max_of(x) > bound;
#endif
}

// A bit for each lane that is not a zero of either sign.
inline uint64_t nonzero_lanes(Floats x) {
#if LANES == 16
  return _mm512_cmp_ps_mask(x, Floats{}, _CMP_NEQ_UQ);
#elif LANES == 8
  return _mm256_movemask_ps(Floats(x != 0));
#else
  return (x[0] != 0) | (x[1] != 0) << 1 | (x[2] != 0) << 2 | (x[3] != 0) << 3;
#endif
}

// Adding this leaves a float no bits for its fraction, and its nearest integer in the low bits.
constexpr float kRounder = 0x1.8p23f;

inline Ints nearest(Floats x, float factor) {
  return Ints(multiply_add(x, splat(factor), splat(kRounder))) - Ints(splat(kRounder));
}

// Stores whole numbers that fit in 16 bits, or in 8. For AVX2, GCC would take them one at a time.
template <class Narrow>
inline void store_narrow(void* to, Ints x) {
#if LANES == 8
  const __m128i shorts =
      _mm_packs_epi32(_mm256_castsi256_si128(__m256i(x)), _mm256_extracti128_si256(__m256i(x), 1));
  const __m128i narrow = sizeof(Narrow) == sizeof(Shorts) ? shorts : _mm_packs_epi16(shorts, shorts);
  std::memcpy(to, &narrow, sizeof(Narrow));
#else
  store(to, __builtin_convertvector(x, Narrow));
#endif
}

// e^x for x <= 0, as 2^n e^r with |r| <= log(2) / 2. The series for e^r is right to the last bit or two.
inline Floats exponential(Floats x) {
  Floats shifted = multiply_add(x, splat(1.44269504f), splat(kRounder)), n = shifted - kRounder;
  Floats r = multiply_add(n, splat(2.12194440e-4f), multiply_add(n, splat(-0.693359375f), x));
  Floats series = splat(1.f / 5040);
#pragma GCC unroll 7
  for (float term : {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f})
    series = multiply_add(series, r, splat(term));
  return x < -87 ? Floats{} : series * Floats((Ints(shifted) + 127) << 23);
}

// cap tanh(x / cap), as (1 - e^-2|y|) / (1 + e^-2|y|) with the sign of y. A cap of 0 is none.
inline Floats soft_capped(Floats x, float cap) {
  if (cap == 0) return x;
  const Floats e = exponential(larger(x, -x) * (-2 / cap)), size = cap * (1 - e) / (1 + e);
  return x < 0 ? -size : size;
}

// The largest magnitude, which is never 0.
inline float peak_of(const float* x, Size count) {
  Ints peaks = Ints(splat(1e-20f));  // floats of one sign compare as their bits do
  by_vectors(count, [&](Size i, Size left) {
    Ints sizes = Ints(load(x + i, left)) & INT32_MAX;
    peaks = sizes > peaks ? sizes : peaks;
  });
  return max_of(Floats(peaks));
}

inline float max_of(const float* x, Size count) {
  Floats peaks[2] = {splat(kImpossible), splat(kImpossible)};  // two, so that neither waits for itself
  by_vectors(count, [&](Size i, Size left) {
    peaks[0] = larger(peaks[0], load(x + i, left, kImpossible));
    std::swap(peaks[0], peaks[1]);
  });
  return max_of(larger(peaks[0], peaks[1]));
}

}  // namespace s2sjax
