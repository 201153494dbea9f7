// Makes the schedules of a map's sides: a counting sort by planes, and then each block sorts its
// own stretch by shape. blockIdx.y is the side.
#pragma once

#include "ptx/address.cuh"
#include "ptx/launch.cuh"
#include "sparse/pairs.hpp"
#include "sparse/schedule.hpp"
#include "tile/scan.cuh"

namespace vicino::kernels {

inline constexpr u32 padding_shape = 1U << 31;

// The rows with the most planes come first, since they take longest.
VICINO_DEVICE int bin_of(u32 shape) { return schedule_bins - 1 - planes_of(shape); }

template <WindowSize window>
VICINO_DEVICE void count_shapes(const ScheduleParams& params) {
  constexpr int threads = schedule_threads;
  __shared__ int counts[schedule_bins];
  const auto& [schedule, bins, by_row, by_bin] = params.sides[blockIdx.y];
  if (threadIdx.x < schedule_bins) counts[threadIdx.x] = 0;
  __syncthreads();
  follow_previous_kernel();
  const int row = blockIdx.x * threads + threadIdx.x;
  const bool exists = row < schedule.rows;
  u32 shape = 0;
  int place = 0;
  if (exists) {
#pragma unroll 32
    for (int tap = 0; tap < window.taps(); ++tap) {
      const int input = schedule.line(tap)[row];
      if (input >= 0) shape |= 1U << constant<window>().cell_of(tap);
      if (tap == 0 && input == padding_row) shape = padding_shape;
    }
    place = atomicAdd(counts + bin_of(shape), 1);
  }
  __syncthreads();
  if (threadIdx.x < schedule_bins && counts[threadIdx.x] > 0) {
    counts[threadIdx.x] = atomicAdd(bins + threadIdx.x, counts[threadIdx.x]);
  }
  __syncthreads();
  if (exists) by_row[row] = {shape, counts[bin_of(shape)] + place};
}

template <WindowSize window>
VICINO_DEVICE void place_shapes(const ScheduleParams& params) {
  constexpr int threads = schedule_threads;
  __shared__ int starts[threads];
  __shared__ int sums[threads / 32];
  const auto& [schedule, bins, by_row, by_bin] = params.sides[blockIdx.y];
  follow_previous_kernel();
  const int row = blockIdx.x * threads + threadIdx.x;
  const auto [shape, place] = row < schedule.rows ? by_row[row] : ScheduleParams::Ticket{};
  starts[threadIdx.x] = block_sum(threadIdx.x < schedule_bins ? bins[threadIdx.x] : 0, sums).before;
  __syncthreads();
  if (row < schedule.rows) by_bin[starts[bin_of(shape)] + place] = {shape, row};
}

// Returns the key that belongs to this thread. Steps take turns at the two halves of `exchange`.
template <int threads>
VICINO_DEVICE u64 sorted_in_block(u64 key, u64 (&exchange)[2][threads]) {
  int half = 0;
  const auto order = [&](int flip, int upper) {
    u64 other = 0;
    if (flip < 32) {
      other = from_partner(key, flip);
    } else {
      exchange[half ^= 1][threadIdx.x] = key;
      __syncthreads();
      other = exchange[half][threadIdx.x ^ flip];
    }
    if ((other < key) == ((threadIdx.x & upper) == 0)) key = other;
  };
  VICINO_UNROLL
  for (int size = 2; size <= threads; size *= 2) {
    order(size - 1, size / 2);
    VICINO_UNROLL
    for (int step = size / 4; step > 0; step /= 2) order(step, step);
  }
  return key;
}

template <WindowSize window>
VICINO_DEVICE void write_schedule(const ScheduleParams& params) {
  constexpr int threads = schedule_threads;
  __shared__ u64 exchange[2][threads];
  __shared__ ScheduleParams::Ticket tickets[threads];
  const auto& [schedule, bins, by_row, by_bin] = params.sides[blockIdx.y];
  follow_previous_kernel();
  if (blockIdx.x * threads >= schedule.rows) return;
  const int position = blockIdx.x * threads + threadIdx.x;
  const bool exists = position < schedule.rows;
  const u32 own =
      (tickets[threadIdx.x] = exists ? by_bin[position] : ScheduleParams::Ticket{}).shape;
  const u64 rank =
      exists ? u64(bin_of(own)) << 32 | ~(own & ~padding_shape) : u64{schedule_bins} << 32;
  const auto [shape, row] =
      tickets[sorted_in_block(rank * threads + threadIdx.x, exchange) % threads];
  if (exists) schedule.order()[position] = (shape & padding_shape) != 0 ? ~row : row;

  constexpr int taps = window.taps();
  const u32 line_bytes = 4U * schedule.rows;
#pragma unroll 1
  for (int first = 0; first < taps; first += 32) {
    constexpr int count = taps < 32 ? taps : 32;
    const int* from = schedule.line(first) + row;
    int* to = schedule.inputs(first) + position;
    int inputs[count];
    VICINO_UNROLL
    for (int i = 0; i < count; ++i) {
      const bool likely =
          first + i < taps && (shape >> constant<window>().cell_of(first + i) & 1) != 0;
      inputs[i] = likely ? *static_cast<const int*>(global_row(from, i, line_bytes)) : no_row;
    }
    u32 mask = 0;
    VICINO_UNROLL
    for (int i = 0; i < count; ++i) {
      if (exists && first + i < taps) to[i64{i} * schedule.rows] = inputs[i];
      if (inputs[i] >= 0) mask |= 1U << i;
    }
    VICINO_UNROLL
    for (int step = 1; step < group_rows; step *= 2) mask |= from_partner(mask, step);
    if (exists && position % group_rows == 0)
      schedule.masks(first / 32)[position / group_rows] = mask;
  }
}

}  // namespace vicino::kernels
