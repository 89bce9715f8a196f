// What a search asks of each live row of logits: the likeliest tokens with the softmax's sum, or a sample.
#pragma once

#include <cmath>
#include <vector>

#include "dense.h"

namespace s2sjax {

struct Candidate {
  float score;
  int32_t token;
  // Of equal tokens, the lower id is ahead.
  bool operator<(const Candidate& other) const {
    return score > other.score || (score == other.score && token < other.token);
  }
};

struct TopK {
  const bool* live;       // [rows]
  const bool* banned;     // [vocab]
  const int32_t* forced;  // [rows]: the only token that a row may take, banned or not; or -1
  const int32_t* barred;  // [rows]: one more banned token of its own; or -1
  float* scores;          // [rows, count]: logits, best first, and impossible where there are no more
  int32_t* tokens;        // [rows, count]
  float* normalisers;     // [rows]: the logsumexp of all logits, banned ones too
  Size rows, vocab, count;
  const int32_t* asked = nullptr;  // [rows, asks]: tokens whose logits are wanted whatever their rank; or -1
  float* answers = nullptr;        // [rows, asks]: those logits, and impossible where a row may not take one
  Size asks = 0;
  const uint32_t* allowed = nullptr;  // [rows, words]: a bit for each token that a row may take at all
  Size words = 0;
  // [rows]: a row that scans gets the first tokens from its start whose log-probabilities pass its floor.
  const int32_t* starts = nullptr;
  const float* floors = nullptr;

  bool scans(Size row) const { return starts && starts[row] >= 0; }

  // The bits of the 32 tokens among which this one is.
  uint32_t word(Size row, Size token) const {
    return !allowed ? ~0u : token / 32 < words ? allowed[row * words + token / 32] : 0;
  }
};

// Takes the logits a chunk at a time, so that they need never leave the cache.
class Ranking {
 public:
  static constexpr Size kChunk = 512;

  Ranking(const TopK& job, Size bytes)
      : job_(job),
        places(live_rows(job.live, job.rows)),
        chunks(round_up(job.vocab, kChunk) / kChunk),
        parts(Helpers::get().parts_for(bytes)),
        sums_(places.size() * chunks),
        best_(places.size() * parts * job.count, Candidate{kImpossible, 0}),
        scanned_(job.starts ? places.size() * parts : 0) {
    std::fill_n(job.answers, job.rows * job.asks, kImpossible);
  }

  Size size_of(Size chunk) const { return std::min(kChunk, job_.vocab - chunk * kChunk); }

  void add(int part, Size row, Size chunk, const float* logits) {
    const Size size = size_of(chunk), first = chunk * kChunk;
    const Size place = places[row], forced = job_.forced[place];
    auto is_allowed = [&](Size token) {
      const bool by_rules = forced < 0 ? !job_.banned[token] && token != job_.barred[place] : token == forced;
      return by_rules && (job_.word(place, token) >> token % 32 & 1);
    };
    const float peak = max_of(logits, size);
    Floats total = {};
    by_vectors(size,
               [&](Size i, Size left) { total += exponential(load(logits + i, left, -INFINITY) - peak); });
    sums_[row * chunks + chunk] = {peak, sum_of(total)};

    for (Size i = place * job_.asks; i < (place + 1) * job_.asks; ++i) {
      const Size token = job_.asked[i];
      if (token >= first && token < first + size && is_allowed(token))
        job_.answers[i] = logits[token - first];
    }

    if (job_.scans(place)) {  // The normaliser is not known yet, but it is at least the highest logit.
      Scanned& own = scanned_[row * parts + part];
      own.peak = std::max(own.peak, peak);
      const float least = own.peak + job_.floors[place] - kRounding;
      for (Size i = std::max<Size>(0, job_.starts[place] - first); i < size && peak > least; ++i)
        if (logits[i] > least && is_allowed(first + i)) own.tokens.push_back({logits[i], int32_t(first + i)});
      return;
    }

    // A heap, with the worst of the best on top.
    Candidate *best = &best_[(row * parts + part) * job_.count], *end = best + job_.count;
    auto offer = [&](Size i) {
      if (!(logits[i] > best->score)) return;
      std::pop_heap(best, end);
      end[-1] = {logits[i], int32_t(first + i)};
      std::push_heap(best, end);
    };
    if (forced >= first && forced < first + size && is_allowed(forced)) offer(forced - first);
    if (forced >= 0 || peak <= best->score) return;
    for (Size i = 0; i < size; i += kLanes)
      if (job_.word(place, first + i) && any_above(load(logits + i, size - i, -INFINITY), best->score))
        for (Size j = i; j < std::min(i + kLanes, size); ++j)
          if (logits[j] > best->score && is_allowed(first + j)) offer(j);
  }

