// The steps of nms before and after nms.cuh: a stable sort, the tree of discs, and the final list.
//
// The sort finds each key's place by counting the keys before it, first within a run and then by
// binary searches in 16 runs at once. That is more work than a radix sort's, but a detector's few
// thousand boxes take one or two short launches.
#pragma once

#include "boxes/nms_params.hpp"
#include "index/grid_sum.cuh"
#include "ptx/launch.cuh"

namespace vicino::kernels {

VICINO_DEVICE void put_sorted(const NmsParams& params, int place, const Keyed& keyed) {
  if (params.pass.to != nullptr) {
    params.pass.to[place] = keyed;
  } else if (params.pass.by_position) {
    Disc disc = params.ranked[keyed.item];
    disc.tag = keyed.item;
    params.placed[place] = disc;
  } else {
    const bool is_dropped = keyed.key == NmsProblem::dropped;
    Disc disc = params.problem.disc_of(keyed.item);
    if (is_dropped) disc.radius = not_a_number<float>();
    params.ranked[place] = disc;
    params.states[place] = is_dropped ? NmsParams::suppressed : NmsParams::undecided;
  }
}

// A block places 32 keys, one for each lane. Its warps share the run that those are in.
template <auto>
VICINO_DEVICE void sort_runs(const NmsParams& params) {
  constexpr int warps = rank_threads / 32;
  __shared__ u64 keys[first_run];
  __shared__ int counts[warps][32];
  const int item = blockIdx.x * 32 + lane_id();
  const int first = item / first_run * first_run;
  const int size = min(first_run, params.problem.count - first);
  follow_previous_kernel(params);
  if (threadIdx.x == 0 && item % list_threads == 0) params.totals[item / list_threads] = 0;
  if (threadIdx.x == 0 && item == 0) *params.needed = 0;
  VICINO_UNROLL
  for (int turn = 0; turn < first_run / rank_threads; ++turn) {
    const int i = turn * rank_threads + threadIdx.x;
    if (i >= size) continue;
    keys[i] = params.pass.by_position ? morton_key(params.ranked[first + i])
                                      : params.problem.key_of(first + i);
  }
  __syncthreads();

  const int own = item - first;
  const u64 key = own < size ? keys[own] : 0;
  int before = 0;
#pragma unroll 8
  for (int i = threadIdx.x / 32; i < size; i += warps) before += keys[i] < key + (i < own);
  counts[threadIdx.x / 32][lane_id()] = before;
  __syncthreads();
  if (threadIdx.x >= 32 || own >= size) return;
  VICINO_UNROLL
  for (int warp = 1; warp < warps; ++warp) before += counts[warp][lane_id()];
  put_sorted(params, first + before, {key, item});
}

// Each key has a lane for each run.
template <auto>
VICINO_DEVICE void merge_runs(const NmsParams& params) {
  const int count = params.problem.count;
  const int run = params.pass.run;
  const int item = (blockIdx.x * rank_threads + threadIdx.x) / merged_runs;
  const int own_run = item / run;
  const int other_run = own_run / merged_runs * merged_runs + threadIdx.x % merged_runs;
  const int start = min(other_run * run, count);
  follow_previous_kernel(params);
  const Keyed keyed = params.pass.from[min(item, count - 1)];
  const u64 bound = keyed.key + (other_run < own_run);
  int low = other_run == own_run ? item : start;
  for (int high = other_run == own_run ? item : min(start + run, count); low < high;) {
    const int middle = (low + high) / 2;
    if (params.pass.from[middle].key < bound) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  int before = low - start;
  VICINO_UNROLL
  for (int step = merged_runs / 2; step > 0; step /= 2) before += from_partner(before, step);
  if (item < count && threadIdx.x % merged_runs == 0) put_sorted(params, start + before, keyed);
}

// Minima and maxima pass over a NaN.
VICINO_DEVICE DiscGroup warp_group_of(const DiscGroup& part) {
  const Rectangle& extent = part.extent;
  return {{warp_min(extent.low_x), warp_min(extent.low_y), warp_max(extent.high_x),
           warp_max(extent.high_y)},
          warp_min(part.best)};
}

// A block for each branch, whose discs it pads.
template <auto>
VICINO_DEVICE void bound_discs(const NmsParams& params) {
  __shared__ DiscGroup leaves[32];
  const int place = blockIdx.x * branch_size + threadIdx.x;
  follow_previous_kernel();
  if (place >= params.problem.count) params.placed[place] = {0, 0, not_a_number<float>(), no_index};
  const Disc disc = params.placed[place];
  const DiscGroup leaf = warp_group_of({Rectangle::of(disc), disc.tag});
  if (lane_id() == 0) params.leaves[place / 32] = leaves[threadIdx.x / 32] = leaf;
  __syncthreads();
  if (threadIdx.x >= 32) return;
  const DiscGroup branch = warp_group_of(leaves[threadIdx.x]);
  if (threadIdx.x == 0) params.branches[blockIdx.x] = branch;
}

template <auto>
VICINO_DEVICE void list_kept(const NmsParams& params) {
  __shared__ int scratch[2][list_threads / 32];
  const int rank = blockIdx.x * list_threads + threadIdx.x;
  follow_previous_kernel(params);
  const bool exists = rank < params.problem.count;
  const bool is_kept = exists && params.states[rank] == NmsParams::kept;
  const int row = exists ? params.ranked[rank].tag : -1;
  const BlockSum in_block = block_sum(is_kept, scratch[0]);
  const int earlier = sum_of_earlier_blocks(in_block.total, params.totals, scratch[1]);
  if (const int place = earlier + in_block.before; is_kept && place < params.capacity)
    params.rows[place] = row;
  if (params.capacity == no_index || blockIdx.x + 1 < gridDim.x) return;
  for (int i = earlier + in_block.total + threadIdx.x; i < params.capacity; i += list_threads)
    params.rows[i] = -1;
}

}  // namespace vicino::kernels
