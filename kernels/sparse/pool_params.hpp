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
