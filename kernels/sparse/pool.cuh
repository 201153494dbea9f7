// voxel_pool. Elements go to their voxels by atomic operations. A thread takes a few adjacent rows,
// which in a scan often share a voxel, and then need only one.
#pragma once

#include "balls/reducer.cuh"
#include "gather/scatter.cuh"
#include "sparse/pool_params.hpp"

namespace vicino::kernels {

// Extremes meet as unsigned integers, so that the zeros which sums start from are below them all.
template <class Value>
using Unsigned = Choose<sizeof(Value) == 8, u64, u32>;

template <class Value>
inline constexpr Unsigned<Value> sign_bit = Unsigned<Value>{1} << (8 * sizeof(Value) - 1);

// Calls `visit(row, channel, voxels, values)` for `rows` adjacent rows of `width` adjacent channels
// at a time. A row without a voxel, or past the last, has the voxel -1.
template <class Feature, int rows, int width, class Visit>
VICINO_DEVICE void for_each_patch(const VoxelPoolParams& params, Visit visit) {
  const int parts = params.channels / width;
  const int last = params.voxel_of.rows - 1;
  for_each_index(ceil_div<i64>(params.voxel_of.rows, rows) * parts, [&](i64 i) {
    const auto run = static_cast<int>(i / parts);
    const auto channel = static_cast<int>(i - i64{run} * parts) * width;
    const int first = run * rows;
    Feature values[rows][width];
    VICINO_UNROLL
    for (int n = 0; n < rows * width; ++n)
      values[n / width][n % width] =
          params.features.at<Feature>(first + min(n / width, last - first), channel + n % width);
    int voxels[rows];
    VICINO_UNROLL
    for (int r = 0; r < rows; ++r) voxels[r] = params.voxel_of[first + min(r, last - first)];
    VICINO_UNROLL
    for (int r = 0; r < rows; ++r) {
      if (voxels[r] < 0 && r <= last - first) params.voxel_of.checked(first + r, params.reporter);
      if (r > last - first) voxels[r] = -1;
    }
    visit(first, channel, voxels, values);
  });
}

template <VoxelPoolConfig config>
VICINO_DEVICE void pool_voxels(const VoxelPoolParams& params) {
  using Feature = Stored<config.sums.type>;
  using Value = Widened<Feature>;
  using Reduce = Reducer<config.reduction, Value>;
  constexpr int rows = config.rows();
  const auto send = [&](int voxel, int channel, int count, const Value(&values)[config.width]) {
    const i64 element = i64{voxel} * params.channels + channel;
    if (channel == 0 && params.counts != nullptr && !params.scatter.measuring)
      atomicAdd(params.counts + voxel, count);
    if constexpr (Reduce::adds) {
      scatter<config.sums>(params.scatter, element, values);
    } else {
      atomicMax(static_cast<Unsigned<Value>*>(params.scatter.sums) + element,
                static_cast<Unsigned<Value>>(Reduce::to_shared(values[0])) ^ sign_bit<Value>);
    }
  };
  for_each_patch<Feature, rows, config.width>(
      params, [&](int, int channel, const auto& voxels, const auto& features) {
        Value values[config.width] = {};
        int count = 0;
        VICINO_UNROLL
        for (int r = 0; r < rows; ++r) {
          VICINO_UNROLL
          for (int c = 0; c < config.width; ++c) {
            const Value value = widen(features[r][c]);
            values[c] = count == 0 ? value : Reduce::combine(values[c], value);
          }
          ++count;
          if (r + 1 < rows && voxels[(r + 1) % rows] == voxels[r]) continue;
          if (voxels[r] >= 0) send(voxels[r], channel, count, values);
          count = 0;
        }
      });
}

template <VoxelPoolConfig config>
VICINO_DEVICE void finish_voxels(const VoxelPoolParams& params) {
  using Feature = Stored<config.sums.type>;
  using Value = Widened<Feature>;
  using Reduce = Reducer<config.reduction, Value>;
  for_each_index(params.scatter.elements, [&](i64 i) {
    Value value;
    if constexpr (Reduce::adds) {
      value = total_of<config.sums>(params.scatter, i);
    } else {
      const auto key = static_cast<const Unsigned<Value>*>(params.scatter.sums)[i];
      value = Reduce::from_shared(static_cast<Bits<Value>>(key ^ sign_bit<Value>));
    }
    value = Reduce::finish(value, params.counts[i / params.channels]);
    static_cast<Feature*>(params.scatter.out)[i] =
        value != value ? not_a_number<Feature>() : narrow<Feature>(value);
  });
}

// The lowest row that holds the result or a NaN. Winners start as -1.
template <VoxelPoolConfig config>
VICINO_DEVICE void find_winners(const VoxelPoolParams& params) {
  using Feature = Stored<config.sums.type>;
  for_each_patch<Feature, 1, 1>(params, [&](int row, int channel, const auto& voxels,
                                            const auto& features) {
    if (voxels[0] < 0) return;
    const i64 element = i64{voxels[0]} * params.channels + channel;
    const auto value = widen(features[0][0]);
    if (value != value || value == widen(static_cast<const Feature*>(params.scatter.out)[element]))
      atomicMin(reinterpret_cast<u32*>(params.winners) + element, static_cast<u32>(row));
  });
}

}  // namespace vicino::kernels
