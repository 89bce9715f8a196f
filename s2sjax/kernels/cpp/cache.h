// A decoding step's self-attention, which reads only the slots of the cache that a live beam can see.
//
// The mask and the bias describe a ring, but here each sentence fills its cache from the start. So its sums
// do not depend on when it joined the batch, and the slots that it never reaches take no memory.
#pragma once

#include <cstring>
#include <type_traits>
#include <vector>

#include "threads.h"

namespace s2sjax {

// Its numbers are float or Half. A step reads them all for few products, and so waits for memory.
template <class Stored>
struct Cache {
  Stored* table;  // [batch, heads, slots, size]
  Size batch, heads, slots, size;

  // Writes the live ones of `fresh`, [batch, count, heads, size], from each sentence's `first` slot on.
  template <class Given>
  void write(const Given* fresh, const bool* live, Size count, const int32_t* first) const {
    for (Size row = 0; row < batch * count; ++row) {
      const Size sentence = row / count, slot = first[sentence] + row % count;
      for (Size head = 0; head < heads && live[row] && slot < slots; ++head) {
        const Given* from = fresh + (row * heads + head) * size;
        std::transform(from, from + size, table + ((sentence * heads + head) * slots + slot) * size,
                       [](Given x) {
                         if constexpr (std::is_same_v<Given, Stored>)
                           return x;
                         else
                           return Stored(half_bits(x));
                       });
      }
    }
  }
};

template <class Stored>
struct CacheAttention {
  const float* queries;  // [batch, beams, heads, key size]
  Cache<Stored> keys, values;
  const bool* ancestry;     // [batch, beams, slots]
  const float* bias;        // [heads, slots], or null
  const bool* live;         // [batch, beams]
  const int32_t* filled;    // [batch]: the slots that a sentence had filled before this step
  float* mixed;             // [batch, beams, heads, value size]
  Size beams, heads, slot;  // the ring's slot for this step's first beam
  float cap = 0;            // of the scores, before the bias
};

// The slots that a beam sees. `places` has room for a whole vector more, which repeats the first.
struct Seen {
  std::vector<int> places, in_ring;
  Size count = 0;

  template <class Stored>
  void find(const CacheAttention<Stored>& a, Size row) {
    const Size slots = a.keys.slots, filled = a.filled[row / a.beams];
    const Size used = a.live[row] ? std::min(filled + a.beams, slots) : 0;
    const Size first = (a.slot + slots - filled % slots) % slots, before_wrap = std::min(used, slots - first);
    const bool* mask = a.ancestry + row * slots;
    places.clear(), in_ring.clear();
    if (used) places.reserve(used / a.beams + kLanes), in_ring.reserve(used / a.beams);
    // A beam sees one slot in `beams`, so most of a wide one's mask is passed over.
    auto add = [&](Size from, Size to, Size shift) {
      for (auto* at = mask + from; (at = static_cast<const bool*>(std::memchr(at, 1, mask + to - at))); ++at)
        in_ring.push_back(at - mask), places.push_back(at - mask + shift);
    };
    add(first, first + before_wrap, -first);
    add(0, used - before_wrap, before_wrap);
    count = places.size();
    if (count) places.resize(count + kLanes, int(places[0]));
  }
};

// The products of q with `kCount` keys, in a form whose lanes `add_neighbours` folds into one for each key.
template <int kCount, class Stored>
__attribute__((always_inline)) inline Floats dots(const float* q, const Stored* keys, const int* places,
                                                  Size size) {
  if constexpr (kCount > 4) {
    return add_neighbours(dots<kCount / 2>(q, keys, places, size),
                          dots<kCount / 2>(q, keys, places + kCount / 2, size));
  } else {
    Floats sums[4] = {};
    auto add = [&](Size i, Size left) {
#pragma GCC unroll 4
      for (int key = 0; key < 4; ++key)
        sums[key] = multiply_add(load(q + i, left), load(keys + places[key] * size + i, left), sums[key]);
    };
    Size i = 0;
    for (; i + kLanes <= size; i += kLanes) add(i, kLanes);
    if (i < size) add(i, size - i);
    return add_neighbours(add_neighbours(sums[0], sums[1]), add_neighbours(sums[2], sums[3]));
  }
}

// `kVectors` vectors of the sum of the values, each times its weight.
template <int kVectors, class Stored>
inline void mix(const float* weights, const Stored* values, const int* places, Size count, Size size,
                Size left, float scale, float* mixed) {
  Floats sums[kVectors] = {};
  for (Size t = 0; t < count; ++t)
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v)
      sums[v] = multiply_add(splat(weights[t]), load(values + places[t] * size + v * kLanes, left), sums[v]);
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) store(mixed + v * kLanes, sums[v] * scale, left);
}

