// What the passes of norm.hpp share. blockIdx.x is the stretch of rows, and blockIdx.y the slab of
// channels. A thread keeps one chunk of channels, so its terms and its sums stay in registers.
#pragma once

#include "ptx/launch.cuh"
#include "ptx/warp.cuh"
#include "sparse/norm.hpp"

namespace vicino::kernels {

template <NormConfig config>
class NormThread {
  using T = Stored<config.type>;
  static constexpr int width = 16 / sizeof(T);
  using Chunk = Pack<T, width>;

 public:
  using Values = Pack<float, width>;

  // One row's chunks. A tensor that is missing reads as zeros.
  struct Row {
    Chunk x, residual, gradient;
    bool is_site;
  };

  VICINO_DEVICE explicit NormThread(const SparseNormParams& params)
      : params_(params),
        across_(threads_across(params.channels, config.type)),
        first_((blockIdx.y * across_ + threadIdx.x % across_) * width),
        begin_(blockIdx.x * params.stretch),
        end_(begin_ + min(params.stretch, params.rows - begin_)) {}

  // `of_channel(channel)` for this thread's channels, and zeros past the last.
  template <class OfChannel>
  VICINO_DEVICE Values for_channels(OfChannel of_channel) const {
    return each([&](int i) { return first_ + i < params_.channels ? of_channel(first_ + i) : 0; });
  }

  template <class OfElement>
  VICINO_DEVICE static Values each(OfElement of_element) {
    Values values;
    VICINO_UNROLL
    for (int i = 0; i < width; ++i) values.at[i] = of_element(i);
    return values;
  }

  // The x of the stretch's first site. The whole warp must call it.
  VICINO_DEVICE Values pivots() const {
    for (int row = begin_; row < end_; row += 32) {
      const u32 sites = ballot(row + lane_id() < end_ && params_.padding.is_site(row + lane_id()));
      if (sites == 0) continue;
      return for_channels([&](int c) { return widen(params_.x.at<T>(row + __ffs(sites) - 1, c)); });
    }
    return {};
  }

  // Calls `visit(number, row)` for this thread's rows.
  template <bool with_residual, bool with_gradient, class Visit>
  VICINO_DEVICE void for_each_row(Visit visit) const {
    if (first_ >= params_.channels) return;
    const Strided residual = with_residual ? params_.residual : Strided{};
    const Strided gradient = with_gradient ? params_.gradient : Strided{};
    if (is_in_chunks(params_.x) && is_in_chunks(residual) && is_in_chunks(gradient)) {
      walk<true, norm_rows_in_flight>(residual, gradient, visit);
    } else {
      walk<false, 1>(residual, gradient, visit);
    }
  }

  // To a contiguous tensor of so many columns, if there is one.
  VICINO_DEVICE void store(void* tensor, int columns, int row, const Values& values) const {
    if (tensor == nullptr) return;
    T* to = static_cast<T*>(tensor) + i64{row} * columns + first_;
    if (columns % width == 0) {
      Pack<Pack<T, 2>, width / 2> pairs;
      VICINO_UNROLL
      for (int i = 0; i < width; i += 2)
        pairs.at[i / 2] = narrow_pair<T>(values.at[i], values.at[i + 1]);
      *reinterpret_cast<decltype(pairs)*>(to) = pairs;
    } else {
      VICINO_UNROLL
      for (int i = 0; i < width; ++i) {
        if (first_ + i < columns) to[i] = narrow<T>(values.at[i]);
      }
    }
  }

  // Adds up all threads' sums, first in each warp and then across warps. The whole block calls it.
  VICINO_DEVICE void store_sums(float count, const Values& pivot, Values first,
                                Values second) const {
    constexpr int warps = norm_threads / 32;
    __shared__ float firsts[warps][32 * width];
    __shared__ float seconds[warps][32 * width];
    __shared__ float counts[warps];
    __shared__ float pivots[32 * width];
    for (int step = across_; step < 32; step *= 2) {
      count += from_partner(count, step);
      first = each([&](int i) { return first.at[i] + from_partner(first.at[i], step); });
      second = each([&](int i) { return second.at[i] + from_partner(second.at[i], step); });
    }
    const int warp = threadIdx.x / 32;
    if (lane_id() == 0) counts[warp] = count;
    VICINO_UNROLL
    for (int i = 0; i < width && lane_id() < across_; ++i) {
      firsts[warp][lane_id() * width + i] = first.at[i];
      seconds[warp][lane_id() * width + i] = second.at[i];
      if (warp == 0) pivots[lane_id() * width + i] = pivot.at[i];
    }
    __syncthreads();
    const int column = threadIdx.x;
    const int channel = blockIdx.y * across_ * width + column;
    if (column >= across_ * width || channel >= params_.channels) return;
    StretchSums sums{0, pivots[column], 0, 0};
    for (int w = 0; w < warps; ++w) {
      sums.count += counts[w];
      sums.first += firsts[w][column];
      sums.second += seconds[w][column];
    }
    params_.sums_of(channel, blockIdx.x) = sums;
  }

