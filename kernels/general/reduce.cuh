// Reductions in a fixed order, without atomics. Where there are too few results to fill the GPU,
// blocks take slices of the terms, and a second launch reduces the slices.
#pragma once

#include "general/reduce.hpp"
#include "ptx/launch.cuh"
#include "ptx/warp.cuh"

namespace vicino::kernels {

template <Code code, class Value, bool indexed>
struct PartialResult {
  Value value;

  VICINO_DEVICE static PartialResult of(Value value, int /*index*/) { return {value}; }
  VICINO_DEVICE void merge(PartialResult other) { value = apply<code>(value, other.value); }
  VICINO_DEVICE PartialResult partner(int flip) const { return {from_partner(value, flip)}; }
};

template <Code code, class Value>
struct PartialResult<code, Value, true> {
  Value value;
  int index;

  VICINO_DEVICE static PartialResult of(Value value, int index) { return {value, index}; }
  VICINO_DEVICE void merge(PartialResult other) {
    constexpr bool largest = code == Code::maximum;
    if (other.index < index ? !beats(value, other.value, largest)
                            : beats(other.value, value, largest))
      *this = other;
  }
  VICINO_DEVICE PartialResult partner(int flip) const {
    return {from_partner(value, flip), from_partner(index, flip)};
  }
};

template <ReduceConfig config, bool of_slices>
class BlockReduction {
 public:
  VICINO_DEVICE explicit BlockReduction(const ReduceParams& params) : params_(params) {
    // Adjacent threads read adjacent memory.
    const int shared_bits = thread_bits - params.kept_bits;
    low_bit_ = config.along_rows && !of_slices ? 0 : params.kept_bits;
    sharers_ = 1 << shared_bits;
    sharer_ = threadIdx.x >> low_bit_ & (sharers_ - 1);
    const u32 in_block =
        low_bit_ == 0 ? threadIdx.x >> shared_bits : threadIdx.x & ((1 << low_bit_) - 1);
    result_ = (blockIdx.x << params.kept_bits) + in_block;
    VICINO_UNROLL
    for (int i = 0; i < results; ++i)
      partials_.at[i] = Partial::of(identity_of<Value>(code), magnitude_mask<int>);
  }

  VICINO_DEVICE void run() {
    const bool is_real_result = result_ < params_.results;
    const auto offsets = params_.kept.locate(is_real_result ? result_ : 0);
    const u32 first = blockIdx.y * params_.slice_terms;
    const u32 end = is_real_result ? min(first + params_.slice_terms, params_.terms) : 0;
    follow_previous_kernel();
    if constexpr (of_slices) {
      for (u32 slice = sharer_; slice < end; slice += sharers_)
        merge(static_cast<const Partials*>(params_.from)[slice * params_.results + result_]);
    } else {
      for (u32 term = first + sharer_; term < end; term += reduce_loads * sharers_)
        add_terms(static_cast<const Element<config.type>*>(params_.from) + offsets.of[0], term,
                  end);
    }
    merge_sharers();
    if (sharer_ != 0 || !is_real_result) return;
    if (params_.slices != nullptr) {
      static_cast<Partials*>(params_.slices)[blockIdx.y * params_.results + result_] = partials_;
    } else {
      finish(static_cast<Element<config.out>*>(params_.out) + offsets.of[1]);
    }
  }

 private:
  static constexpr int thread_bits = 8;
  static_assert(1 << thread_bits == reduce_threads);
  static constexpr Code code = code_of(config.kind);
  static constexpr Type term = term_type(config.kind, config.type, config.out);
  static constexpr int results = config.along_rows ? 1 : config.width;
  using Value = Computed<term>;
  using Partial = PartialResult<code, Value, finds_index(config.kind)>;
  using Partials = Pack<Partial, results>;

  VICINO_DEVICE void merge(const Partials others) {
    VICINO_UNROLL
    for (int i = 0; i < results; ++i) partials_.at[i].merge(others.at[i]);
  }

  VICINO_DEVICE void add_terms(const Element<config.type>* x, u32 first, u32 end) {
    u32 numbers[reduce_loads];
    int offsets[reduce_loads][1] = {};
    VICINO_UNROLL
    for (int n = 0; n < reduce_loads; ++n) numbers[n] = min(first + n * sharers_, end - 1);
    params_.reduced.locate(numbers, offsets);
    ElementRun<config.type, config.width> runs[reduce_loads] = {};
    VICINO_UNROLL
    for (int n = 0; n < reduce_loads; ++n) {
      if (first + n * sharers_ < end) runs[n].load(x + offsets[n][0]);
    }
    VICINO_UNROLL
    for (int n = 0; n < reduce_loads; ++n) {
      const u32 number = first + n * sharers_;
      if (number >= end) break;
      VICINO_UNROLL
      for (int i = 0; i < config.width; ++i) {
        const int index = config.along_rows ? number * config.width + i : number;
        partials_.at[i % results].merge(Partial::of(cast_to<term>(runs[n][i]), index));
      }
    }
  }

  // Afterwards the first of the threads that share a result holds it.
  VICINO_DEVICE void merge_sharers() {
    const int low = 1 << low_bit_, high = sharers_ << low_bit_;
    for (int flip = low; flip < min(high, 32); flip *= 2) {
      VICINO_UNROLL
      for (int i = 0; i < results; ++i) partials_.at[i].merge(partials_.at[i].partner(flip));
    }
    const int step = max(low, 32);
    if (high <= step) return;
    __shared__ Partials of_threads[reduce_threads];
    of_threads[threadIdx.x] = partials_;
    __syncthreads();
    if (sharer_ != 0) return;
    for (int other = step; other < high; other += step) merge(of_threads[threadIdx.x + other]);
  }

  VICINO_DEVICE void finish(Element<config.out>* out) const {
    Computed<config.out> values[results];
    VICINO_UNROLL
    for (int i = 0; i < results; ++i) {
      if constexpr (finds_index(config.kind)) {
        values[i] = partials_.at[i].index;
      } else {
        values[i] = partials_.at[i].value;
        if constexpr (config.kind == ReduceKind::mean)
          values[i] *= 1 / static_cast<Value>(params_.count);
      }
      if constexpr (!config.stores_whole)
        out[i * params_.out_stride] = element_of<config.out>(values[i]);
    }
    if constexpr (config.stores_whole) store_values<config.out>(out, values);
  }

  const ReduceParams& params_;
  int low_bit_;  // of those bits of a thread's number that tell the sharers apart
  int sharers_, sharer_;
  u32 result_;
  Partials partials_;
};

template <ReduceConfig config>
VICINO_DEVICE void reduce_terms(const ReduceParams& params) {
  BlockReduction<config, false>(params).run();
}

template <ReduceConfig config>
VICINO_DEVICE void reduce_slices(const ReduceParams& params) {
  BlockReduction<config, true>(params).run();
}

}  // namespace vicino::kernels
