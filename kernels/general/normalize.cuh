// Softmax and layer normalization. The threads that share a row keep it in registers, if it fits.
#pragma once

#include "general/normalize.hpp"
#include "ptx/launch.cuh"
#include "ptx/warp.cuh"

namespace vicino::kernels {

template <NormalizeConfig config>
class RowNormalizer {
 public:
  VICINO_DEVICE explicit RowNormalizer(const NormalizeParams& params) : params_(params) {
    const u32 block_rows = blockDim.x / config.lanes;
    const u32 row = blockIdx.x * block_rows + threadIdx.x / config.lanes;
    stores_ = row < params.rows;
    const auto offsets = params.walk.locate(min(row, params.rows - 1));
    x_ = static_cast<const Element<config.type>*>(params.x.data) + offsets.of[0];
    out_ = static_cast<Element<config.out>*>(params.out.data) + offsets.of[1];
    follow_previous_kernel();
    if constexpr (!config.streams) load(0);
  }

  VICINO_DEVICE void softmax() {
    Value largest = -infinity<Value>();
    pass([&](Value x) { largest = greater(largest, x); });
    largest = over_lanes<0>(largest, [](Value a, Value b) { return greater(a, b); });
    constexpr bool keeps_powers = config.kind == Normalization::softmax && !config.streams;
    Value sum = 0;
    pass([&](Value& x) {
      const Value power = exponential(x - largest);
      if constexpr (keeps_powers) x = power;
      sum += power;
    });
    sum = total<1>(sum);
    const Value scale =
        config.kind == Normalization::softmax ? reciprocal(sum) : LibraryMath::log(sum);
    store([&](Value x, int /*n*/, int /*i*/) {
      if constexpr (config.kind == Normalization::log_softmax) return x - largest - scale;
      return (keeps_powers ? x : exponential(x - largest)) * scale;
    });
  }

  // The corrected two-pass algorithm of Chan, Golub and LeVeque (1983): the mean of the deviations
  // is what rounding took from the first mean, which matters when that is far from zero.
  // With `adds`, each result gets the element of `residual`, which is laid out as the output.
  template <bool adds = false>
  VICINO_DEVICE void layer_norm(const void* residual = nullptr) {
    static_assert(!adds || !config.streams);
    ElementRun<config.out, width> addends[config.loads];
    if constexpr (adds) {
      using Out = Element<config.out>;
      const auto row = out_ - static_cast<Out*>(params_.out.data);
      load_runs(addends, static_cast<const Out*>(residual) + row, params_.out, 0);
    }
    const Value share = static_cast<Value>(params_.share);
    Value sum = 0, squares = 0;
    pass([&](Value x) { sum += x; });
    const Value mean = total<0>(sum) * share;
    sum = 0;
    pass([&](Value x) {
      sum += x - mean;
      squares = fma(x - mean, x - mean, squares);
    });
    const Value rest = total<1>(sum) * share;
    const Value variance = greater(total<2>(squares) * share - rest * rest, Value{});
    const Value scale = inverse_root(variance + static_cast<Value>(params_.epsilon));
    store([&](Value x, int n, int i) {
      const Value normal = fma(x - mean, scale, -rest * scale);
      const Value weight = config.has_weight ? static_cast<Value>(weights_[n][i]) : 1;
      const Value result = config.has_bias ? fma(normal, weight, static_cast<Value>(biases_[n][i]))
                                           : normal * weight;
      if constexpr (adds) return result + static_cast<Value>(addends[n][i]);
      return result;
    });
  }

 private:
  using Value = Stored<normalized_in(config.type, config.out)>;
  static constexpr int width = config.width;
  static constexpr u32 turn_size = config.lanes * config.loads * width;

  VICINO_DEVICE static Value exponential(Value x) {
    if constexpr (same<Value, float> && size_of(config.out) == 2)
      return power_of_two(log2_of_e * x);
    return LibraryMath::exp(x);
  }

  VICINO_DEVICE static float inverse_root(float x) { return rsqrtf(x); }
  VICINO_DEVICE static double inverse_root(double x) { return 1 / sqrt(x); }

  VICINO_DEVICE static u32 column(u32 first, int n) {
    return first + (n * config.lanes + threadIdx.x % config.lanes) * width;
  }

  // The plan gives a thread no more loads than it takes to hold the row.
  VICINO_DEVICE bool is_in_row(u32 first, int n) const {
    return (!config.streams && n + 1 < config.loads) || column(first, n) < params_.length;
  }

