// The kernels as XLA's foreign functions. kernels/layers.py says what each argument is.
#include "attention.h"
#include "cache.h"
#include "dense.h"
#include "norm.h"
#include "vocabulary.h"
#include "xla/ffi/api/ffi.h"

namespace s2sjax {
namespace {

namespace ffi = xla::ffi;

// A call's arrays: its arguments, and then its results.
class Arrays {
 public:
  Arrays(ffi::RemainingArgs arguments, ffi::RemainingRets results)
      : arguments_(arguments), results_(results) {}

  template <class T = float>
  T* data(size_t i) const {
    return static_cast<T*>(at(i).untyped_data());
  }
  size_t result_count() const { return results_.size(); }
  Size size(size_t i) const { return at(i).element_count(); }
  bool has_halves(size_t i) const { return at(i).element_type() == ffi::S16; }
  Size shape(size_t i, int axis) const {
    auto shape = at(i).dimensions();
    return shape[axis < 0 ? shape.size() + axis : axis];
  }

 private:
  __attribute__((noinline)) ffi::AnyBuffer at(size_t i) const {
    const size_t given = arguments_.size();
    return i < given ? *arguments_.get<ffi::AnyBuffer>(i) : **results_.get<ffi::AnyBuffer>(i - given);
  }

  ffi::RemainingArgs arguments_;
  ffi::RemainingRets results_;
};

// The weights' last axis is one word, so its length tells their format.
template <class Work>
void in_format(Size per_word, Work work) {
  per_word == 1 ? work(Float32{}) : per_word == 2 ? work(Bfloat16{}) : work(Int8{});
}

void Dense(const Arrays& a) {
  enum { weights, bias, scales, columns, x, live, y };
  const Layer layer{a.data<Word>(weights), a.data(bias),   a.data(scales),
                    a.data(columns),       a.shape(x, -1), a.shape(y, -1)};
  in_format(a.shape(weights, -1), [&](auto format) {
    dense<decltype(format)>(layer, a.data(x), a.data<bool>(live), a.size(live), a.data(y));
  });
}

// From the arrays that start at `first`. Tokens that are asked for add one argument and one result.
TopK top_k_job(const Arrays& a, int first) {
  const bool asks = a.result_count() == 4;
  const int live = first, banned = first + 1, forced = first + 2, barred = first + 3, allowed = first + 4,
            starts = first + 5, floors = first + 6, asked = first + 7, scores = asked + asks,
            tokens = scores + 1, sums = scores + 2, answers = scores + 3;
  TopK job{a.data<bool>(live),
           a.data<bool>(banned),
           a.data<int32_t>(forced),
           a.data<int32_t>(barred),
           a.data(scores),
           a.data<int32_t>(tokens),
           a.data(sums),
           a.size(live),
           a.size(banned),
           a.shape(scores, -1)};
  if (asks) job.asked = a.data<int32_t>(asked), job.answers = a.data(answers), job.asks = a.shape(asked, -1);
  if (a.size(allowed)) job.allowed = a.data<uint32_t>(allowed), job.words = a.shape(allowed, -1);
  if (a.size(starts)) job.starts = a.data<int32_t>(starts), job.floors = a.data(floors);
  return job;
}

void Rank(const Arrays& a) { top_k(top_k_job(a, 1), a.data(0)); }

void DenseRank(const Arrays& a) {
  enum { weights, bias, scales, columns, x, rest };
  const TopK job = top_k_job(a, rest);
  const Layer layer{a.data<Word>(weights), a.data(bias),   a.data(scales),
                    a.data(columns),       a.shape(x, -1), job.vocab};
  in_format(a.shape(weights, -1), [&](auto format) { dense_top_k<decltype(format)>(job, layer, a.data(x)); });
}

void Normalise(const Arrays& a) {
  enum { x, scale, bias, epsilon, live, y };
  normalise(a.data(x), a.data(scale), a.size(bias) ? a.data(bias) : nullptr, *a.data(epsilon),
            a.data<bool>(live), a.size(live), a.size(scale), a.data(y));
}

void Draw(const Arrays& a) {
  enum { logits, live, u, temperature, top_p, tokens };
  const Size vocab = a.shape(logits, -1);
  std::vector<float> weights;
  for (Size row = 0; row < a.size(live); ++row)
    a.data<int32_t>(tokens)[row] = a.data<bool>(live)[row]
                                       ? draw(a.data(logits) + row * vocab, vocab, a.data(u)[row],
                                              a.data(temperature)[row], a.data(top_p)[row], weights)
                                       : 0;
}

// Calls work(memory) on the three arrays from `keys` on. Their last axis is one word, as that of weights is.
template <class Work>
void with_memory(const Arrays& a, int keys, Size key_size, Size value_size, Work work) {
  auto in = [&](auto format) {
    work(Memory<decltype(format)>{a.data<Word>(keys), a.data<Word>(keys + 1), a.data(keys + 2),
                                  a.shape(keys, 0), a.shape(keys, 1), a.shape(keys + 2, -1), key_size,
                                  value_size});
  };
  a.shape(keys, -1) == 1 ? in(Float32{}) : in(Int16{});
}

void PackMemory(const Arrays& a) {
  enum { keys, values, live, memory };
  with_memory(a, memory, a.shape(keys, -1), a.shape(values, -1), [&](const auto& packed) {
    pack_memory(a.data(keys), a.data(values), a.data<bool>(live), a.shape(live, 1), packed);
  });
}

void Attend(const Arrays& a) {
  enum { queries, query_segments, key_segments, causal, window, cap, bias, live, memory, mixed = memory + 3 };
  const Attention job{a.data(queries),
                      a.data<int32_t>(query_segments),
                      a.data<int32_t>(key_segments),
                      a.size(bias) ? a.data(bias) : nullptr,
                      a.data<bool>(live),
                      a.data(mixed),
                      a.shape(queries, 1),
                      a.shape(queries, 2),
                      a.shape(key_segments, 1),
                      *a.data<bool>(causal),
                      *a.data<int32_t>(window),
                      *a.data(cap)};
  with_memory(a, memory, a.shape(queries, -1), a.shape(mixed, -1), [&](const auto& m) { attend(job, m); });
}

template <class Stored>
Cache<Stored> cache_at(const Arrays& a, int i) {
  return {a.data<Stored>(i), a.shape(i, 0), a.shape(i, 1), a.shape(i, 2), a.shape(i, 3)};
}

void WriteCache(const Arrays& a) {
  enum { old, fresh, live, first, cache };  // `old` and `cache` are one array
  auto write = [&](auto to, auto* from) {
    to.write(from, a.data<bool>(live), a.shape(fresh, 1), a.data<int32_t>(first));
  };
  if (!a.has_halves(cache)) return write(cache_at<float>(a, cache), a.data(fresh));
  a.has_halves(fresh) ? write(cache_at<Half>(a, cache), a.data<Half>(fresh))
                      : write(cache_at<Half>(a, cache), a.data(fresh));
}

void AttendToCache(const Arrays& a) {
  enum { queries, keys, values, ancestry, cap, bias, live, filled, slot, mixed };
  auto in = [&](auto number) {
    using Stored = decltype(number);
    attend_to_cache<Stored>({a.data(queries), cache_at<Stored>(a, keys), cache_at<Stored>(a, values),
                             a.data<bool>(ancestry), a.size(bias) ? a.data(bias) : nullptr,
                             a.data<bool>(live), a.data<int32_t>(filled), a.data(mixed), a.shape(queries, 1),
                             a.shape(queries, 2), *a.data<int32_t>(slot), *a.data(cap)});
  };
  a.has_halves(keys) ? in(Half{}) : in(0.f);
}

void Allocate(const Arrays&) {}

template <void (*kernel)(const Arrays&)>
ffi::Error handle(ffi::RemainingArgs arguments, ffi::RemainingRets results) {
  kernel(Arrays(arguments, results));
  return ffi::Error::Success();
}

}  // namespace
}  // namespace s2sjax

#define EXPORT(name, kernel)                                          \
  XLA_FFI_DEFINE_HANDLER_SYMBOL(name, s2sjax::handle<s2sjax::kernel>, \
                                xla::ffi::Ffi::Bind().RemainingArgs().RemainingRets())

EXPORT(s2sjax_dense, Dense);
EXPORT(s2sjax_top_k, Rank);
EXPORT(s2sjax_dense_top_k, DenseRank);
EXPORT(s2sjax_norm, Normalise);
EXPORT(s2sjax_draw, Draw);
EXPORT(s2sjax_pack_memory, PackMemory);
EXPORT(s2sjax_attend, Attend);
EXPORT(s2sjax_attend_to_cache, AttendToCache);
EXPORT(s2sjax_write_cache, WriteCache);
EXPORT(s2sjax_allocate, Allocate);

extern "C" void s2sjax_set_idle_cores(int count) { s2sjax::Helpers::get().set_idle_cores(count); }
extern "C" int s2sjax_lanes() { return s2sjax::kLanes; }
extern "C" int s2sjax_input_peak() { return s2sjax::Int8::kPeak; }
