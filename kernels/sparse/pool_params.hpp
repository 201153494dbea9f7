// Reducing rows that share an index, as every back end sees it.
#pragma once

#include "balls/collector_params.hpp"
#include "checks/reporter.hpp"
#include "sparse/matrix.hpp"

namespace vicino::kernels {

inline constexpr int voxel_threads = 256;

struct VoxelPoolConfig {
  ScatterConfig sums;
  Reduction reduction;
  VICINO_FIELDS(VoxelPoolConfig, sums, reduction)
};

struct VoxelPoolParams {
  Strided features;
  Strided indices;  // one column
  bool wide_indices;
  int rows;
  int channels;
  int voxels;
  int* counts;
  int* winners;  // may be null
  ScatterParams scatter;
  Reporter reporter{};

  VICINO_INLINE i64 raw_index(int row) const {
    return wide_indices ? indices.at<i64>(row, 0) : indices.at<int>(row, 0);
  }

  // -1 for anything out of range.
  VICINO_INLINE int voxel_of(int row) const {
    const i64 raw = raw_index(row);
    return raw >= 0 && raw < voxels ? static_cast<int>(raw) : -1;
  }
};

}  // namespace vicino::kernels
