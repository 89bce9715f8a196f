// The instructions of AVX-512 with VNNI that the kernels use, lane by lane, so that any CPU can test them.
#pragma once

#include <cmath>
#include <cstdint>

using __m512 = float __attribute__((vector_size(64)));
using __m512i = int32_t __attribute__((vector_size(64)));
using __m256i = int16_t __attribute__((vector_size(32)));
constexpr int _CMP_GT_OQ = 0, _CMP_NEQ_UQ = 1;

inline __m512 _mm512_fmadd_ps(__m512 a, __m512 b, __m512 sum) {
  for (int lane = 0; lane < 16; ++lane) sum[lane] = std::fma(a[lane], b[lane], sum[lane]);
  return sum;
}

inline uint16_t _mm512_cmp_ps_mask(__m512 a, __m512 b, int comparison) {
  uint16_t bits = 0;
  for (int lane = 0; lane < 16; ++lane)
    bits |= (comparison == _CMP_GT_OQ ? a[lane] > b[lane] : a[lane] != b[lane]) << lane;
  return bits;
}

inline __m512i _mm512_cvtepi16_epi32(__m256i x) { return __builtin_convertvector(x, __m512i); }

inline __m512i _mm512_dpbusd_epi32(__m512i sum, __m512i a, __m512i b) {
  for (int bit = 0; bit < 32; bit += 8) sum += (a >> bit & 0xff) * (b << (24 - bit) >> 24);
  return sum;
}

inline __m512i _mm512_dpwssd_epi32(__m512i sum, __m512i a, __m512i b) {
  return sum + (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
}
