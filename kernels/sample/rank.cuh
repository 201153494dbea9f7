// Puts samples that were taken out of turn in their serial order.
#pragma once

#include "index/warp_box.cuh"
#include "sample/cooperative_group.cuh"

namespace vicino::kernels {

// Samples before the returned range outrank all of this block's, and samples after it none.
template <class Scalar, int threads>
VICINO_DEVICE Stretch stretch_among(const Neighbour<Scalar>& mine, const Neighbour<Scalar>* samples,
                                    int total, int (&words)[threads]) {
  constexpr int warps = threads / 32;
  auto* extremes = reinterpret_cast<Bits<Scalar>*>(words + 2 * warps);
  const int warp = threadIdx.x / 32, other = lane_id() % warps;
  const auto level = bit_cast<Bits<Scalar>>(mine.distance);
  const auto warp_high = warp_max(level), warp_low = warp_min(level);
  if (lane_id() < 2) extremes[lane_id() * warps + warp] = lane_id() == 0 ? warp_high : warp_low;
  __syncthreads();
  const auto high = warp_max(extremes[other]), low = warp_min(extremes[warps + other]);
  Stretch found{total, 0};
#pragma unroll 8
  for (int i = threadIdx.x; i < total; i += threads) {
    const auto bits = bit_cast<Bits<Scalar>>(samples[i].distance);
    if (bits <= high) found.begin = min(found.begin, i);
    if (bits >= low) found.end = i + 1;
  }
  found = {warp_min(found.begin), warp_max(found.end)};
  if (lane_id() < 2) words[lane_id() * warps + warp] = lane_id() == 0 ? found.begin : found.end;
  __syncthreads();
  found = {warp_min(words[other]), warp_max(words[warps + other])};
  __syncthreads();
  return found;
}

// How many of the groups of 32 samples from `first` on, `step` apart, are ahead of each lane's.
// Samples are taken nearly in order, so most groups are wholly ahead of all lanes or wholly behind.
template <class Scalar>
VICINO_DEVICE int count_ahead(const Neighbour<Scalar>& mine, const Neighbour<Scalar>* samples,
                              int total, int first, int step) {
  using Rank = Neighbour<Scalar>;
  const Rank best = farthest_of_warp(mine);
  const auto least = bit_cast<Scalar>(warp_min(bit_cast<Bits<Scalar>>(mine.distance)));
  const Rank worst{least, warp_max(mine.distance == least ? mine.index : 0)};
  const auto load = [&](int i) { return i < total ? samples[i] : Rank::within_all(); };
  int ahead = 0;
  for (Rank next = load(first + lane_id()); first < total; first += step) {
    const Rank other = next;
    next = load(first + step + lane_id());
    const u32 before = ballot(other.farther_than(best));
    u32 among = ballot(other.farther_than(worst)) & ~before;
    if (__popc(among) > 6 && first + 32 <= total) {
      VICINO_UNROLL
      for (int i = 0; i < 32; ++i) ahead += Rank(samples[first + i]).farther_than(mine);
      continue;
    }
    ahead += __popc(before);
    for (; among != 0; among &= among - 1)
      ahead += from_lane(other, __ffs(among) - 1).farther_than(mine);
  }
  return ahead;
}

// A rank sort, which writes the indices of the first `wanted` samples: a sample's place is the
// number that outrank it. Spare warps share the counting for 32 samples, through `counts`.
template <class Scalar, int threads>
VICINO_DEVICE void write_by_rank(const CooperativeGroup& group, const Neighbour<Scalar>* samples,
                                 int total, int (&counts)[threads], int* out, int wanted) {
  int sharers = threads / 32;
  while (sharers > 1 && i64{total} * sharers > 3 * group.size * threads) sharers /= 2;
  const int warp = warp_id();
  const int each = threads / sharers;  // samples that a block takes at once
  for (int first = group.rank() * each; first < total; first += group.size * each) {
    const int warp_first = first + warp / sharers * 32;
    const auto mine = samples[min(warp_first + lane_id(), total - 1)];
    const Stretch among = stretch_among(mine, samples, total, counts);
    const int from = among.begin + warp % sharers * 32;
    counts[threadIdx.x] =
        warp_first < total ? count_ahead(mine, samples, among.end, from, 32 * sharers) : 0;
    __syncthreads();
    if (warp % sharers == 0 && warp_first + lane_id() < total) {
      int place = among.begin;
      for (int i = 0; i < sharers; ++i) place += counts[threadIdx.x + 32 * i];
      if (place < wanted) out[place] = mine.index;
    }
    __syncthreads();
  }
}

}  // namespace vicino::kernels