// The cache of a whole batch is far larger than the CPU's, so each beam fetches the rows of a later one.
constexpr Size kBeamsAhead = 4;

struct Ahead {
  const Seen& seen;
  bool in_next_head;
};

template <class Stored>
inline void prefetch(const Stored* table, Size first, const int* places, Size count, Size size) {
  for (Size t = 0; t < count; ++t)
    for (Size i = 0; i < size; i += 64 / sizeof(Stored)) {
      __builtin_prefetch(
          reinterpret_cast<void*>(uintptr_t(table) + sizeof(Stored) * ((first + places[t]) * size + i)), 0,
          2);
      asm volatile("");  // or GCC drops the loop, as one that does nothing
    }
}

// One head of one beam. `scores` has room for whole vectors.
template <class Stored>
void attend_one(const CacheAttention<Stored>& a, Size row, Size head, const Seen& seen, Ahead next,
                float* scores) {
  const Size own = row * a.heads + head, slots = a.keys.slots, size = a.values.size, count = seen.count;
  const Size first = (row / a.beams * a.keys.heads + head / (a.heads / a.keys.heads)) * slots;
  const int* places = seen.places.data();
  const float* query = a.queries + own * a.keys.size;
  const Stored *keys = a.keys.table + first * a.keys.size, *values = a.values.table + first * size;
  for (Size t = 0; t < count; t += kLanes)
    store(scores + t, soft_capped(dots<kLanes>(query, keys, places + t, a.keys.size), a.cap));
  const Size ahead = count <= 128 ? next.seen.count : 0, next_first = first + next.in_next_head * slots;
  prefetch(a.keys.table, next_first, next.seen.places.data(), ahead, a.keys.size);
  for (Size t = 0; a.bias && t < count; ++t) scores[t] += a.bias[head * slots + seen.in_ring[t]];
  store(scores + count, splat(kImpossible));

  const float peak = max_of(scores, round_up(count, kLanes));
  Floats total = {};
  for (Size t = 0; t < count; t += kLanes) {
    Floats weights = exponential(load(scores + t) - peak);
    store(scores + t, weights);
    total += weights;
  }

  prefetch(a.values.table, next_first, next.seen.places.data(), ahead, size);
  const float scale = 1 / sum_of(total);
  float* mixed = a.mixed + own * size;
  Size i = 0;
  for (; i + 4 * kLanes <= size; i += 4 * kLanes)
    mix<4>(scores, values + i, places, count, size, kLanes, scale, mixed + i);
  for (; i < size; i += kLanes) mix<1>(scores, values + i, places, count, size, size - i, scale, mixed + i);
}

// The result is zero for a dead beam.
template <class Stored>
void attend_to_cache(const CacheAttention<Stored>& a) {
  const Size batch = a.keys.batch, size = a.values.size;
  Helpers& helpers = Helpers::get();
  const int parts = helpers.parts_for(batch * a.beams * a.keys.slots * a.heads * size);
  // Sentence by sentence and head by head, so that beams find the keys that they share in the CPU's cache.
  helpers.share(batch * a.heads, parts, [&](int, Size first, Size last) {
    std::vector<Seen> seen(a.beams);
    std::vector<float> scores(a.keys.slots + kLanes);
    std::vector<Size> live;
    for (Size job = first; job < last; ++job) {
      const Size row = job / a.heads * a.beams, head = job % a.heads;
      live.clear();
      for (Size beam = 0; beam < a.beams; ++beam) {
        if (job == first || head == 0) seen[beam].find(a, row + beam);
        if (seen[beam].count) {
          live.push_back(beam);
        } else {
          std::fill_n(a.mixed + ((row + beam) * a.heads + head) * size, size, 0.f);
        }
      }
      for (Size i = 0, count = live.size(); i < count; ++i) {
        const Size next = i + std::min(count, kBeamsAhead);
        attend_one(a, row + live[i], head, seen[live[i]], {seen[live[next % count]], next >= count},
                   scores.data());
      }
    }
  });
}

}  // namespace s2sjax
