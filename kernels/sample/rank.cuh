// Puts samples that were taken out of turn in their serial order.
#pragma once

#include "index/warp_box.cuh"
#include "sample/team.cuh"

namespace vicino::kernels {

// The samples before this stretch are ahead of all the block's own, and those after it behind them.
template <class Scalar, int threads>
VICINO_DEVICE Stretch stretch_among(const Neighbour<Scalar>& mine, const Neighbour<Scalar>* samples,
                                    int total, int (&words)[threads]) {
  constexpr int warps = threads / 32;
  auto* extremes = reinterpret_cast<Bits<Scalar>*>(words + 2 * warps);
  const int warp = threadIdx.x / 32, other = lane_id() % warps;
  const auto level = bit_cast<Bits<Scalar>>(mine.distance);
  const auto own_high = warp_max(level), own_low = warp_min(level);
  if (lane_id() < 2) extremes[lane_id() * warps + warp] = lane_id() == 0 ? own_high : own_low;
  __syncthreads();
  const auto high = warp_max(extremes[other]), low = warp_min(extremes[warps + other]);
  Stretch found{total, 0};
#pragma unroll 8
  for (int i = threadIdx.x; i < total; i += threads) {
    const auto its = bit_cast<Bits<Scalar>>(samples[i].distance);
    if (its <= high) found.begin = min(found.begin, i);
    if (its >= low) found.end = i + 1;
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

// Writes the indices of the first `wanted`. A sample's place is the number ahead of it. If the team
// has warps to spare, several count for the same 32, and add up in `counts`.
template <class Scalar, int threads>
VICINO_DEVICE void write_by_rank(const Team& team, const Neighbour<Scalar>* samples, int total,
                                 int (&counts)[threads], int* out, int wanted) {
  int parts = threads / 32;
  while (parts > 1 && i64{total} * parts > 3 * team.size * threads) parts /= 2;
  const int warp = warp_id();
  const int each = threads / parts;  // samples that a block takes at once
  for (int first = team.rank() * each; first < total; first += team.size * each) {
    const int own = first + warp / parts * 32;
    const auto mine = samples[min(own + lane_id(), total - 1)];
    const Stretch among = stretch_among(mine, samples, total, counts);
    const int from = among.begin + warp % parts * 32;
    counts[threadIdx.x] = own < total ? count_ahead(mine, samples, among.end, from, 32 * parts) : 0;
    __syncthreads();
    if (warp % parts == 0 && own + lane_id() < total) {
      int place = among.begin;
      for (int part = 0; part < parts; ++part) place += counts[threadIdx.x + 32 * part];
      if (place < wanted) out[place] = mine.index;
    }
    __syncthreads();
  }
}

}  // namespace vicino::kernels
