// Makes the schedules of a map's sides: a counting sort by planes, and then each block sorts its
// own stretch by shape. blockIdx.y is the side.
#pragma once

#include "ptx/address.cuh"
#include "sparse/pairs.cuh"
#include "tile/scan.cuh"

namespace vicino::kernels {

template <MapConfig config>
VICINO_DEVICE void place_shapes(const MapParams& params) {
  constexpr int threads = schedule_threads;
  __shared__ int places[schedule_bins];
  __shared__ int sums[threads / 32];
  const MapParams::Side& side = params.sides[blockIdx.y];
  const int bin = threadIdx.x;
  const int row = blockIdx.x * threads + threadIdx.x;
  if (blockIdx.x * threads >= side.rows.sites.count) return;
  if (bin < schedule_bins) places[bin] = 0;
  __syncthreads();
  follow_previous_kernel();
  const bool exists = row < side.rows.sites.count;
  int size = 0;
  if (bin < schedule_bins) {
    VICINO_UNROLL
    for (int copy = 1; copy <= bin_copies; ++copy) size += side.bins[copy * schedule_bins + bin];
  }
  const u32 shape = exists ? side.shapes[row] : 0;
  const int place = exists ? atomicAdd(places + bin_of(shape), 1) : 0;
  const int start = block_sum(size, sums).before;
  if (bin < schedule_bins && places[bin] > 0)
    places[bin] = start + atomicAdd(side.bins + bin, places[bin]);
  __syncthreads();
  if (exists) side.by_bin[places[bin_of(shape)] + place] = {shape, row};
}

// Returns the key that belongs to this thread. Steps take turns at the two halves of `exchange`.
template <int threads>
VICINO_DEVICE u32 sorted_in_block(u32 key, u32 (&exchange)[2][threads]) {
  int half = 0;
  const auto order = [&](int flip, int upper) {
    u32 other = 0;
    if (flip < 32) {
      other = from_partner(key, flip);
    } else {
      exchange[half ^= 1][threadIdx.x] = key;
      __syncthreads();
      other = exchange[half][threadIdx.x ^ flip];
    }
    key = (threadIdx.x & upper) == 0 ? min(key, other) : max(key, other);
  };
  VICINO_UNROLL
  for (int size = 2; size <= threads; size *= 2) {
    order(size - 1, size / 2);
    VICINO_UNROLL
    for (int step = size / 4; step > 0; step /= 2) order(step, step);
  }
  return key;
}

// Sorts a block's rows by bin, and then by as much of their shapes as fits in a key. Returns the
// thread whose row belongs to this one.
template <int threads>
VICINO_DEVICE int source_by_shape(bool exists, u32 shape, int first_bin, int last_bin) {
  static_assert(threads == 1024);
  __shared__ u32 exchange[2][threads];
  const u64 rank = u64(bin_of(shape) - first_bin) << 32 | ~shape << 5;
  const u32 key = exists ? static_cast<u32>(rank >> (32 - __clz(last_bin - first_bin))) : ~0U;
  return sorted_in_block(key / threads * threads + threadIdx.x, exchange) % threads;
}

// A bin's rows come nearly in their own order, so a warp's entries share cache lines. They are read
// like that, and take their places through shared memory.
template <MapConfig config>
VICINO_DEVICE void write_schedule(const MapParams& params) {
  constexpr int threads = schedule_threads;
  constexpr WindowSize window = config.size();
  constexpr int taps = window.taps();
  constexpr int count = taps < 32 ? taps : 32;
  constexpr int at_once = 9;
  __shared__ int moving[at_once][threads];
  __shared__ u32 of_warps[threads / 32];
  const MapParams::Side& side = params.sides[blockIdx.y];
  const auto schedule = Schedule::after(side.rows.pairs, side.rows.sites.count, taps);
  const int start = blockIdx.x * threads;
  if (start >= schedule.rows) return;
  const int position = start + threadIdx.x;
  const int last = min(start + threads, schedule.rows) - 1;
  const bool exists = position <= last;
  const u32 line_bytes = 4U * schedule.rows;
  follow_previous_kernel();
  const auto [shape, row] = side.by_bin[min(position, last)];
  const u32 first_shape = side.by_bin[start].shape, last_shape = side.by_bin[last].shape;
  if (const u32 of_warp = warp_or(shape); lane_id() == 0) of_warps[threadIdx.x / 32] = of_warp;
  moving[0][threadIdx.x] = (shape & padding_shape) != 0 ? ~row : row;
  // Using both before the table's loads begin lets the sort run while those are under way.
  const bool mixed = __syncthreads_or((shape != first_shape) | (shape != last_shape));

  u32 of_block = 0;
  int source = threadIdx.x;
#pragma unroll 1
  for (int first = 0; first < taps; first += 32) {
    const auto may_have = [&](u32 cells, int i) {
      return first + i < taps && (cells >> constant<window>().cell_of(first + i) & 1) != 0;
    };
    const int* from = &side.rows.pair(first, row);
    int inputs[count];
    VICINO_UNROLL
    for (int i = 0; i < count; ++i) {
      inputs[i] = may_have(exists ? shape : 0, i)
                      ? *static_cast<const int*>(global_row(from, i, line_bytes))
                      : no_row;
    }
    if (first == 0) {
      if (mixed)
        source = source_by_shape<threads>(exists, shape, bin_of(first_shape), bin_of(last_shape));
      of_block = warp_or(of_warps[lane_id()]);
      if (exists) schedule.order()[position] = moving[0][source];
    }

    int* to = schedule.inputs(first) + position;
    u32 mask = 0;
    VICINO_UNROLL
    for (int done = 0; done < count; done += at_once) {
      const int end = done + at_once < count ? done + at_once : count;
      __syncthreads();
      VICINO_UNROLL
      for (int i = done; i < end; ++i) {
        if (may_have(of_block, i)) moving[i - done][threadIdx.x] = inputs[i];
      }
      __syncthreads();
      VICINO_UNROLL
      for (int i = done; i < end; ++i, to += schedule.stride) {
        const bool wanted = exists & may_have(of_block, i);
        const int input = wanted ? moving[i - done][source] : no_row;
        if (wanted) *to = input;
        if (input >= 0) mask |= 1U << i;
      }
    }
    VICINO_UNROLL
    for (int step = 1; step < group_rows; step *= 2) mask |= from_partner(mask, step);
    if (exists && position % group_rows == 0)
      schedule.masks(first / 32)[position / group_rows] = mask;
  }
}

}  // namespace vicino::kernels
