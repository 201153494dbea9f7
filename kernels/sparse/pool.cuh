// voxel_pool. Each element goes to its voxel with one atomic operation.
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

// Calls `visit(row, channel, the result's element, values)` for the features that have a voxel,
// `width` adjacent ones at a time.
template <class Feature, int width, class Visit>
VICINO_DEVICE void for_each_feature(const VoxelPoolParams& params, Visit visit) {
  const int parts = params.channels / width;
  for_each_index(i64{params.voxel_of.rows} * parts, [&](i64 i) {
    const auto row = static_cast<int>(i / parts);
    const auto channel = static_cast<int>(i - i64{row} * parts) * width;
    Widened<Feature> values[width];
    VICINO_UNROLL
    for (int c = 0; c < width; ++c)
      values[c] = widen(params.features.at<Feature>(row, channel + c));
    if (const int voxel = params.voxel_of.checked(row, params.reporter); voxel >= 0)
      visit(row, channel, i64{voxel} * params.channels + channel, values);
  });
}

template <VoxelPoolConfig config>
VICINO_DEVICE void pool_voxels(const VoxelPoolParams& params) {
  using Feature = Stored<config.sums.type>;
  using Value = Widened<Feature>;
  using Reduce = Reducer<config.reduction, Value>;
  for_each_feature<Feature, config.width>(
      params, [&](int row, int channel, i64 element, const auto& values) {
        if (channel == 0 && !params.scatter.measuring)
          atomicAdd(params.counts + params.voxel_of[row], 1);
        if constexpr (Reduce::adds) {
          scatter<config.sums>(params.scatter, element, values);
        } else {
          atomicMax(static_cast<Unsigned<Value>*>(params.scatter.sums) + element,
                    static_cast<Unsigned<Value>>(Reduce::to_shared(values[0])) ^ sign_bit<Value>);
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
  for_each_feature<Feature, 1>(params, [&](int row, int, i64 element, const auto& values) {
    const auto value = values[0];
    if (value != value || value == widen(static_cast<const Feature*>(params.scatter.out)[element]))
      atomicMin(reinterpret_cast<u32*>(params.winners) + element, static_cast<u32>(row));
  });
}

}  // namespace vicino::kernels
