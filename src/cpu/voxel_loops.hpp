// The inner loops of voxel_pool, which vectors/voxels.cpp builds for each instruction set.
#pragma once

#include "sparse/members.hpp"

namespace vicino::cpu {

// Rows are read once, in order, and each is folded into its voxel's accumulators. So the order of
// a sum's terms does not depend on the threads, each of which has a range of voxels to itself.
struct VoxelFold {
  // So many rows are added in the accumulators' type, and such sums in double. The error then does
  // not grow with the voxel.
  static constexpr int short_sum = 128;

  kernels::Type type;
  kernels::Reduction reduction;
  kernels::Strided features;
  kernels::VoxelOfRow voxel_of;
  int channels;
  int most;                                    // rows of a voxel
  void (*refuse)(const kernels::VoxelOfRow&);  // throws, once an index is found out of range

  void* values;
  void* accumulators;  // `values` itself, unless it is too narrow for sums
  int* counts;
  int* winners;  // may be null

  // For sums, a voxel that reaches `short_sum` rows takes the next row of `totals`.
  double* totals;
  int* totals_taken;
  int* total_of_voxel;

  // This task's voxels.
  int first = 0;
  int end = 0;
};

struct VoxelLoops {
  void (*fold)(const VoxelFold&);
};

// The widest build that this processor can run.
const VoxelLoops& voxel_loops();

}  // namespace vicino::cpu