  // Of run `n`, from the row's start. Without strides, all but one term are constants.
  template <class T>
  VICINO_DEVICE static T* address(T* row, const NormalizeParams::Operand& operand, u32 first,
                                  int n) {
    if constexpr (config.strided) return row + static_cast<int>(column(first, n)) * operand.stride;
    return row + column(first, 0) + n * config.lanes * width;
  }

  template <Type type>
  VICINO_DEVICE void load_runs(ElementRun<type, width> (&runs)[config.loads], const void* row,
                               const NormalizeParams::Operand& operand, u32 first) const {
    VICINO_UNROLL
    for (int n = 0; n < config.loads; ++n) {
      runs[n] = {};
      if (is_in_row(first, n))
        runs[n].load(address(static_cast<const Element<type>*>(row), operand, first, n));
    }
  }

  VICINO_DEVICE void load(u32 first) {
    ElementRun<config.type, width> runs[config.loads];
    load_runs(runs, x_, params_.x, first);
    if constexpr (config.has_weight)
      load_runs(weights_, params_.weight.data, params_.weight, first);
    if constexpr (config.has_bias) load_runs(biases_, params_.bias.data, params_.bias, first);
    VICINO_UNROLL
    for (int n = 0; n < config.loads; ++n) {
      VICINO_UNROLL
      for (int i = 0; i < width; ++i) values_[n][i] = runs[n][i];
    }
  }

  // Calls `visit(first, n)` for each of this thread's runs, which is then in `values_[n]`.
  template <class Visit>
  VICINO_DEVICE void for_each_run(Visit visit) {
    for (u32 first = 0; first < (config.streams ? params_.length : 1); first += turn_size) {
      if constexpr (config.streams) load(first);
      VICINO_UNROLL
      for (int n = 0; n < config.loads; ++n) {
        if (is_in_row(first, n)) visit(first, n);
      }
    }
  }

  template <class Visit>
  VICINO_DEVICE void pass(Visit visit) {
    for_each_run([&](u32 /*first*/, int n) {
      VICINO_UNROLL
      for (int i = 0; i < width; ++i) visit(values_[n][i]);
    });
  }

  template <class Result>
  VICINO_DEVICE void store(Result result) {
    if (!stores_) return;
    for_each_run([&](u32 first, int n) {
      Computed<config.out> results[width];
      VICINO_UNROLL
      for (int i = 0; i < width; ++i) results[i] = result(values_[n][i], n, i);
      store_values<config.out>(address(out_, params_.out, first, n), results);
    });
  }

  // Each `use` has its own shared memory, and so needs only one barrier.
  template <int use, class Merge>
  VICINO_DEVICE static Value over_lanes(Value value, Merge merge) {
    VICINO_UNROLL
    for (int flip = 1; flip < min(config.lanes, 32); flip *= 2)
      value = merge(value, from_partner(value, flip));
    if constexpr (constexpr int warps = config.lanes / 32; warps > 1) {
      __shared__ Value of_warps[warps];
      if (lane_id() == 0) of_warps[threadIdx.x / 32] = value;
      __syncthreads();
      value = of_warps[lane_id() % warps];
      VICINO_UNROLL
      for (int flip = 1; flip < warps; flip *= 2) value = merge(value, from_partner(value, flip));
    }
    return value;
  }

  template <int use>
  VICINO_DEVICE static Value total(Value value) {
    return over_lanes<use>(value, [](Value a, Value b) { return a + b; });
  }

  const NormalizeParams& params_;
  bool stores_;  // threads past the last row repeat its work
  const Element<config.type>* x_;
  Element<config.out>* out_;
  Value values_[config.loads][width];
  ElementRun<config.weight, width> weights_[config.loads];
  ElementRun<config.bias, width> biases_[config.loads];
};

template <NormalizeConfig config>
VICINO_DEVICE void normalize_rows(const NormalizeParams& params) {
  RowNormalizer<config> row(params);
  if constexpr (config.kind == Normalization::layer_norm) {
    row.layer_norm();
  } else {
    row.softmax();
  }
}

// A thread reads back just the sums that it has stored.
template <ResidualNormConfig config>
VICINO_DEVICE void residual_norm(const ResidualNormParams& params) {
  static_assert(config.first.width == config.second.width &&
                config.first.lanes == config.second.lanes && config.first.lanes <= 32);
  RowNormalizer<config.first>(params.first).template layer_norm<true>(params.residual);
  __syncwarp();  // the loads have other types than the stores, so the compiler could move them
  RowNormalizer<config.second>(params.second).layer_norm();
}

}  // namespace vicino::kernels
