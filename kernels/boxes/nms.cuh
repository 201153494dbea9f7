// Greedy non-maximum suppression in one launch, with no table of pairs.
//
// The greedy loop keeps a box exactly if it keeps none of the better boxes that conflict with it.
// So a warp takes one box, finds those, and waits until one of them is kept or all are suppressed.
// Warps start in the order of rank, so the best undecided box is always running and waits for
// nobody: see docs/internals/synchronization.md. The waits follow chains of conflicts, which are
// short: Blelloch, Fineman and Shun (2012) bound them for a random order.
#pragma once

#include "boxes/nms_params.hpp"
#include "ptx/launch.cuh"
#include "ptx/warp.cuh"
#include "ptx/word.hpp"

namespace vicino::kernels {

inline constexpr int discs_in_flight = 4;  // for each lane

// A warp's stack of ranks, in shared memory.
struct RankStack {
  int* ranks;
  int size = 0;

  VICINO_DEVICE void push(bool has_one, int rank) {
    const u32 lanes = ballot(has_one);
    if (has_one) ranks[size + count_bits(lanes & lanes_below())] = rank;
    size += count_bits(lanes);
  }

  // One for each lane, or -1.
  VICINO_DEVICE int pop() {
    __syncwarp();
    const int place = size - 1 - lane_id();
    const int rank = place >= 0 ? ranks[place] : -1;
    size = max(size - 32, 0);
    __syncwarp();
    return rank;
  }
};

// Both searches push the better boxes whose discs meet this one. `advance` returns once there is a
// warp's worth to measure, and says whether there may be more.
struct AllBetterDiscs {
  int next = 0;

  VICINO_DEVICE bool advance(const NmsParams& params, const Disc& disc, int rank, RankStack& near) {
    for (; next < rank && near.size < 32; next += 32 * discs_in_flight) {
      bool meets[discs_in_flight];
      VICINO_UNROLL
      for (int i = 0; i < discs_in_flight; ++i) {
        const int other = next + 32 * i + lane_id();
        meets[i] = disc.meets(params.ranked[min(other, rank)]) & (other < rank);
      }
      VICINO_UNROLL
      for (int i = 0; i < discs_in_flight; ++i) near.push(meets[i], next + 32 * i + lane_id());
    }
    return next < rank;
  }
};

struct TreeOfDiscs {
  int next = 0;           // the first branch that has not been tested
  u32 branches_left = 0;  // among the 32 before that one
  int branch = 0;
  u32 leaves_left = 0;

  VICINO_DEVICE bool advance(const NmsParams& params, const Disc& disc, int rank, RankStack& near) {
    const int branches = ceil_div(params.problem.count, branch_size);
    const auto matters = [&](const DiscGroup& group) {
      return (group.best < rank) & group.extent.meets(Rectangle::of(disc));
    };
    while (near.size < 32) {
      if (leaves_left != 0) {
        const int leaf = 32 * branch + lowest_bit(leaves_left);
        leaves_left &= leaves_left - 1;
        const Disc other = params.placed[32 * leaf + lane_id()];
        near.push((other.tag < rank) & disc.meets(other), other.tag);
      } else if (branches_left != 0) {
        branch = next - 32 + lowest_bit(branches_left);
        branches_left &= branches_left - 1;
        leaves_left = ballot(matters(params.leaves[32 * branch + lane_id()]));
      } else if (next < branches) {
        const int other = next + lane_id();
        branches_left = ballot(other < branches && matters(params.branches[other]));
        next += 32;
      } else {
        return false;
      }
    }
    return true;
  }
};

// Waits until at most `left` of the boxes are undecided. Returns true as soon as one is kept.
VICINO_DEVICE bool meets_kept_box(const NmsParams& params, RankStack& rivals, int left) {
  volatile int* states = params.states;
  while (rivals.size > left) {
    const int ranks[2]{rivals.pop(), rivals.pop()};
    int found[2];
    VICINO_UNROLL
    for (int i = 0; i < 2; ++i)
      found[i] = ranks[i] < 0 ? int{NmsParams::suppressed} : states[ranks[i]];
    if (ballot(found[0] == NmsParams::kept || found[1] == NmsParams::kept) != 0) return true;
    VICINO_UNROLL
    for (int i = 0; i < 2; ++i) rivals.push(found[i] == NmsParams::undecided, ranks[i]);
  }
  return false;
}

template <NmsConfig config>
VICINO_DEVICE void settle_boxes(const NmsParams& params) {
  using Scalar = Widened<Stored<config.boxes>>;
  __shared__ int near_ranks[settle_warps][32 + 32 * discs_in_flight];
  __shared__ int rival_ranks[settle_warps][64];
  const NmsProblem& problem = params.problem;
  const CuboidRows boxes{problem.boxes.rows, config.boxes};
  const int warp = warp_id();
  const int rank = blockIdx.x * settle_warps + warp;
  follow_previous_kernel(params);
  if (rank >= problem.count) return;
  volatile int* states = params.states;
  const Disc disc = params.ranked[rank];
  if (ballot(states[rank] == NmsParams::suppressed) != 0) return;
  const Cuboid<Scalar> box = boxes.at<Scalar>(disc.tag);

  RankStack near{near_ranks[warp]};
  RankStack rivals{rival_ranks[warp]};
  Choose<config.with_tree, TreeOfDiscs, AllBetterDiscs> search;
  bool is_suppressed = false;
  for (bool more = true; more && !is_suppressed;) {
    more = search.advance(params, disc, rank, near);
    const int other = near.pop();
    more |= near.size > 0;
    int state = NmsParams::suppressed;
    if (other >= 0) {
      const int row = params.ranked[other].tag;
      state = states[other];
      const Cuboid<Scalar> better = boxes.at<Scalar>(row);
      if (state == NmsParams::suppressed || !problem.classes.are_alike(row, disc.tag) ||
          !problem.conflict(better, box))
        state = NmsParams::suppressed;
    }
    rivals.push(state == NmsParams::undecided, other);
    is_suppressed =
        ballot(state == NmsParams::kept) != 0 || meets_kept_box(params, rivals, more ? 32 : 0);
  }
  if (lane_id() != 0) return;
  states[rank] = is_suppressed ? NmsParams::suppressed : NmsParams::kept;
  if (!is_suppressed) atomicAdd(params.needed, 1);
}

}  // namespace vicino::kernels
