// What the passes of norm.hpp share. blockIdx.x is the stretch of rows, and blockIdx.y the slab of
// channels. A thread keeps one chunk of channels, so its terms and its sums stay in registers.
// A thread has only a few rows, so these kernels are bound by their instructions.
#pragma once

#include "ptx/address.cuh"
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
  template <bool whole_chunks>
  struct Row {
    Chunk x, residual, gradient;
    int mark;
    int number;
    bool is_site;
  };

  VICINO_DEVICE explicit NormThread(const SparseNormParams& params)
      : params_(params),
        across_bits_(params.across_bits),
        first_(blockIdx.y * slab_channels + (threadIdx.x & (across() - 1)) * width),
        begin_(blockIdx.x * params.stretch),
        end_(begin_ + min(params.stretch, params.rows - begin_)) {}

  // This thread's part of an array with a value for each channel of the slab.
  VICINO_DEVICE Values of_slab(const float* values) const {
    return *reinterpret_cast<const Values*>(values + first_ % slab_channels);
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
#pragma unroll 1
    for (int top = begin_; top < end_; top += 32) {
      const u32 sites = ballot(top + lane_id() < end_ && params_.padding.is_site(top + lane_id()));
      if (sites == 0) continue;
      const int row = top + __ffs(sites) - 1;
      const Chunk x = params_.in_chunks && first_ < params_.channels ? load<true>(params_.x, row)
                                                                     : load<false>(params_.x, row);
      return each([&](int i) { return widen(x.at[i]); });
    }
    return {};
  }

  // The whole block calls `prepare()` while its first rows are on their way. Each thread then calls
  // `visit(row)` for its own rows.
  template <bool with_residual, bool with_gradient, class Prepare, class Visit>
  VICINO_DEVICE void for_each_row(Prepare prepare, Visit visit) const {
    const Strided residual = with_residual ? params_.residual : Strided{};
    const Strided gradient = with_gradient ? params_.gradient : Strided{};
    const int step = norm_threads >> across_bits_;
    int top = first_ < params_.channels ? begin_ + (threadIdx.x >> across_bits_) : end_;
    constexpr int in_flight = with_gradient ? (with_residual ? 3 : 4) : (with_residual ? 4 : 8);
    Row<true> rows[in_flight];
    if (params_.in_chunks && top < end_) load_rows(rows, residual, gradient, top, step);
    prepare();
    if (params_.in_chunks) {
#pragma unroll 1
      while (top < end_) {
        visit_rows(rows, top, step, visit);
        top += in_flight * step;
        if (top < end_) load_rows(rows, residual, gradient, top, step);
      }
    } else {
#pragma unroll 1
      for (Row<false> row[1]; top < end_; top += step) {
        load_rows(row, residual, gradient, top, step);
        visit_rows(row, top, step, visit);
      }
    }
  }

  // To a contiguous tensor of so many columns, if there is one. Padding gets zeros.
  template <bool whole_chunks>
  VICINO_DEVICE void store(void* tensor, int columns, const Row<whole_chunks>& row,
                           const Values& values) const {
    if (tensor == nullptr) return;
    auto* to = const_cast<void*>(
        global_row(static_cast<T*>(tensor) + first_, row.number, columns * sizeof(T)));
    if (whole_chunks || columns % width == 0) {
      Pack<Pack<T, 2>, width / 2> pairs;
      VICINO_UNROLL
      for (int i = 0; i < width; i += 2)
        pairs.at[i / 2] = narrow_pair<T>(values.at[i], values.at[i + 1]);
      *static_cast<uint4*>(to) = row.is_site ? bit_cast<uint4>(pairs) : uint4{};
    } else {
      VICINO_UNROLL
      for (int i = 0; i < width; ++i) {
        if (first_ + i < columns)
          static_cast<T*>(to)[i] = narrow<T>(row.is_site ? values.at[i] : 0);
      }
    }
  }

  // Adds up all threads' sums, first in each warp and then across warps. The whole block calls it.
  VICINO_DEVICE void store_sums(float count, const Values& pivot, Values first,
                                Values second) const {
    constexpr int warps = norm_threads / 32;
    __shared__ float firsts[warps][slab_channels];
    __shared__ float seconds[warps][slab_channels];
    __shared__ float counts[warps];
    __shared__ float pivots[slab_channels];
    for (int step = across(); step < 32; step *= 2) {
      count += from_partner(count, step);
      first = each([&](int i) { return first.at[i] + from_partner(first.at[i], step); });
      second = each([&](int i) { return second.at[i] + from_partner(second.at[i], step); });
    }
    const int warp = threadIdx.x / 32;
    if (lane_id() == 0) counts[warp] = count;
    VICINO_UNROLL
    for (int i = 0; i < width && lane_id() < across(); ++i) {
      firsts[warp][lane_id() * width + i] = first.at[i];
      seconds[warp][lane_id() * width + i] = second.at[i];
      if (warp == 0) pivots[lane_id() * width + i] = pivot.at[i];
    }
    __syncthreads();
    const int column = threadIdx.x;
    const int channel = blockIdx.y * slab_channels + column;
    if (column >= slab_channels || channel >= params_.channels) return;
    StretchSums sums{0, pivots[column], 0, 0};
    VICINO_UNROLL
    for (int w = 0; w < warps; ++w) {
      sums.count += counts[w];
      sums.first += firsts[w][column];
      sums.second += seconds[w][column];
    }
    params_.sums_of(channel, blockIdx.x) = sums;
  }

 private:
  VICINO_DEVICE int across() const { return 1 << across_bits_; }

  template <bool whole_chunks>
  VICINO_DEVICE Chunk load(const Strided& tensor, int row) const {
    Chunk chunk{};
    if constexpr (whole_chunks) {
      const void* from = global_row(static_cast<const T*>(tensor.data) + first_, row,
                                    static_cast<u32>(tensor.row_stride) * sizeof(T));
      return bit_cast<Chunk>(tensor.data != nullptr ? *static_cast<const uint4*>(from) : uint4{});
    } else {
      VICINO_UNROLL
      for (int i = 0; i < width; ++i) {
        if (tensor.data != nullptr && first_ + i < params_.channels)
          chunk.at[i] = tensor.at<T>(row, first_ + i);
      }
      return chunk;
    }
  }

  // A branch among the loads, or a use of one, would make each wait for the last.
  template <bool whole_chunks, int count>
  VICINO_DEVICE void load_rows(Row<whole_chunks> (&to)[count], const Strided& residual,
                               const Strided& gradient, int top, int step) const {
    const PaddingMarks& padding = params_.padding;
    VICINO_UNROLL
    for (int r = 0; r < count; ++r) {
      const int row = min(top + r * step, end_ - 1);
      to[r] = {load<whole_chunks>(params_.x, row), load<whole_chunks>(residual, row),
               load<whole_chunks>(gradient, row), ~padding.of_padding};
      const void* mark = whole_chunks ? global_row(padding.marks, row, padding.stride * sizeof(int))
                                      : padding.marks + row * padding.stride;
      if (padding.marks != nullptr) to[r].mark = *static_cast<const int*>(mark);
    }
  }

  template <class Rows, class Visit>
  VICINO_DEVICE void visit_rows(Rows& rows, int top, int step, Visit& visit) const {
    VICINO_UNROLL
    for (auto& row : rows) {
      row.number = top;
      row.is_site = row.mark != params_.padding.of_padding;
      if (top < end_) visit(row);
      top += step;
    }
  }

  const SparseNormParams& params_;
  int across_bits_;
  int first_;  // channel
  int begin_, end_;
};

