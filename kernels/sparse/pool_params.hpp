// Reducing rows that share an index, as every back end sees it.
#pragma once

#include "sparse/members.hpp"

namespace vicino::kernels {

struct VoxelPoolConfig {
  ScatterConfig sums;
  Reduction reduction;
  int width =
      1;  // adjacent channels that one thread adds, with one atomic operation from Hopper on
  VICINO_FIELDS(VoxelPoolConfig, sums, reduction, width)

  // Adjacent ones that a thread takes. A reproducible sum must not depend on the rows' order.
  VICINO_INLINE constexpr int rows() const { return sums.reproducible ? 1 : 4; }
};

struct VoxelPoolParams {
  Strided features;
  VoxelOfRow voxel_of;
  int channels;
  int* counts = nullptr;
  int* winners = nullptr;  // may be null
  ScatterParams scatter{};
  Reporter reporter{};
};

}  // namespace vicino::kernels
