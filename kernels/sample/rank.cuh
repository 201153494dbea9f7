// Puts samples that were taken out of turn in their serial order.
#pragma once

#include "index/warp_box.cuh"
#include "sample/team.cuh"

namespace vicino::kernels {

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
    counts[threadIdx.x] =
        own < total ? count_ahead(mine, samples, total, warp % parts * 32, 32 * parts) : 0;
    __syncthreads();
    if (warp % parts == 0 && own + lane_id() < total) {
      int place = 0;
      for (int part = 0; part < parts; ++part) place += counts[threadIdx.x + 32 * part];
      if (place < wanted) out[place] = mine.index;
    }
    __syncthreads();
  }
}

}  // namespace vicino::kernels
