// Shares the heaviest balls among blocks. A launch ends with spare blocks, the helpers. A block
// that finds such a ball cuts it into parts, one for each of several helpers. Their results meet in
// global memory, and the last to finish stores them. Blocks start in order, so a helper waits only
// for blocks that are running.
#pragma once

#include "balls/search_params.hpp"
#include "index/curve.hpp"
#include "ptx/signal.cuh"
#include "tile/scan.cuh"

namespace vicino::kernels {

// Each call is one warp's.
template <class Pool>
class Helpers {
  static constexpr int block_bits = 26;  // of the tally; the parts are above them

  struct Totals {
    typename Pool::Partials partials;
    int finished;  // parts
  };

 public:
  static constexpr int totals_bytes = sizeof(Totals);

  VICINO_DEVICE explicit Helpers(const HelperParams& params) : params_(params) {}

  // Every block with queries of its own calls it once. Returns whether this lane's is taken.
  VICINO_DEVICE bool offer(int query, int candidates) const {
    const int parts =
        candidates > 2 * params_.part ? min(ceil_div(candidates, params_.part), most_parts) : 0;
    if (ballot(parts > 0) == 0) {
      if (lane_id() == 0) atomicAdd(params_.tally, 1);
      return false;
    }
    const int running = warp_running_sum(parts);
    u64 tally = 0;
    if (lane_id() == 31) tally = atomicAdd(params_.tally, u64(running) << block_bits | 1);
    const int first =
        from_lane(static_cast<int>(min(tally >> block_bits, u64(params_.count))), 31) + running -
        parts;
    const bool taken = parts > 0 && first + parts <= params_.count;
    for (u32 left = ballot(taken); left != 0; left &= left - 1) {
      Totals& totals = totals_at(from_lane(first, __ffs(left) - 1));
      Pool::open(totals.partials);
      if (lane_id() == 0) totals.finished = 0;
    }
    __syncwarp();
    __threadfence();
    const BallPart part{taken ? query : -1, static_cast<u16>(first), static_cast<u16>(parts)};
    for (int i = first; i < min(first + parts, params_.count); ++i)
      post(params_.parts + i, bit_cast<u64>(part));
    return taken;
  }

  // This helper's. Its query is -1 if there is none.
  VICINO_DEVICE BallPart wait_for_part() const {
    u64 word = 0;
    if (lane_id() == 0 && gets_word()) {
      while (word == 0) word = peek(params_.parts + number());
      __threadfence();
    }
    word = from_lane(word, 0);
    return word == 0 ? BallPart{-1} : bit_cast<BallPart>(word);
  }

  VICINO_DEVICE Stretch share_of(const BallPart& part, int candidates) const {
    const int each = round_up(ceil_div<int>(candidates, part.count), 32);
    const int begin = min((number() - part.first) * each, candidates);
    return {begin, min(begin + each, candidates)};
  }

  VICINO_DEVICE typename Pool::Partials& partials(const BallPart& part) const {
    return totals_at(part.first).partials;
  }

  // After a barrier of the block. Returns whether all the ball's parts are now done.
  VICINO_DEVICE bool finish(const BallPart& part) const {
    int before = 0;
    if (lane_id() == 0) {
      __threadfence();
      before = atomicAdd(&totals_at(part.first).finished, 1);
      __threadfence();
    }
    __syncwarp();
    return from_lane(before, 0) + 1 == part.count;
  }

 private:
  VICINO_DEVICE int number() const { return blockIdx.x - params_.first_block; }

  // A ball has two parts at least.
  VICINO_DEVICE Totals& totals_at(int first_part) const {
    return static_cast<Totals*>(params_.totals)[first_part / 2];
  }

  VICINO_DEVICE bool gets_word() const {
    while (true) {
      const u64 tally = peek(params_.tally);
      if (tally >> block_bits > number()) return true;
      if (tally % (1 << block_bits) == params_.first_block) return false;
    }
  }

  const HelperParams& params_;
};

}  // namespace vicino::kernels
