// A scatter-add of gradients on several threads, without atomics and in a fixed order.
#pragma once

#include <algorithm>

#include "cpu/buffer.hpp"
#include "cpu/parallel.hpp"
#include "ptx/convert.hpp"

namespace vicino::cpu {

// Every thread goes through all the terms, and adds only to the rows that it owns.
struct Owner {
  unsigned number;
  unsigned count;

  // Rows are dealt in runs, by a hash, so that a few busy stretches are shared too.
  bool owns(int row) const {
    const kernels::u32 hash = (static_cast<kernels::u32>(row) >> 6) * 0x9e3779b9U;
    return kernels::u64{hash} * count >> 32 == number;
  }
};

// `additions` is how many there are in all.
template <class Work>
void for_each_owner(kernels::i64 additions, Work work) {
  const int threads = threads_for(additions, 1 << 16);
  parallel_for(threads, threads, [&](int task, int) {
    work(Owner{static_cast<unsigned>(task), static_cast<unsigned>(threads)});
  });
}

template <class Feature, class Value>
void add_row(Value* sums, const Feature* terms, kernels::i64 channels, Value weight) {
#pragma omp simd
  for (kernels::i64 c = 0; c < channels; ++c) sums[c] += weight * kernels::widen(terms[c]);
}

// Calls `add_terms(sums)` on zeros of the widened type, and leaves the result in `out`.
template <class Feature, class AddTerms>
void scatter(Feature* out, kernels::i64 elements, AddTerms add_terms) {
  using Value = kernels::Widened<Feature>;
  if (elements == 0) return;
  prefer_huge_pages(out, elements * sizeof(Feature));
  constexpr bool in_place = kernels::same<Value, Feature>;
  const Buffer<Value> wide(in_place ? 0 : elements);
  Value* sums = in_place ? reinterpret_cast<Value*>(out) : wide.data();
  parallel_each(elements, 1 << 18, [=](kernels::i64 i) { sums[i] = 0; });
  add_terms(sums);
  if (in_place) return;
  parallel_each(elements, 1 << 16,
                [=](kernels::i64 i) { out[i] = kernels::narrow<Feature>(sums[i]); });
}

}  // namespace vicino::cpu
