// Reducing rows that share an index, as every back end sees it.
#pragma once

#include "sparse/members.hpp"

namespace vicino::kernels {

struct VoxelPoolConfig {
  ScatterConfig sums;
  Reduction reduction;
  VICINO_FIELDS(VoxelPoolConfig, sums, reduction)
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
