// A stable sort of sites along a curve. The host need not know how many bits the keys use.
#pragma once

#include "attention/curve.hpp"
#include "ptx/launch.cuh"
#include "ptx/warp.cuh"

namespace vicino::kernels {

VICINO_DEVICE int block_max(int value) {
  __shared__ int of_warps[curve_threads / 32];
  value = warp_max(value);
  if (lane_id() == 0) of_warps[threadIdx.x / 32] = value;
  __syncthreads();
  return warp_max(of_warps[lane_id() % (curve_threads / 32)]);
}

template <int>
VICINO_DEVICE void find_largest_cell(const CurveParams& params) {
  int largest = 0;
  for_each_index(params.sites.count, [&](int row) {
    largest = max(largest, CurveKind::largest_cell(params.sites.raw(row)));
  });
  largest = block_max(largest);
  if (threadIdx.x == 0) params.largest[blockIdx.x] = largest;
}

// By a bitonic network. Rows break ties, and those past the last site sort to the end.
template <int>
VICINO_DEVICE void sort_curve_tiles(const CurveParams& params) {
  __shared__ u64 keys[curve_tile];
  __shared__ int rows[curve_tile];
  const int first = blockIdx.x * curve_tile;
  const int count = min(curve_tile, params.sites.count - first);
  follow_previous_kernel();
  const int largest = block_max(threadIdx.x < params.shares ? params.largest[threadIdx.x] : 0);
  VICINO_UNROLL
  for (int i = threadIdx.x; i < curve_tile; i += curve_threads) {
    const Site site = i < count ? params.sites.raw(first + i) : Site::padding();
    if (!CurveKind::holds(site)) params.reporter.report(BadValue::off_curve, first + i);
    keys[i] = params.curve.key(site, largest);
    rows[i] = first + i;
  }
  __syncthreads();
  for (u32 length = 2; length <= curve_tile; length *= 2) {
    for (u32 gap = length / 2; gap > 0; gap /= 2) {
      const u32 low = (threadIdx.x & ~(gap - 1)) * 2 + (threadIdx.x & (gap - 1)), high = low + gap;
      const u64 low_key = keys[low], high_key = keys[high];
      const int low_row = rows[low], high_row = rows[high];
      if ((low_key > high_key || (low_key == high_key && low_row > high_row)) ==
          ((low & length) == 0)) {
        keys[low] = high_key, rows[low] = high_row;
        keys[high] = low_key, rows[high] = low_row;
      }
      // With gaps up to 32, a warp stays within its own 64 entries.
      (gap > 32 || (gap == 1 && length >= 64)) ? __syncthreads() : __syncwarp();
    }
  }
  for (int i = threadIdx.x; i < count; i += curve_threads) {
    if (params.to.keys != nullptr) params.to.keys[first + i] = keys[i];
    params.to.rows[first + i] = rows[i];
  }
}

// An entry's new place is the sum of its ranks in all the runs that merge, which it finds by
// binary searches side by side. It follows its equals in earlier runs.
template <int>
VICINO_DEVICE void merge_curve_runs(const CurveParams& params) {
  const i64 length = params.run_length;
  for_each_index(params.sites.count, [&](int i) {
    const u32 run = i / static_cast<u32>(length);
    const int first = (run - run % curve_fan_in) * length;
    const u64* keys = params.from.keys + first;
    const u64 key = keys[i - first];
    int ends[curve_fan_in], passed[curve_fan_in];
    VICINO_UNROLL
    for (int other = 0; other < curve_fan_in; ++other) {
      const i64 left = params.sites.count - first;
      passed[other] = static_cast<int>(min(other * length, left));
      ends[other] =
          other == run % curve_fan_in ? 0 : static_cast<int>(min((other + 1) * length, left));
    }
    int place = first + (i - run * length);
    for (int stride = 1 << (31 - __clz(static_cast<int>(length))); stride > 0; stride /= 2) {
      u64 probes[curve_fan_in];  // all in flight together
      VICINO_UNROLL
      for (int other = 0; other < curve_fan_in; ++other)
        probes[other] =
            keys[passed[other] + stride <= ends[other] ? passed[other] + stride - 1 : 0];
      VICINO_UNROLL
      for (int other = 0; other < curve_fan_in; ++other) {
        const bool comes_first =
            (probes[other] < key) | ((probes[other] == key) & (other < run % curve_fan_in));
        const int step = comes_first & (passed[other] + stride <= ends[other]) ? stride : 0;
        passed[other] += step;
        place += step;
      }
    }
    if (params.to.keys != nullptr) params.to.keys[place] = key;
    params.to.rows[place] = params.from.rows[i];
  });
}

}  // namespace vicino::kernels
