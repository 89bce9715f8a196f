// softmax(q K^T + bias) V for the live queries of a row: in the encoder, and from a sentence's beams.
//
// Keys and values are packed once, as a dense layer's weights are, and both products go by tiles of queries.
// No query's sums depend on the others in its tile, or on the padding. The format is Float32 or Int16.
#pragma once

#include <cmath>
#include <vector>

#include "threads.h"
#include "tiles.h"

namespace s2sjax {

constexpr float kValuePeak = 4095, kWeightPeak = 32767, kWeightSum = 500000;  // so that sums fit in 32 bits

// `length` is a multiple of kPadding, and the values' size is padded to one.
template <class Format>
struct Memory {
  Word* keys;    // [batch, heads, length / 16, words of a key, 16]
  Word* values;  // [batch, heads, padded value size / 16, words of the length, 16]
  float* steps;  // [batch, heads, 2, length]: what the integers of each key, and each value, stand for
  Size batch, heads, length, key_size, value_size;

  Size key_words() const { return round_up(key_size, Format::kPerWord) / Format::kPerWord; }
  Size length_words() const { return length / Format::kPerWord; }
  Word* keys_of(Size head) const { return keys + head * length * key_words(); }
  Word* values_of(Size head) const { return values + head * round_up(value_size, kPadding) * length_words(); }
  float key_peak() const { return std::min(32767.f, std::floor(std::sqrt(2.1e9f / key_size))); }
};

// Writes x in the format, as whole vectors, and returns what 1 then stands for.
template <class Format>
inline float convert(const float* x, Size count, float peak, Word* words) {
  const float step = Format::kPerWord == 1 ? 1 : peak_of(x, count) / peak;
  by_vectors(count, [=](Size i, Size left) {
    if constexpr (Format::kPerWord == 1) {
      store(words + i, load(x + i, left));
    } else {
      store_narrow<Shorts>(words + i / 2, nearest(load(x + i, left), 1 / step));
    }
  });
  return step;
}

// From keys and values of shape [batch, given, heads, size]. A token that is not live becomes zeros.
template <class Format>
void pack_memory(const float* keys, const float* values, const bool* live, Size given,
                 const Memory<Format>& m) {
  Helpers& helpers = Helpers::get();
  const int parts = helpers.parts_for(m.batch * m.heads * given * m.key_size * 8);
  helpers.share(m.batch * m.heads, parts, [&](int, Size first, Size last) {
    std::vector<Word> words(round_up(m.key_size, kLanes));
    for (Size head = first; head < last; ++head) {
      float* steps = m.steps + head * 2 * m.length;
      std::fill(m.keys_of(head), m.keys_of(head + 1), 0);
      std::fill(m.values_of(head), m.values_of(head + 1), 0);
      std::fill_n(steps, 2 * m.length, 0.f);
      for (Size t = 0; t < given; ++t) {
        const Size token = head / m.heads * given + t, own = token * m.heads + head % m.heads;
        if (!live[token]) continue;
        steps[t] = convert<Format>(keys + own * m.key_size, m.key_size, m.key_peak(), words.data());
        Word* key = m.keys_of(head) + t / kPanel * m.key_words() * kPanel + t % kPanel;
        for (Size word = 0, count = m.key_words(); word < count; ++word) key[word * kPanel] = words[word];

        const float* given_value = values + own * m.value_size;
        const float step = Format::kPerWord == 1 ? 1 : peak_of(given_value, m.value_size) / kValuePeak;
        steps[m.length + t] = step;
        Word* value = m.values_of(head) + t / Format::kPerWord * kPanel;
        by_vectors(m.value_size, [&](Size i, Size left) {
          Word* to = value + i / kPanel * kPanel * m.length_words() + i % kPanel;
          const Floats x = load(given_value + i, left);
          // Two tokens share a word.
          store(to, Format::kPerWord == 1 ? Ints(x)
                                          : load<Ints>(to) | (nearest(x, 1 / step) & 0xffff) << t % 2 * 16);
        });
      }
    }
  });
}

struct Attention {
  const float* queries;           // [batch, query, heads, key size]
  const int32_t* query_segments;  // [batch, query]
  const int32_t* key_segments;    // [batch, given]
  const float* bias;  // [heads, query + given - 1], by how far a key lies after its query; or null
  const bool* live;   // [batch, query]
  float* mixed;       // [batch, query, heads, value size]
  Size query, heads, given;
  bool causal;
  Size window = INT32_MAX;  // how many tokens away a query sees
  float cap = 0;            // of the scores, before the bias
};

template <class Format>
class TiledHead {
 public:
  TiledHead(const Attention& a, const Memory<Format>& m)
      : a_(a),
        m_(m),
        stride_(std::max(m.length, round_up(m.key_size, kPanel)) + kPanel),
        x_(kRows * stride_),
        scores_(kRows * stride_),
        segments_(m.length) {
    tile_.x = x_.data(), tile_.x_stride = stride_, tile_.ahead_stride = 64;
  }

  void attend(Size sentence, Size head) {
    std::copy_n(a_.key_segments + sentence * a_.given, a_.given, segments_.begin());
    for (count_ = a_.given; count_ && !segments_[count_ - 1];) --count_;
    Size rows[kRows], taken = 0;
    for (Size row = sentence * a_.query, end = row + a_.query; row < end; ++row) {
      if (a_.live[row] && count_) {
        rows[taken++] = row;
      } else {
        std::fill_n(a_.mixed + (row * a_.heads + head) * m_.value_size, m_.value_size, 0.f);
      }
      if (taken == kRows || (taken && row + 1 == end))
        attend_tile(sentence, head, rows, std::exchange(taken, 0));
    }
  }

