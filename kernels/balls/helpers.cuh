// Splits the heaviest balls into shards, for spare blocks at the end of the grid: the helpers. The
// shards' results meet in global memory, and the last helper to finish stores them. A helper spins
// until every lower block has reported. That assumes that blocks start in the order of blockIdx,
// which CUDA does not promise: see docs/internals/synchronization.md.
#pragma once

#include "balls/search_params.hpp"
#include "index/curve.hpp"
#include "ptx/signal.cuh"
#include "tile/scan.cuh"

namespace vicino::kernels {

// One whole warp makes each call.
template <class Pool>
class Helpers {
  static constexpr int block_bits = 26;  // the tally counts blocks, and above that, shards

  struct Totals {
    typename Pool::Partials partials;
    int finished;  // shards
  };

 public:
  static constexpr int totals_bytes = sizeof(Totals);

  VICINO_DEVICE explicit Helpers(const HelperParams& params) : params_(params) {}

  // Each block of queries calls this once. Returns whether helpers take this lane's query.
  VICINO_DEVICE bool offer(int query, int candidates) const {
    const int shards = candidates > 2 * params_.shard_size
                           ? min(ceil_div(candidates, params_.shard_size), most_shards)
                           : 0;
    if (ballot(shards > 0) == 0) {
      if (lane_id() == 0) atomicAdd(params_.tally, 1);
      return false;
    }
    const int running = warp_running_sum(shards);
    u64 tally = 0;
    if (lane_id() == 31) tally = atomicAdd(params_.tally, u64(running) << block_bits | 1);
    const int first =
        from_lane(static_cast<int>(min(tally >> block_bits, u64(params_.count))), 31) + running -
        shards;
    const bool taken = shards > 0 && first + shards <= params_.count;
    for (u32 left = ballot(taken); left != 0; left &= left - 1) {
      Totals& totals = totals_at(from_lane(first, __ffs(left) - 1));
      Pool::open(totals.partials);
      if (lane_id() == 0) totals.finished = 0;
    }
    __syncwarp();
    __threadfence();
    const BallShard shard{taken ? query : -1, static_cast<u16>(first), static_cast<u16>(shards)};
    for (int i = first; i < min(first + shards, params_.count); ++i)
      post(params_.shards + i, bit_cast<u64>(shard));
    return taken;
  }

  // Its query is -1 if there is no work. The fence pairs with the one in `offer`.
  VICINO_DEVICE BallShard wait_for_shard() const {
    u64 word = 0;
    if (lane_id() == 0 && will_get_shard()) {
      while (word == 0) word = peek(params_.shards + number());
      __threadfence();
    }
    word = from_lane(word, 0);
    return word == 0 ? BallShard{-1} : bit_cast<BallShard>(word);
  }

  VICINO_DEVICE Stretch range_of(const BallShard& shard, int candidates) const {
    const int each = round_up(ceil_div<int>(candidates, shard.count), 32);
    const int begin = min((number() - shard.first) * each, candidates);
    return {begin, min(begin + each, candidates)};
  }

  VICINO_DEVICE typename Pool::Partials& partials(const BallShard& shard) const {
    return totals_at(shard.first).partials;
  }

  // Call it after a block barrier. Returns whether this was the ball's last shard.
  VICINO_DEVICE bool finish(const BallShard& shard) const {
    int before = 0;
    if (lane_id() == 0) {
      __threadfence();
      before = atomicAdd(&totals_at(shard.first).finished, 1);
      __threadfence();
    }
    __syncwarp();
    return from_lane(before, 0) + 1 == shard.count;
  }

 private:
  VICINO_DEVICE int number() const { return blockIdx.x - params_.first_block; }

  // A split ball has at least two shards, so no two balls get the same totals.
  VICINO_DEVICE Totals& totals_at(int first_shard) const {
    return static_cast<Totals*>(params_.totals)[first_shard / 2];
  }

  VICINO_DEVICE bool will_get_shard() const {
    while (true) {
      const u64 tally = peek(params_.tally);
      if (tally >> block_bits > number()) return true;
      if (tally % (1 << block_bits) == params_.first_block) return false;
    }
  }

  const HelperParams& params_;
};

}  // namespace vicino::kernels
