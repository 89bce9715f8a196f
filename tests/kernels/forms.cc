// The kernels against scalar loops. test_forms.py builds this for each kind of CPU.
#include <cstdio>
#include <numeric>
#include <random>

#include "attention.h"
#include "cache.h"
#include "vocabulary.h"

using namespace s2sjax;

namespace {
std::mt19937 generator(0);
int checks = 0;

void expect(const char* what, double found, double expected, double tolerance) {
  ++checks;
  if (std::abs(found - expected) <= tolerance) return;
  std::printf("%s: %.9g, and not %.9g\n", what, found, expected);
  std::exit(1);
}

// Eighths up to 127, which every format holds exactly.
std::vector<float> numbers(Size count, float unit = 0.125) {
  std::vector<float> drawn(count);
  for (float& x : drawn) x = (int(generator() % 255) - 127) * unit;
  return drawn;
}

std::unique_ptr<bool[]> flags(Size count) {
  std::unique_ptr<bool[]> drawn(new bool[count]);
  for (Size i = 0; i < count; ++i) drawn[i] = i == 0 || generator() % 4;
  return drawn;
}

// Returns the step, and leaves the integers in x.
double rotate_and_round(std::vector<double>& x) {
  const Size size = x.size(), block = std::min<Size>(size & -size, 512);
  std::vector<double> turned(size);
  double peak = 0;
  for (Size i = 0; i < size; ++i) {
    for (Size j = i / block * block + i % 16; j < (i / block + 1) * block; j += 16)
      turned[i] += __builtin_parity(i % block / 16 & j % block / 16) ? -x[j] : x[j];
    peak = std::max(peak, std::abs(turned[i]));
  }
  double step = peak / Int8::kPeak;
  for (Size half = 0; Int8::kRun && half < size / 32; ++half) {
    double squares = 0;
    for (Size i = 0; i < 32; ++i)
      squares += std::pow(turned[half / 2 * 64 + i / 2 * 4 + half % 2 * 2 + i % 2], 2);
    step = std::max(step, std::sqrt(squares) / Int8::kNorm);
  }
  for (Size i = 0; i < size; ++i) x[i] = std::nearbyint(turned[i] / step);
  return step;
}

template <class Format>
void check_dense(Size rows, Size inputs, Size outputs) {
  constexpr int n = Format::kPerWord;
  const Size wide = round_up(inputs, kPadding), tall = round_up(outputs, kPadding),
             count = std::min<Size>(3, outputs);
  auto w = numbers(tall * wide, 1), x = numbers(rows * inputs), bias = numbers(tall), scales = numbers(tall);
  for (Size i = 0; i < tall * wide; ++i)
    w[i] = i % 32 == i / wide % 32 ? w[i] : std::trunc(w[i] / 4);  // norms under 256
  std::vector<float> columns(wide), y(rows * outputs, NAN);
  for (float& column : columns) column = std::normal_distribution<float>()(generator);
  std::vector<Word> packed(tall * wide / n);
  for (Size o = 0; o < tall; ++o)
    for (Size i = 0; i < wide; ++i) {
      uint32_t bits;
      std::memcpy(&bits, &w[o * wide + i], 4);
      bits = n == 4 ? int(w[o * wide + i]) + 128 : n == 2 ? bits >> 16 : bits;
      packed[(o / 16 * wide / n + i / n) * 16 + o % 16] |= bits << (i % n * 32 / n);
    }
  const Layer layer{packed.data(), bias.data(), scales.data(), columns.data(), inputs, outputs};
  auto live = flags(rows), banned = flags(outputs);
  for (Size o = 0; o < outputs; ++o) banned[o] = !banned[o];
  dense<Format>(layer, x.data(), live.get(), rows, y.data());

  std::vector<int32_t> forced(rows, -1), barred(rows, outputs > 9 ? 5 : -1), tokens(rows * count);
  std::vector<float> best(rows * count), totals(rows);
  const TopK job{live.get(),    banned.get(),  forced.data(), barred.data(), best.data(),
                 tokens.data(), totals.data(), rows,          outputs,       count};
  dense_top_k<Format>(job, layer, x.data());

  for (Size row = 0; row < rows; ++row) {
    std::vector<double> own(wide);
    for (Size i = 0; i < inputs; ++i) own[i] = x[row * inputs + i] * (n == 4 ? columns[i] : 1);
    const double step = n == 4 ? rotate_and_round(own) : 1;
    const float* logits = &y[row * outputs];
    std::vector<Candidate> ranked;
    for (Size o = 0; o < outputs; ++o) {
      const double sum = std::inner_product(own.begin(), own.end(), &w[o * wide], 0.0);
      const double expected = live[row] * (sum * step * (n == 4 ? scales[o] : 1) + bias[o]);
      expect("dense", logits[o], expected, 1e-6 * (20 + std::abs(expected)));
      if (!banned[o] && o != barred[row]) ranked.push_back({logits[o], int32_t(o)});
    }
    if (!live[row]) continue;
    std::stable_sort(ranked.begin(), ranked.end(), [](auto a, auto b) { return a.score > b.score; });
    for (Size i = 0; i < count; ++i) expect("top-k", tokens[row * count + i], ranked[i].token, 0);
  }

  // Every row scans from the middle, among the odd tokens of a mask that stops short of the vocabulary.
  const Size words = outputs / 32;
  const std::vector<uint32_t> odd(rows * words + 1, 0xAAAAAAAA);
  const std::vector<int32_t> starts(rows, outputs / 2);
  const std::vector<float> floors(rows, -INFINITY);
  TopK scan = job;
  scan.allowed = odd.data(), scan.words = words, scan.starts = starts.data(), scan.floors = floors.data();
  dense_top_k<Format>(scan, layer, x.data());
  for (Size row = 0; row < rows; ++row)
    for (Size o = outputs / 2 | 1, i = 0; live[row] && o < 32 * words && i < count; o += 2)
      if (!banned[o] && o != barred[row]) expect("scan", tokens[row * count + i++], o, 0);
}

// With few inputs that are not zero, `dense` passes over the others, and must give what tiles do.
void check_sparse(Size rows, Size inputs, Size outputs) {
  const Size tall = round_up(outputs, kPadding);
  auto w = numbers(tall * round_up(inputs, kPadding), 0.37f), x = numbers(rows * inputs, 0.37f),
       bias = numbers(tall);
  for (Size i = 0; i < rows * inputs; ++i)
    if (i % 11 != 10 || i / inputs == 2) x[i] *= 0;  // of both signs
  const Layer layer{reinterpret_cast<Word*>(w.data()), bias.data(), bias.data(), nullptr, inputs, outputs};
  const auto live = flags(rows);
  const auto places = live_rows(live.get(), rows);
  expect("is sparse", SparseProduct::of(layer, x.data(), places).has_value(), true, 0);
  std::vector<float> y(rows * outputs, NAN), tiled(rows * outputs);
  dense<Float32>(layer, x.data(), live.get(), rows, y.data());
  Product<Float32>(layer, x.data(), places).multiply(0, outputs, [&](Size row) {
    return &tiled[places[row] * outputs];
  });
  for (Size i = 0; i < rows * outputs; ++i) expect("sparse", y[i], tiled[i], 0);
}

void check_softmax(Size vocab) {
  auto logits = numbers(vocab, 0.03f);
  const std::unique_ptr<bool[]> banned(new bool[vocab]());
  const bool live = true;
  const int32_t forced = vocab - 1;
  int32_t token;
  float score, normaliser;
  top_k({&live, banned.get(), &forced, &forced, &score, &token, &normaliser, 1, vocab, 1}, logits.data());
  double total = 0, ahead = 0;
  for (float logit : logits) total += std::exp(double(logit));
  expect("logsumexp", normaliser, std::log(total), 2e-6);
  expect("forced", token, forced, 0);

  std::vector<float> scratch;
  for (Size i = 0; i < vocab; ahead += std::exp(logits[i++]))
    if (logits[i] > 3) expect("draw", draw(logits.data(), vocab, (ahead + 10) / total, 1, 1, scratch), i, 0);
  const Size first = std::max_element(logits.begin(), logits.end()) - logits.begin();
  expect("nucleus", draw(logits.data(), vocab, 0.99f, 1, 1e-6f, scratch), first, 0);
}

// Compares `mixed` with the mean of the values, each weighted by `weight(t)`.
template <class Weight, class Value>
void expect_mix(const float* mixed, Size size, Size length, Weight weight, Value value, double tolerance) {
  std::vector<double> sum(size);
  double total = 1e-100;
  for (Size t = 0; t < length; ++t) {
    const double own = weight(t);
    for (Size i = 0; i < size; ++i) sum[i] += own * value(t)[i];
    total += own;
  }
  for (Size i = 0; i < size; ++i) expect("attention", mixed[i], sum[i] / total, tolerance);
}

constexpr Size kBatch = 2, kHeads = 4, kKeyHeads = 2;

template <class Format>
void check_attention(Size length, Size key_size, Size value_size, double tolerance, Size window = 1000,
                     float cap = 0) {
  const Size rows = kBatch * length, padded = round_up(length, kPadding),
             tables = kBatch * kKeyHeads * padded;
  auto q = numbers(rows * kHeads * key_size, 0.01f), bias = numbers(kHeads * (2 * length - 1), 0.01f);
  auto k = numbers(rows * kKeyHeads * key_size, 0.01f), v = numbers(rows * kKeyHeads * value_size, 0.01f);
  auto live = flags(rows);
  std::vector<int32_t> segments(live.get(), live.get() + rows);
  std::vector<Word> keys(tables * round_up(key_size, Format::kPerWord) / Format::kPerWord),
      values(tables * round_up(value_size, kPadding) / Format::kPerWord);
  std::vector<float> steps(2 * tables), mixed(rows * kHeads * value_size, NAN);
  const Memory<Format> memory{keys.data(), values.data(), steps.data(), kBatch,
                              kKeyHeads,   padded,        key_size,     value_size};
  pack_memory(k.data(), v.data(), live.get(), length, memory);
  attend({q.data(), segments.data(), segments.data(), bias.data(), live.get(), mixed.data(), length, kHeads,
          length, false, window, cap},
         memory);
  for (Size own = 0; own < rows * kHeads; ++own) {
    const Size row = own / kHeads, head = own % kHeads, first = row / length * length;
    auto place = [&](Size t) { return (first + t) * kKeyHeads + head / 2; };
    auto weight = [&](Size t) {
      const double score =
          std::inner_product(&q[own * key_size], &q[own * key_size] + key_size, &k[place(t) * key_size], 0.0);
      const double capped = cap ? cap * std::tanh(score / cap) : score;
      return live[row] * live[first + t] * (std::abs(t - row % length) <= window) *
             std::exp(capped + bias[head * (2 * length - 1) + length - 1 + t - row % length]);
    };
    expect_mix(
        &mixed[own * value_size], value_size, length, weight,
        [&](Size t) { return &v[place(t) * value_size]; }, tolerance);
  }
}

// The sentences have filled 18 slots and 6, of a ring of 36 whose next step writes from slot 9 on.
template <class Stored>
void check_cache(Size beams, double tolerance) {
  const Size slots = 36, slot = 9, size = 4 * kLanes + 5, rows = kBatch * beams;
  const int32_t filled[] = {18, 6}, start[] = {0, 0};
  auto q = numbers(rows * kHeads * size, 0.002f), bias = numbers(kHeads * slots, 0.01f);
  auto k = numbers(kBatch * slots * kKeyHeads * size, 0.01f), v = numbers(k.size(), 0.01f);
  auto ancestry = flags(rows * slots), live = flags(rows), all = flags(kBatch * slots);
  std::fill_n(all.get(), kBatch * slots, true);
  std::vector<Stored> key_table(k.size()), value_table(k.size());
  const Cache<Stored> keys{key_table.data(), kBatch, kKeyHeads, slots, size},
      values{value_table.data(), kBatch, kKeyHeads, slots, size};
  keys.write(k.data(), all.get(), slots, start), values.write(v.data(), all.get(), slots, start);
  std::vector<float> mixed(q.size(), NAN);
  attend_to_cache<Stored>({q.data(), keys, values, ancestry.get(), bias.data(), live.get(), filled,
                           mixed.data(), beams, kHeads, slot});
  for (Size own = 0; own < rows * kHeads; ++own) {
    const Size row = own / kHeads, head = own % kHeads, sentence = row / beams;
    auto place = [&](Size t) { return ((sentence * slots + t) * kKeyHeads + head / 2) * size; };
    auto weight = [&](Size t) {
      const Size ring = (slots + slot - filled[sentence] + t) % slots;
      const double score = std::inner_product(&q[own * size], &q[own * size] + size, &k[place(t)], 0.0);
      return live[row] * ancestry[row * slots + ring] * std::exp(score + bias[head * slots + ring]);
    };
    expect_mix(
        &mixed[own * size], size, filled[sentence] + beams, weight, [&](Size t) { return &v[place(t)]; },
        tolerance);
  }
}

template <class Format>
void check_format() {
  for (Size rows = 1; rows < 10; ++rows) check_dense<Format>(rows, 5 * rows, 9 * rows);
  check_dense<Format>(29, 250, 601);
  check_dense<Format>(2, 1024, 70);
}
}  // namespace

int main() {
  Helpers::get().set_idle_cores(2);
  check_format<Float32>();
  check_sparse(1, 11, 1), check_sparse(7, 45, 37), check_sparse(29, 250, 601);
  check_format<Bfloat16>();
  check_format<Int8>();
  for (Size vocab : {3, 1031}) check_softmax(vocab);
  check_attention<Float32>(1, 3, 5, 1e-5);
  check_attention<Float32>(77, 64, 85, 1e-5);
  check_attention<Float32>(40, 8, 5, 1e-5, 17, 1.5f);
  check_attention<Int16>(77, 21, 85, 2e-3);
  check_cache<float>(3, 1e-5), check_cache<float>(11, 1e-5);
  check_cache<Half>(3, 1e-2);
  std::printf("%d lanes, %d checks\n", kLanes, checks);
}