// At the start of a pass, half a warp works out each channel's terms, for the whole block.
struct SlabChannel {
  static constexpr int lanes = norm_threads / slab_channels;

  const SparseNormParams& params;
  int column = threadIdx.x / lanes;
  int channel = min(static_cast<int>(blockIdx.y) * slab_channels + column, params.channels - 1);

  // One thread of the grid writes a channel's results.
  VICINO_DEVICE bool writes() const {
    return blockIdx.x + threadIdx.x % lanes == 0 && channel % slab_channels == column;
  }

  // This lane's share of the channel's stretches.
  using Share = StretchSums[most_stretches / lanes];

  VICINO_DEVICE void load(Share& share) const {
    const StretchSums* sums = &params.sums_of(channel, threadIdx.x % lanes);
    const int left = params.stretch_count - threadIdx.x % lanes;
    VICINO_UNROLL
    for (int i = 0; i < most_stretches / lanes; ++i)
      share[i] = i * lanes < left ? sums[i * lanes] : StretchSums{};
  }

  VICINO_DEVICE static ChannelTotals<float> totals(const Share& share, float origin) {
    ChannelTotals<float> all{origin};
    VICINO_UNROLL
    for (const StretchSums& one : share) all.add(one);
    VICINO_UNROLL
    for (int step = 1; step < lanes; step *= 2) {
      all.count += from_partner(all.count, step);
      all.first += from_partner(all.first, step);
      all.second += from_partner(all.second, step);
    }
    return all;
  }

  // Gives each thread the values of its own channels. The whole block calls it, once in a kernel.
  template <class Thread, int count>
  VICINO_DEVICE void spread(const Thread& thread, const float (&values)[count],
                            typename Thread::Values* const (&to)[count]) const {
    alignas(32) __shared__ float slab[count][slab_channels];
    VICINO_UNROLL
    for (int i = 0; i < count; ++i) {
      if (threadIdx.x % lanes == 0) slab[i][column] = values[i];
    }
    __syncthreads();
    VICINO_UNROLL
    for (int i = 0; i < count; ++i) *to[i] = thread.of_slab(slab[i]);
  }
};

// A thread's channels of the norm.
template <NormConfig config>
struct NormTerms {
  using Thread = NormThread<config>;

  template <class Row>
  VICINO_DEVICE float centred(const Row& row, int i) const {
    return widen(row.x.at[i]) - mean.at[i];
  }
  template <class Row>
  VICINO_DEVICE float before_activation(const Row& row, int i) const {
    return normalized(centred(row, i), scale.at[i], shift.at[i],
                      config.residual ? widen(row.residual.at[i]) : -0.0F);
  }
  template <class Row>
  VICINO_DEVICE float gradient(const Row& row, int i) const {
    return through_activation(config.activation, widen(row.gradient.at[i]),
                              before_activation(row, i), slope);
  }

  u32 slope;
  typename Thread::Values mean{}, scale{}, shift{};
};

}  // namespace vicino::kernels
