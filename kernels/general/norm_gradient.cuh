// The kernels of norm_gradient.hpp. A thread has the same columns in all its rows, so its share of
// the sums over the rows stays in registers.
#pragma once

#include "general/norm_gradient.hpp"
#include "ptx/launch.cuh"
#include "ptx/warp.cuh"
#include "tile/in_flight.cuh"

namespace vicino::kernels {

template <NormGradientConfig config>
class NormGradient {
  static constexpr int width = config.width;
  static constexpr int count = config.loads * width;  // of a thread's columns
  static constexpr int block_rows = gradient_threads / config.lanes;
  using Values = Pack<float, count>;

 public:
  VICINO_DEVICE explicit NormGradient(const NormGradientParams& params) : params_(params) {}

  VICINO_DEVICE void add_rows() {
    const NormGradientParams& p = params_;
#pragma unroll 1
    for (i64 top = blockIdx.x * block_rows; top < p.rows; top += gridDim.x * block_rows) {
      const i64 row = top + threadIdx.x / config.lanes;
      const bool exists = row < p.rows;
      const Values of_sum = load<config.wide>(p.of_sum, row, exists);
      const Values x = load<config.narrow>(p.x, row, exists && config.norms_x);
      const float scale = exists && p.scales != nullptr ? p.scales[row] : 1;
      Values gradient = load<config.narrow>(p.of_normed, row, exists);
      through_norm(gradient, load<config.wide>(p.sum, row, exists), p.next_weight,
                   exists ? p.next_epsilon : 1, sums(RowSum::of_next_weight),
                   sums(RowSum::of_next_bias));
      each([&](int i) { gradient.at[i] += of_sum.at[i]; });
      if (exists) store<config.wide>(p.of_residual, row, gradient);
      if constexpr (config.norms_x) {
        through_norm(gradient, x, p.weight, exists ? p.epsilon : 1, sums(RowSum::of_weight),
                     sums(RowSum::of_bias));
      }
      each([&](int i) { sums(RowSum::of_x).at[i] += gradient.at[i] *= scale; });
      if (exists) store<config.narrow>(p.of_x, row, gradient);
    }
  }

  // Adds up the block's sums, first in each warp and then across warps.
  VICINO_DEVICE void store_parts() {
    constexpr int warps = gradient_threads / 32;
    __shared__ float of_warps[warps][config.lanes * count];
    VICINO_UNROLL
    for (int number = 0; number < row_sums; ++number) {
      each([&](int i) {
        float value = sums_[number].at[i];
        VICINO_UNROLL
        for (int flip = config.lanes; flip < 32; flip *= 2) value += from_partner(value, flip);
        if (lane_id() < config.lanes) of_warps[threadIdx.x / 32][column(i)] = value;
      });
      __syncthreads();
      for (int c = threadIdx.x; c < params_.channels; c += gradient_threads) {
        float total = 0;
        VICINO_UNROLL
        for (int warp = 0; warp < warps; ++warp) total += of_warps[warp][c];
        params_.parts[(blockIdx.x * row_sums + number) * params_.channels + c] = total;
      }
      __syncthreads();
    }
  }

 private:
  template <class Visit>
  VICINO_DEVICE static void each(Visit visit) {
    VICINO_UNROLL
    for (int i = 0; i < count; ++i) visit(i);
  }

  VICINO_DEVICE static int column(int i) {
    return (i / width * config.lanes + threadIdx.x % config.lanes) * width + i % width;
  }

  VICINO_DEVICE bool is_in_row(int i) const {
    return i < count - width || column(i / width * width) < params_.channels;
  }

  VICINO_DEVICE Values& sums(RowSum which) { return sums_[static_cast<int>(which)]; }

  // What does not exist reads as zeros.
  template <Type type>
  VICINO_DEVICE Values load(const void* rows, i64 row, bool exists) const {
    Values values;
    VICINO_UNROLL
    for (int first = 0; first < count; first += width) {
      ElementRun<type, width> run{};
      if (exists && is_in_row(first))
        run.load(static_cast<const Element<type>*>(rows) + row * params_.channels + column(first));
      VICINO_UNROLL
      for (int i = 0; i < width; ++i) values.at[first + i] = run[i];
    }
    return values;
  }

  template <Type type>
  VICINO_DEVICE void store(void* rows, i64 row, const Values& values) const {
    VICINO_UNROLL
    for (int first = 0; first < count; first += width) {
      float run[width];
      VICINO_UNROLL
      for (int i = 0; i < width; ++i) run[i] = values.at[first + i];
      auto* to = static_cast<Element<type>*>(rows) + row * params_.channels + column(first);
      if (is_in_row(first)) store_values<type>(to, run);
    }
  }

  template <class Term>
  VICINO_DEVICE float row_mean(Term term) const {
    float sum = 0;
    each([&](int i) { sum += is_in_row(i) ? term(i) : 0; });
    VICINO_UNROLL
    for (int flip = 1; flip < config.lanes; flip *= 2) sum += from_partner(sum, flip);
    return sum * share_;
  }

  // Turns the gradient of a norm's result into that of its input, `x`. As in the forward pass, a
  // second mean is what rounding took from the first.
  VICINO_DEVICE void through_norm(Values& gradient, Values x, const void* its_weight, float epsilon,
                                  Values& of_weight, Values& of_bias) const {
    const Values weight = load<config.wide>(its_weight, 0, true);
    VICINO_UNROLL
    for (int turn = 0; turn < 2; ++turn) {
      const float mean = row_mean([&](int i) { return x.at[i]; });
      each([&](int i) { x.at[i] -= mean; });
    }
    const float scale = rsqrtf(row_mean([&](int i) { return x.at[i] * x.at[i]; }) + epsilon);
    each([&](int i) {
      x.at[i] *= scale;
      of_weight.at[i] = fmaf(gradient.at[i], x.at[i], of_weight.at[i]);
      of_bias.at[i] += gradient.at[i];
      gradient.at[i] *= weight.at[i];
    });
    const float level = row_mean([&](int i) { return gradient.at[i]; });
    const float tilt = row_mean([&](int i) { return gradient.at[i] * x.at[i]; });
    each([&](int i) { gradient.at[i] = scale * (gradient.at[i] - fmaf(tilt, x.at[i], level)); });
  }

  const NormGradientParams& params_;
  float share_ = 1.0F / params_.channels;
  Values sums_[row_sums] = {};
};

template <NormGradientConfig config>
VICINO_DEVICE void norm_gradient(const NormGradientParams& params) {
  follow_previous_kernel(params);
  NormGradient<config> thread(params);
  thread.add_rows();
  thread.store_parts();
}

// A block has 32 of the sums, and each warp a share of the parts.
template <NormGradientConfig config>
VICINO_DEVICE void total_row_sums(const NormGradientParams& params) {
  constexpr int warps = totalling_threads / 32;
  __shared__ float of_warps[warps][32];
  follow_previous_kernel();
  const int size = row_sums * params.channels;
  const int place = min(static_cast<int>(blockIdx.x) * 32 + lane_id(), size - 1);
  float total = 0;
  for_each_loaded<9>(
      threadIdx.x / 32, params.blocks, warps,
      [&](int part) { return params.parts[part * size + place]; },
      [&](float term) { total += term; });
  of_warps[threadIdx.x / 32][lane_id()] = total;
  __syncthreads();
  if (threadIdx.x >= 32 || place % 32 != lane_id()) return;
  VICINO_UNROLL
  for (int warp = 1; warp < warps; ++warp) total += of_warps[warp][lane_id()];
  params.totals[place] = total;
}

}  // namespace vicino::kernels
