// Builds the BVH over the Morton-sorted points, bottom up and two levels a launch.
#pragma once

#include "index/sort_params.hpp"
#include "index/warp_box.cuh"
#include "nearest/tree_params.hpp"
#include "ptx/launch.cuh"

namespace vicino::kernels {

template <class Scalar>
VICINO_DEVICE Node<Scalar> parent_of_lanes(const Node<Scalar>& child) {
  return {warp_box(child.box), warp_min(child.lowest_row)};
}

// A block finds 32 nodes of `level`, and then their parent.
template <CoordinateTypes types>
VICINO_DEVICE void bound_nodes(const TreeParams& params) {
  using Scalar = Stored<types.scalar()>;
  constexpr int each = 32 * 32 / node_threads;
  __shared__ Node<Scalar> found[32];
  follow_previous_kernel();
  const auto& [tree, sorted, level, gate] = params;
  if (gate.is_shut()) return;
  const int last_point = *sorted - 1;
  const auto nodes = [&](int above) {
    return static_cast<Node<Scalar>*>(tree.nodes[level + above]);
  };

  Node<Scalar> children[each];
  VICINO_UNROLL
  for (int i = 0; i < each; ++i) {
    const int child = 32 * 32 * blockIdx.x + i * node_threads + threadIdx.x;
    children[i] = {Box<Scalar>::empty(), no_index};
    if (child > last_point >> node_bits(level - 1)) continue;
    if (level == 0) {
      const auto [point, row] = static_cast<const Record<Scalar>*>(tree.records)[child];
      children[i] = {{point, point}, row};
    } else {
      children[i] = nodes(-1)[child];
    }
  }
  VICINO_UNROLL
  for (int i = 0; i < each; ++i) {
    const Node<Scalar> node = parent_of_lanes(children[i]);
    if (lane_id() == 0) found[(i * node_threads + threadIdx.x) / 32] = node;
  }
  __syncthreads();

  if (warp_id() > 0) return;
  const Node<Scalar> mine = found[lane_id()];
  if (mine.lowest_row != no_index) nodes(0)[32 * blockIdx.x + lane_id()] = mine;
  const Node<Scalar> parent = parent_of_lanes(mine);
  if (lane_id() == 0 && level + 1 < tree.levels) nodes(1)[blockIdx.x] = parent;
}

}  // namespace vicino::kernels
