// cluster. Each point joins its neighbours in the hashed grid as it finds them.
#pragma once

#include "cluster/forest.hpp"
#include "index/grid_sum.cuh"
#include "ptx/launch.cuh"

namespace vicino::kernels {

// This thread's place among the sorted points, which are the valid ones, or -1.
VICINO_DEVICE int sorted_place(const ClusterParams& params, int lanes) {
  follow_previous_kernel(params);
  const int place = blockIdx.x * (cluster_threads / lanes) + threadIdx.x / lanes;
  return place < params.grid.starts[params.grid.shape.buckets()] ? place : -1;
}

// Of two neighbours, the later one in the grid makes the link.
template <Type scalar>
VICINO_DEVICE void link_points(const ClusterParams& params) {
  using Scalar = Stored<scalar>;
  constexpr int in_flight = 4;
  const int place = sorted_place(params, linking_lanes);
  if (place < 0) return;
  const auto* sorted = static_cast<const Record<Scalar>*>(params.sorted);
  const Record<Scalar> own = sorted[place];
  const Cloud cloud = params.batch.cloud_at(own.row);
  Stretch runs[max_runs];
  int run_count = 0;
  params.grid.for_each_run(cloud.id, own.point, [&](int begin, int end) {
    if (begin < min(end, place)) runs[run_count++] = {begin, min(end, place)};
  });
  int root = own.row;
  for (int run = 0; run < run_count; ++run) {
    const Stretch stretch = runs[run];
    for (int first = stretch.begin + threadIdx.x % linking_lanes; first < stretch.end;
         first += in_flight * linking_lanes) {
      u32 unlinked = 0;
      VICINO_UNROLL
      for (int i = 0; i < in_flight; ++i) {
        const Record<Scalar> other = sorted[min(first + i * linking_lanes, stretch.end - 1)];
        const bool is_near = squared_distance(own.point, other.point) <= Scalar(params.limit);
        unlinked |=
            u32{is_near & cloud.holds(other.row) & (params.forest.parent(other.row) != root)} << i;
      }
      for (; unlinked != 0; unlinked &= unlinked - 1) {
        const int other = min(first + lowest_bit(unlinked) * linking_lanes, stretch.end - 1);
        root = params.link(own.row, root, sorted[other].row);
      }
    }
  }
}

template <Type scalar>
VICINO_DEVICE void count_points(const ClusterParams& params) {
  const int place = sorted_place(params, 1);
  const auto* sorted = static_cast<const Record<Stored<scalar>>*>(params.sorted);
  const int root = place < 0 ? -1 : params.forest.root(sorted[place].row);
  const u32 peers = lanes_with(root);
  if (root >= 0 && (peers & lanes_below()) == 0) atomicAdd(params.sizes + root, count_bits(peers));
}

template <Type>
VICINO_DEVICE void number_roots(const ClusterParams& params) {
  __shared__ int scratch[2][numbering_threads / 32];
  const int row = blockIdx.x * numbering_threads + threadIdx.x;
  follow_previous_kernel();
  const bool counts = row < params.batch.rows && params.sizes[row] >= params.min_size;
  const BlockSum in_block = block_sum(counts, scratch[0]);
  const int earlier = sum_of_earlier_blocks(in_block.total, params.totals, scratch[1]);
  if (row < params.batch.rows) params.sizes[row] = counts ? earlier + in_block.before : -1;
}

template <Type>
VICINO_DEVICE void number_points(const ClusterParams& params) {
  for_each_index(params.batch.rows, [&](i64 row) {
    params.out[row] = params.sizes[params.forest.root(static_cast<int>(row))];
  });
}

}  // namespace vicino::kernels
