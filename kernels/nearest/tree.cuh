// Builds the tree: each cloud's frame before the sort, and one level of boxes at a time after it.
#pragma once

#include "index/sort_params.hpp"
#include "index/warp_box.cuh"
#include "nearest/tree_params.hpp"
#include "ptx/launch.cuh"

namespace vicino::kernels {

// The median of the lanes' finite values, or 0 if there is none.
VICINO_DEVICE double warp_median(double value) {
  const u32 voters = ballot(is_finite(value));
  int rank = 0;
  for (int lane = 0; lane < 32; ++lane) {
    const double other = from_lane(value, lane);
    rank += is_finite(other) && (other < value || (other == value && lane < lane_id()));
  }
  const u32 middle = ballot(is_finite(value) && rank == __popc(voters) / 2);
  return voters == 0 ? 0 : from_lane(value, __ffs(middle) - 1);
}

// Narrows [low, high] to what most lanes saw, with a margin.
VICINO_DEVICE void trim(double& low, double& high, double my_low, double my_high) {
  const double usual_low = warp_median(my_low);
  const double usual_high = warp_median(my_high);
  const double margin = (usual_high - usual_low) / 2;
  low = greater(low, usual_low - margin);
  high = lesser(high, usual_high + margin);
}

// One warp a cloud. Each lane bounds 32 points from all over it, and the frame follows the typical
// lane, so that far outliers cannot squeeze the cloud into one cell.
template <CoordinateTypes types>
VICINO_DEVICE void find_frames(const TreeParams& params) {
  follow_previous_kernel();
  const int id = blockIdx.x * tree_warps + warp_id();
  if (id >= params.points.batch.clouds) return;
  const Cloud cloud = params.points.batch.cloud(id);
  Box<double> mine = Box<double>::empty();
#pragma unroll 8
  for (int i = lane_id(); i < 1024; i += 32) {
    const int row = cloud.first_row + static_cast<int>(i64{i} * cloud.size / 1024);
    const auto point = params.points.point<double, Stored<types.points>>(cloud, row);
    if (point.valid()) mine.add(point);
  }
  Box<double> box = warp_box(mine);
  trim(box.low.x, box.high.x, mine.low.x, mine.high.x);
  trim(box.low.y, box.high.y, mine.low.y, mine.high.y);
  trim(box.low.z, box.high.z, mine.low.z, mine.high.z);
  const Tree& tree = params.tree;
  if (lane_id() == 0) tree.frames[id] = CurveFrame::over(box, tree.buckets.bits(cloud));
}

// One warp a node.
template <CoordinateTypes types>
VICINO_DEVICE void bound_nodes(const TreeParams& params) {
  using Scalar = Stored<types.scalar()>;
  follow_previous_kernel();
  const Tree& tree = params.tree;
  const int node = blockIdx.x * tree_warps + warp_id();
  const int last_point = *params.sorted - 1;
  if (node > last_point >> node_bits(params.level)) return;

  const int child = 32 * node + lane_id();
  Box<Scalar> box = Box<Scalar>::empty();
  if (child <= last_point >> node_bits(params.level - 1)) {
    if (params.level == 0) {
      box.add(static_cast<const Record<Scalar>*>(tree.records)[child].point);
    } else {
      box = static_cast<const Box<Scalar>*>(tree.boxes[params.level - 1])[child];
    }
  }
  box = warp_box(box);
  if (lane_id() == 0) static_cast<Box<Scalar>*>(tree.boxes[params.level])[node] = box;
}

}  // namespace vicino::kernels