 private:
  static constexpr Size kRows = Format::kTileRows;

  void attend_tile(Size sentence, Size head, const Size* rows, Size count) {
    const Size shared = sentence * m_.heads + head / (a_.heads / m_.heads);
    const float* steps = m_.steps + shared * 2 * m_.length;
    float scales[kRows];
    for (Size i = 0; i < count; ++i) {
      const float* query = a_.queries + (rows[i] * a_.heads + head) * m_.key_size;
      scales[i] = convert<Format>(query, m_.key_size, m_.key_peak(), &x_[i * stride_]);
    }
    multiply(m_.keys_of(shared), m_.key_words(), m_.key_words(), count, count_,
             [scores = scores_.data(), stride = stride_](Size i, Size t, Floats sums) {
               store(scores + i * stride + t, sums);
             });
    for (Size i = 0; i < count; ++i)
      scales[i] = weigh(rows[i], head, scales[i], steps, &scores_[i * stride_], &x_[i * stride_]);
    const Size words = round_up(count_, Format::kPerWord) / Format::kPerWord, size = m_.value_size;
    multiply(m_.values_of(shared), words, m_.length_words(), count, size, [&](Size i, Size at, Floats sums) {
      store(a_.mixed + (rows[i] * a_.heads + head) * size + at, sums * scales[i], size - at);
    });
  }

  // Turns a query's scores into the weights of the values' integers. Returns what 1 then stands for.
  float weigh(Size row, Size head, float scale, const float* steps, float* scores, Word* weights) const {
    const float* value_steps = steps + m_.length;
    const int32_t* segments = segments_.data();
    const Size query = row % a_.query, count = count_;
    const int32_t segment = a_.query_segments[row], first = query - a_.window;
    const int32_t last = a_.causal ? query : std::min(query + a_.window, count);
    const float cap = a_.cap;
    const float* bias = a_.bias ? a_.bias + head * (a_.query + a_.given - 1) + a_.query - 1 - query : nullptr;
    Floats peaks = splat(kImpossible), total = {}, mass = {}, largest = splat(1e-30f);
    Ints places;
    for (int lane = 0; lane < kLanes; ++lane) places[lane] = lane;
    by_vectors(count, [&](Size t, Size left) {
      const Floats sums = load(scores + t) * scale, added = bias ? load(bias + t, left) : Floats{};
      const Floats own = cap == 0 ? multiply_add(sums, load(steps + t), added)
                                  : soft_capped(sums * load(steps + t), cap) + added;
      const Ints near = (places >= first) & (places <= last);
      const Floats seen = (load<Ints>(segments + t) == segment) & near ? own : splat(kImpossible);
      store(scores + t, seen);
      peaks = larger(peaks, seen), places += kLanes;
    });
    const float peak = max_of(peaks);
    for (Size t = 0; t < count; t += kLanes) {
      const Floats weight = exponential(load(scores + t) - peak), scaled = weight * load(value_steps + t);
      store(Format::kPerWord == 1 ? static_cast<void*>(weights + t) : scores + t, scaled);
      total += weight, mass += scaled, largest = larger(largest, scaled);
    }
    if constexpr (Format::kPerWord == 1) return 1 / sum_of(total);
    const float step = std::max(max_of(largest) / kWeightPeak, sum_of(mass) / kWeightSum);
    for (Size t = 0; t < count; t += kLanes)
      store_narrow<Shorts>(weights + t / 2, nearest(load(scores + t), 1 / step));
    return step / sum_of(total);
  }

  // Calls take(row, output, sums) for each vector of the product of x with packed weights.
  template <class Take>
  void multiply(const Word* weights, Size words, Size panel_words, Size rows, Size outputs, Take take) {
    tile_.words = words, tile_.panel_words = panel_words;
    for (Size output = 0; output < outputs; output += kTileWidth) {
      tile_.weights = weights + output * panel_words;
      tile_.ahead = reinterpret_cast<uintptr_t>(tile_.weights) + 2048;
      multiply_tile<Format>(tile_, rows);
      for (Size row = 0; row < rows; ++row)
#pragma GCC unroll 4
        for (Size i = 0; i < kTileWidth; i += kLanes)
          if (output + i < outputs)
            take(row, output + i,
                 __builtin_convertvector(load<typename Format::Sum>(&tile_.sums[row][i]), Floats));
    }
  }

  const Attention a_;
  const Memory<Format> m_;
  const Size stride_;
  Size count_ = 0;  // of the keys, up to the last that is not padding
  std::vector<Word> x_;
  std::vector<float> scores_;
  std::vector<int32_t> segments_;
  Tile tile_;
};

// The result is zero for a dead query.
template <class Format>
void attend(const Attention& a, const Memory<Format>& m) {
  Helpers& helpers = Helpers::get();
  const int parts = helpers.parts_for(m.batch * a.query * a.given * a.heads * m.value_size);
  helpers.share(m.batch * a.heads, parts, [&](int, Size first, Size last) {
    TiledHead<Format> tiled(a, m);
    for (Size job = first; job < last; ++job) tiled.attend(job / a.heads, job % a.heads);
  });
}

}  // namespace s2sjax
