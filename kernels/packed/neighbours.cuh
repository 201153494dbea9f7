// Neighbours as rows of the whole batch, or as edges. One warp a query.
#pragma once

#include "packed/packed.hpp"
#include "ptx/launch.cuh"
#include "ptx/warp.cuh"

namespace vicino::kernels {

// Calls `visit(slot, row, number)` with all lanes together, where `number` counts the
// query's neighbours before this one. Returns how many it has.
template <class Visit>
VICINO_DEVICE int for_each_neighbour(const NeighbourRows& job, int query, Visit visit) {
  const Cloud cloud = job.cloud_for(query);
  int count = 0;
  for (int slot = lane_id(); slot - lane_id() < job.width; slot += 32) {
    const int row = job.row_at(query, cloud, slot);
    if (row < 0) job.reporter.check_index(job.index(query, slot), cloud.size);
    const u32 lanes = ballot(row >= 0);
    visit(slot, row, count + __popc(lanes & lanes_below()));
    count += __popc(lanes);
  }
  return count;
}

template <int threads>
VICINO_DEVICE int query_of_warp() {
  return blockIdx.x * (threads / 32) + warp_id();
}

template <int threads>
VICINO_DEVICE void write_rows(const NeighbourRows& job) {
  follow_previous_kernel();
  const int query = query_of_warp<threads>();
  if (query >= job.queries.rows) return;
  for_each_neighbour(job, query, [&](int slot, int row, int) {
    if (slot < job.width) static_cast<int*>(job.out)[i64{query} * job.width + slot] = row;
  });
}

template <int threads>
VICINO_DEVICE void count_edges(const NeighbourRows& job) {
  follow_previous_kernel();
  const int query = query_of_warp<threads>();
  if (query >= job.queries.rows) return;
  const int count = for_each_neighbour(job, query, [](int, int, int) {});
  if (lane_id() == 0) job.offsets[query + 1] = min(count, job.most);
}

template <int threads>
VICINO_DEVICE void write_edges(const NeighbourRows& job) {
  follow_previous_kernel();
  const int query = query_of_warp<threads>();
  if (query >= job.queries.rows) return;
  for_each_neighbour(job, query, [&](int, int row, int number) {
    if (row >= 0 && number < job.most) job.write_edge(query, number, row);
  });
}

}  // namespace vicino::kernels
