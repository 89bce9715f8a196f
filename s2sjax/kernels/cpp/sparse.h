// A float32 product that passes over zero inputs, which are most of those after a ReLU (Li et al. 2023).
//
// It adds the other terms in the order that a tile does, so a row gets the same bits from either.
#pragma once

#include <optional>
#include <vector>

#include "tiles.h"

namespace s2sjax {

class SparseProduct {
 public:
  // Gives nothing if the rows are so full that tiles are faster.
  static std::optional<SparseProduct> of(const Layer& layer, const float* x, const std::vector<Size>& rows) {
    SparseProduct product(layer);
    std::vector<int32_t> places(layer.inputs);
    std::vector<float> is_used(layer.inputs);
    for (Size done = 0; done < Size(rows.size()); ++done) {
      const float* row = x + rows[done] * layer.inputs;
      const Size count = find_nonzeros(row, places);
      const Size allowed = std::min<Size>(done + 2, rows.size()) * layer.inputs;  // with a row of grace
      if ((product.starts_.back() + count) * kInputsForATerm > allowed) return std::nullopt;
      for (Size i = 0; i < count; ++i)
        product.terms_.push_back({places[i], row[places[i]], 0}), is_used[places[i]] = 1;
      product.starts_.push_back(product.terms_.size());
    }
    const Size used = find_nonzeros(is_used.data(), places), terms = product.terms_.size();
    for (Size i = 0; i < terms; ++i) product.terms_[i].ahead = places[i * used / terms];
    return product;
  }

  // As `Product::multiply` in dense.h.
  template <class To>
  void multiply(Size first, Size last, To to) const {
    for (Size output = first; output < last; output += kWidth)
      for (Size row = 0; row + 1 < Size(starts_.size()); ++row) {
        Floats sums[kVectors] = {};
        for (Size i = starts_[row]; i < starts_[row + 1]; ++i) {
          fetch(output + kWidth, terms_[i].ahead);
#pragma GCC unroll 8
          for (int v = 0; v < kVectors; ++v) {
            const Word* weights = layer_.weights + at(output, v * kLanes, terms_[i].place);
            sums[v] = multiply_add(load(weights), splat(terms_[i].input), sums[v]);
          }
        }
#pragma GCC unroll 8
        for (int v = 0; v < kVectors; ++v)
          if (const Size own = output + v * kLanes; own < last)
            store(to(row) + (own - first), load(layer_.bias + own) + sums[v], last - own);
      }
  }

 private:
  static constexpr Size kInputsForATerm = 8;
  static constexpr int kWidth = 2 * kPanel, kVectors = kWidth / kLanes;
  struct Term {
    int32_t place;
    float input;
    // The place whose next weights it fetches. The terms go evenly through all places that any row uses.
    int32_t ahead;
  };

  explicit SparseProduct(const Layer& layer) : layer_(layer), words_(round_up(layer.inputs, kPadding)) {}

  // Writes the places of those numbers that are not zero, and counts them.
  static Size find_nonzeros(const float* x, std::vector<int32_t>& places) {
    Size count = 0;
    for (Size first = 0, size = places.size(); first < size; first += 64) {
      uint64_t bits = 0;
      by_vectors(std::min<Size>(64, size - first),
                 [&](Size i, Size left) { bits |= nonzero_lanes(load(x + first + i, left)) << i; });
      for (; bits; bits &= bits - 1) places[count++] = first + __builtin_ctzll(bits);
    }
    return count;
  }

  // Where an input's weight lies, for the output that comes `after` the first of a panel.
  Size at(Size output, int after, Size place) const {
    return (output + after / kPanel * kPanel) * words_ + place * kPanel + after % kPanel;
  }

  __attribute__((always_inline)) void fetch(Size output, Size place) const {
#pragma GCC unroll 2
    for (int after = 0; after < kWidth; after += kPanel)
      __builtin_prefetch(reinterpret_cast<void*>(uintptr_t(layer_.weights) + 4 * at(output, after, place)), 0,
                         2);
  }

  Layer layer_;
  Size words_;
  std::vector<Term> terms_;
  std::vector<Size> starts_{0};  // of each row's terms, and then their end
};

}  // namespace s2sjax
