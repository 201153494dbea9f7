// Lists each tap's pairs without gaps, in the order of their rows. blockIdx.y is the tap, and each
// block has a stretch of the rows.
#pragma once

#include "ptx/launch.cuh"
#include "sparse/conv_params.hpp"
#include "tile/in_flight.cuh"
#include "tile/scan.cuh"

namespace vicino::kernels {

// Calls `visit(row, input)` with all lanes together, through this warp's part of the stretch.
template <int threads, class Visit>
VICINO_DEVICE void for_each_pair(const Pairs& pairs, Visit visit) {
  constexpr int in_flight = 4;
  const int share =
      round_up<int>(ceil_div<int>(pairs.rows, gridDim.x * (threads / 32)), 32 * in_flight);
  const int begin = (blockIdx.x * (threads / 32) + warp_id()) * share;
  for (int first = begin; first < min(begin + share, pairs.rows); first += 32 * in_flight) {
    int inputs[in_flight];
    VICINO_UNROLL
    for (int i = 0; i < in_flight; ++i)
      inputs[i] = pairs.input_of(blockIdx.y, first + 32 * i + lane_id());
    VICINO_UNROLL
    for (int i = 0; i < in_flight; ++i) visit(first + 32 * i + lane_id(), inputs[i]);
  }
}

template <int threads>
VICINO_DEVICE void count_pairs(const WeightGradientParams& params) {
  const BesidePreviousKernel beside(params.beside);
  int count = 0;
  for_each_pair<threads>(params.pairs, [&](int, int input) { count += input >= 0; });
  count = warp_sum(count);
  const int warp = (blockIdx.y * gridDim.x + blockIdx.x) * (threads / 32) + threadIdx.x / 32;
  if (lane_id() == 0) params.lists.counts[warp] = count;
}

template <int threads>
VICINO_DEVICE void list_pairs(const WeightGradientParams& params) {
  follow_previous_kernel();
  const PairLists& lists = params.lists;
  const int warps = gridDim.x * (threads / 32);
  const int warp = blockIdx.x * (threads / 32) + warp_id();
  int place = 0;
  for_each_loaded<8>(
      lane_id(), warp, 32, [&](int i) { return lists.counts[blockIdx.y * warps + i]; },
      [&](int count) { place += count; });
  place = warp_sum(place);
  const i64 start = i64{blockIdx.y} * params.pairs.rows;
  for_each_pair<threads>(params.pairs, [&](int row, int input) {
    const u32 lanes = ballot(input >= 0);
    const i64 at = start + place + __popc(lanes & lanes_below());
    if (input >= 0) {
      lists.outputs[at] = row;
      lists.inputs[at] = input;
    }
    place += __popc(lanes);
  });
  if (warp == warps - 1 && lane_id() == 0) lists.sizes[blockIdx.y] = place;
}

}  // namespace vicino::kernels