  // The chunks' sums are added in order, so the result does not depend on how the work was shared.
  void finish() {
    std::fill_n(job_.scores, job_.rows * job_.count, kImpossible);
    std::fill_n(job_.tokens, job_.rows * job_.count, 0);
    std::fill_n(job_.normalisers, job_.rows, 0.f);
    for (size_t row = 0; row < places.size(); ++row) {
      const Sum* sums = &sums_[row * chunks];
      float peak = kImpossible, total = 0;
      for (Size chunk = 0; chunk < chunks; ++chunk) peak = std::max(peak, sums[chunk].peak);
      for (Size chunk = 0; chunk < chunks; ++chunk)
        total += sums[chunk].total * std::exp(sums[chunk].peak - peak);
      job_.normalisers[places[row]] = peak + std::log(total);

      Candidate* best = &best_[row * parts * job_.count];
      std::make_heap(best, best + parts * job_.count);
      std::sort_heap(best, best + parts * job_.count);
      if (job_.scans(places[row])) take_scanned(row, best);
      for (Size i = 0; i < job_.count; ++i) {
        job_.scores[places[row] * job_.count + i] = best[i].score;
        job_.tokens[places[row] * job_.count + i] = best[i].token;
      }
    }
  }

 private:
  struct Sum {
    float peak, total;  // of e^(logit - peak)
  };
  struct Scanned {
    float peak = kImpossible;
    std::vector<Candidate> tokens;
  };
  static constexpr float kRounding = 1e-2;

  void take_scanned(Size row, Candidate* first) const {
    const float normaliser = job_.normalisers[places[row]], floor = job_.floors[places[row]];
    std::vector<Candidate> passing;
    for (int part = 0; part < parts; ++part)
      for (const Candidate& each : scanned_[row * parts + part].tokens)
        if (each.score - normaliser > floor) passing.push_back(each);
    std::partial_sort_copy(passing.begin(), passing.end(), first, first + job_.count,
                           [](const Candidate& a, const Candidate& b) { return a.token < b.token; });
  }

  const TopK job_;

 public:
  const std::vector<Size> places;
  const Size chunks;
  const int parts;

 private:
  std::vector<Sum> sums_;
  std::vector<Candidate> best_;
  std::vector<Scanned> scanned_;
};

inline void top_k(const TopK& job, const float* logits) {
  Ranking ranking(job, job.rows * job.vocab * 4);
  Helpers::get().share(ranking.chunks, ranking.parts, [&](int part, Size first, Size last) {
    for (size_t row = 0; row < ranking.places.size(); ++row)
      for (Size chunk = first; chunk < last; ++chunk)
        ranking.add(part, row, chunk, logits + ranking.places[row] * job.vocab + chunk * Ranking::kChunk);
  });
  ranking.finish();
}

// `top_k` of `dense`, with no array of logits between them.
template <class Format>
void dense_top_k(const TopK& job, const Layer& layer, const float* x) {
  Ranking ranking(job, layer.inputs * layer.outputs * 4 / Format::kPerWord);
  const Product<Format> product(layer, x, ranking.places);
  Helpers::get().share(ranking.chunks, ranking.parts, [&](int part, Size first, Size last) {
    constexpr Size stride = Ranking::kChunk + 16;
    struct alignas(64) Row {
      float logits[stride];
    };
    std::unique_ptr<Row[]> rows(new Row[ranking.places.size()]);
    for (Size chunk = first; chunk < last; ++chunk) {
      const Size output = chunk * Ranking::kChunk;
      product.multiply(output, output + ranking.size_of(chunk), [&](Size row) { return rows[row].logits; });
      for (size_t row = 0; row < ranking.places.size(); ++row)
        ranking.add(part, row, chunk, rows[row].logits);
    }
  });
  ranking.finish();
}

// The token in whose share of the nucleus u falls: `draw` in search/sampling.py, for one row.
inline int32_t draw(const float* logits, Size vocab, float u, float temperature, float top_p,
                    std::vector<float>& weights) {
  const float peak = max_of(logits, vocab);
  weights.resize(round_up(vocab, kLanes));
  Floats sums = {};
  for (Size i = 0; i < vocab; i += kLanes) {
    Floats x = load(logits + i, vocab - i, kImpossible);
    Floats w = x > kImpossible / 1e6f ? exponential((x - peak) / temperature) : Floats{};
    store(&weights[i], w);
    sums += w;
  }
  const double total = sum_of(sums);

  if (top_p >= 1) {  // in the order of their ids, passing over whole vectors
    double left = u * total;
    int32_t token = 0;
    for (Size i = 0; i < vocab && left >= 0; i += kLanes) {
      const float mass = sum_of(load(&weights[i]));
      const bool skip = left >= mass && left - mass > 1e-4 * total;  // never the last that has weight
      if (skip) left -= mass;
      for (Size j = i; !skip && j < i + kLanes && left >= 0; ++j)
        if (weights[j] > 0) token = j, left -= weights[j];
    }
    return token;
  }

  // Tokens this light hold less than 1 - p between them, so only the others need sorting.
  const float light = 0.5 * (1 - top_p) * total / vocab;
  std::vector<Candidate> ranked;
  for (Size i = 0; i < vocab; i += kLanes)
    if (any_above(load(&weights[i]), light))
      for (Size j = i; j < i + kLanes; ++j)
        if (weights[j] > light) ranked.push_back({logits[j], int32_t(j)});
  if (ranked.empty()) return 0;
  std::sort(ranked.begin(), ranked.end());
  double nucleus = 0;
  size_t size = 0;
  do nucleus += weights[ranked[size++].token];
  while (size < ranked.size() && nucleus < top_p * total);
  size_t chosen = 0;
  for (double left = u * nucleus; chosen + 1 < size && (left -= weights[ranked[chosen].token]) >= 0;)
    ++chosen;
  return ranked[chosen].token;
}

}  // namespace s2sjax