 private:
  VICINO_DEVICE bool is_in_chunks(const Strided& tensor) const {
    return tensor.data == nullptr ||
           (tensor.column_stride == 1 && (tensor.row_stride | params_.channels) % width == 0 &&
            reinterpret_cast<u64>(tensor.data) % sizeof(Chunk) == 0);
  }

  template <bool in_chunks>
  VICINO_DEVICE Chunk load(const Strided& tensor, int row) const {
    Chunk chunk{};
    if (tensor.data == nullptr) return chunk;
    if constexpr (in_chunks) {
      return *reinterpret_cast<const Chunk*>(&tensor.at<T>(row, 0) + first_);
    } else {
      VICINO_UNROLL
      for (int i = 0; i < width; ++i) {
        if (first_ + i < params_.channels) chunk.at[i] = tensor.at<T>(row, first_ + i);
      }
      return chunk;
    }
  }

  template <bool in_chunks, int in_flight, class Visit>
  VICINO_DEVICE void walk(const Strided& residual, const Strided& gradient, Visit& visit) const {
    const int step = norm_threads / across_;
#pragma unroll 1
    for (int top = begin_ + threadIdx.x / across_; top < end_; top += in_flight * step) {
      Row rows[in_flight];
      VICINO_UNROLL
      for (int r = 0; r < in_flight; ++r) {
        const int row = top + r * step;
        if (row >= end_) break;
        rows[r] = {load<in_chunks>(params_.x, row), load<in_chunks>(residual, row),
                   load<in_chunks>(gradient, row), params_.padding.is_site(row)};
      }
      VICINO_UNROLL
      for (int r = 0; r < in_flight; ++r) {
        if (top + r * step < end_) visit(top + r * step, rows[r]);
      }
    }
  }

  const SparseNormParams& params_;
  int across_;  // threads along a row
  int first_;   // channel
  int begin_, end_;
};

// A thread's channels of the norm, once its statistics are known.
template <NormConfig config>
struct NormTerms {
  using Thread = NormThread<config>;
  using Row = typename Thread::Row;

  VICINO_DEVICE NormTerms(const Thread& thread, const SparseNormParams& params)
      : mean(thread.for_channels([&](int c) { return params.mean.get(c, 0); })),
        scale(thread.for_channels([&](int c) { return params.scale(c); })),
        shift(thread.for_channels([&](int c) { return params.shift.get(c, 0); })),
        slope(params.slope) {}

  VICINO_DEVICE float centred(const Row& row, int i) const {
    return widen(row.x.at[i]) - mean.at[i];
  }
  VICINO_DEVICE float before_activation(const Row& row, int i) const {
    return normalized(centred(row, i), scale.at[i], shift.at[i], widen(row.residual.at[i]));
  }
  VICINO_DEVICE float gradient(const Row& row, int i) const {
    return through_activation(config.activation, widen(row.gradient.at[i]),
                              before_activation(row, i), slope);
  }

  typename Thread::Values mean, scale, shift;
  u32 slope;
};

// A warp for each channel. `finish(channel, totals)` runs in its first lane.
template <class Finish>
VICINO_DEVICE void total_stretches(const SparseNormParams& params, Finish finish) {
  follow_previous_kernel();
  const int channel = blockIdx.x * (norm_threads / 32) + warp_id();
  if (channel >= params.channels) return;
  ChannelTotals totals{params.sums_of(channel, 0).pivot};
#pragma unroll 4
  for (int i = lane_id(); i < params.stretch_count(); i += 32)
    totals.add(params.sums_of(channel, i));
  for (int step = 1; step < 32; step *= 2) {
    totals.count += from_partner(totals.count, step);
    totals.first += from_partner(totals.first, step);
    totals.second += from_partner(totals.second, step);
  }
  if (lane_id() == 0) finish(channel, totals);
}

}  // namespace vicino::kernels
