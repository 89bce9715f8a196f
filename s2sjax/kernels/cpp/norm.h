// LayerNorm, or with no bias RMSNorm, of the live rows.
//
// XLA adds a row up in an order that depends on how many rows there are. Rounding to 8 bits magnifies
// that last bit, and a sentence's output would then depend on its batch.
#pragma once

#include <cmath>

#include "vectors.h"

namespace s2sjax {

inline void normalise(const float* x, const float* scale, const float* bias, float epsilon, const bool* live,
                      Size rows, Size width, float* y) {
  for (Size row = 0; row < rows; ++row, x += width, y += width) {
    if (!live[row]) {
      std::fill_n(y, width, 0.f);
      continue;
    }
    Floats sum = {}, squares = {};
    if (bias) by_vectors(width, [&](Size i, Size left) { sum += load(x + i, left); });
    const float mean = sum_of(sum) / width;
    by_vectors(width, [&](Size i, Size left) {
      Floats centred = load(x + i, left, mean) - mean;
      squares = multiply_add(centred, centred, squares);
    });
    const float factor = 1 / std::sqrt(sum_of(squares) / width + epsilon);
    by_vectors(width, [=](Size i, Size left) {
      Floats shift = bias ? load(bias + i, left) : Floats{};
      store(y + i, multiply_add((load(x + i, left) - mean) * factor, load(scale + i, left), shift), left);
    });
  }
}

}  // namespace s2sjax
