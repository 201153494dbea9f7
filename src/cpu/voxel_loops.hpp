// The inner loops of voxelize and voxel_pool, which vectors/ builds for each instruction set.
#pragma once

#include "sparse/distinct.hpp"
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
  // A padding row gets Site::padding(), and an invalid point a cell that is out of bounds.
  void (*find_cells)(const kernels::PointCells&, int first, int rows, kernels::Site* sites);
};

// The widest build that this processor can run.
const VoxelLoops& voxel_loops();

}  // namespace vicino::cpu
