// Shares a block's queries among its warps. A light query is one task. A heavy one is cut into
// pieces, whose warps combine their results in a slot of shared memory.
#pragma once

#include "tile/scan.cuh"

namespace vicino::kernels {

struct Task {
  int query;  // in the block
  int begin;  // candidates
  int end;
  int slot;  // -1 if the task is the whole query
};

// Lives in shared memory.
struct BlockTasks {
  struct alignas(8) Query {
    int tasks_end;  // one past its last task
    int candidates;
  };

  Query queries[32];
  u32 split;  // a bit for each heavy query; the i-th of them has slot i
  u32 next;

  // One warp calls this, with a query in each lane where one `exists`. A barrier must follow.
  VICINO_DEVICE void plan(int warps, int slots, bool exists, int candidates, int piece) {
    bool heavy = candidates > piece;
    // If slots are short, split only queries above an even share, of which there are fewer.
    // Shares are taken in 32s, so that their sum cannot overflow.
    if (__popc(ballot(heavy)) > slots) {
      const int load = ceil_div(candidates, 32);
      const int share = warp_sum(load) / slots;
      heavy = heavy && load > share;
    }
    const int tasks = heavy ? ceil_div(candidates, piece) : exists;
    queries[lane_id()] = {warp_running_sum(tasks), candidates};
    const u32 heavy_lanes = ballot(heavy);
    if (lane_id() == 0) {
      split = heavy_lanes;
      next = warps;
    }
  }

  // Returns -1 if the slot is unused.
  VICINO_DEVICE int query_in_slot(int slot) const {
    const bool heavy = (split >> lane_id() & 1) != 0;
    return __ffs(ballot(heavy && __popc(split & lanes_below()) == slot)) - 1;
  }
};

// Hands the block's tasks to its warps in order, so that neighbouring queries run at the same time
// and find each other's feature rows in the cache.
class TaskCursor {
 public:
  VICINO_DEVICE TaskCursor(BlockTasks& tasks, int piece)
      : tasks_(tasks), mine_(tasks.queries[lane_id()]), piece_(piece) {
    move_to(warp_id());
  }

  VICINO_DEVICE bool done() const { return query_ == 32; }

  VICINO_DEVICE Task task() const {
    const int candidates = from_lane(mine_.candidates, query_);
    if (candidates <= piece_) return {query_, 0, candidates, -1};
    const u32 split = from_lane(tasks_.split, 0);
    if ((split >> query_ & 1) == 0) return {query_, 0, candidates, -1};
    const int begin = (from_lane(mine_.tasks_end, query_) - 1 - number_) * piece_;
    return {query_, begin, min(candidates, begin + piece_), __popc(split & ((1U << query_) - 1))};
  }

  VICINO_DEVICE void advance() {
    // The compiler would wrap atomicAdd in code that merges the lanes' additions.
    if (lane_id() == 0) number_ = atomicInc(&tasks_.next, 0x7fffffff);
    move_to(from_lane(number_, 0));
  }

 private:
  VICINO_DEVICE void move_to(int number) {
    number_ = number;
    query_ = __popc(ballot(mine_.tasks_end <= number));
  }

  BlockTasks& tasks_;
  BlockTasks::Query mine_;  // this lane's
  int piece_;
  int number_;
  int query_;
};

}  // namespace vicino::kernels
