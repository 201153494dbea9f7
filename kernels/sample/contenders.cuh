// A round's contenders. Each block shows its own to its team, gathers everyone's, and tells the
// team which of its own are safe.
#pragma once

#include "sample/field.cuh"
#include "sample/shortlist.cuh"
#include "sample/team.cuh"

namespace vicino::kernels {

// All of the block's threads make every call. A round is `clear`, `show`, `gather` and `take_safe`.
template <RoundsConfig config>
class Contenders {
  using Scalar = Widened<Stored<config.type>>;
  using Rank = Neighbour<Scalar>;
  static constexpr int threads = config.threads;
  static constexpr int warps = threads / 32;
  static constexpr int slots_each = ceil_div(config.slots(), threads);

 public:
  struct Shared {
    Reach<Scalar> own_reaches[most_listed];
    Rank own_ranks[most_listed];
    Reach<Scalar> reaches[config.slots()];  // the team's, and then the new samples'
    Rank ranks[config.slots()];
    u32 blocked[most_listed / 32];  // a bit for each of its own
    u32 verdicts[most_blocks + config.slots() / 32];
    Rank of_warps[warps];
    int gathered, taken;
  };

  // A block lists at most `each`.
  VICINO_DEVICE Contenders(Team& team, void* shortlists, int each, Shared& shared)
      : team_(team),
        shortlists_(static_cast<Shortlist<Scalar>*>(shortlists)),
        shared_(shared),
        each_(each) {
    VICINO_UNROLL
    for (int i = 0; i < slots_each; ++i) {
      const int slot = i * threads + threadIdx.x;
      slots_[i].block = slot < each * team.size ? slot / each : -1;
      slots_[i].number = slot % each;
    }
  }

  // A barrier must come between the last round and this, and another between this and `gather`.
  VICINO_DEVICE void clear() const {
    if (threadIdx.x == 0) shared_.gathered = shared_.taken = 0;
    if (threadIdx.x < most_listed / 32) shared_.blocked[threadIdx.x] = 0;
  }

  // `own_at(slot)` gives the block's `listed` contenders.
  template <class OwnAt>
  VICINO_DEVICE void show(int listed, const Rank& bound, OwnAt own_at) {
    stamp_ ^= stamp_bit;
    listed_ = listed;
    const int slot = threadIdx.x;
    if (slot >= each_) return;
    Contender<Scalar> own{Rank::within_all(), {}};
    if (slot < listed) own = own_at(slot);
    shared_.own_ranks[slot] = own.rank;
    shared_.own_reaches[slot] = own.reach;
    if (team_.size == 1) return;
    Shortlist<Scalar>& list = shortlist_of(team_.rank());
    post_contender(list, slot, own.rank, own.reach, stamp_);
    if (slot == 0) post_bound(list, bound, stamp_);
    // A teammate that skips a reach now must not meet its older stamp in the next round.
    __threadfence();
  }

  // Brings into shared memory the contenders that no unlisted point is ahead of. Given the best
  // rank that such a point of this block can have, returns the team's.
  VICINO_DEVICE Rank gather(Rank bound) {
    if (team_.size > 1) {
      bound = read_lists();
    } else {
      VICINO_UNROLL
      for (Slot& slot : slots_) slot.counts = false;
      if (threadIdx.x < listed_) {
        slots_[0].counts = true;
        slots_[0].rank = shared_.own_ranks[threadIdx.x];
        slots_[0].reach = shared_.own_reaches[threadIdx.x];
      }
    }
    append(&shared_.gathered, [&](int place, const Slot& slot) {
      shared_.reaches[place] = slot.reach;
      shared_.ranks[place] = slot.rank;
    });
    __syncthreads();
    return bound;
  }

  VICINO_DEVICE int size() const { return shared_.gathered; }

  VICINO_DEVICE Rank farthest() const {
    Rank best = Rank::within_all();
    for (int i = threadIdx.x; i < size(); i += threads) {
      if (const Rank rank = shared_.ranks[i]; rank.farther_than(best)) best = rank;
    }
    return farthest_of_block(best, shared_.of_warps);
  }

  // Leaves the new samples in `reaches`, and returns their number. One thread calls
  // `take_own(slot)` for each of this block's, and the team's first block writes all their ranks to
  // `taken`.
  template <class Take>
  VICINO_DEVICE int take_safe(const Rank& bound, Rank* taken, Take take_own) {
    test_own(bound);
    exchange_verdicts(bound, take_own);
    VICINO_UNROLL
    for (Slot& slot : slots_) {
      slot.counts =
          slot.counts &&
          (shared_.verdicts[slot.block * words() + slot.number / 32] >> slot.number % 32 & 1) != 0;
    }
    append(&shared_.taken, [&](int place, const Slot& slot) {
      shared_.reaches[place] = slot.reach;
      if (team_.rank() == 0) taken[place] = slot.rank;
    });
    __syncthreads();
    return shared_.taken;
  }

 private:
  // A slot of the team's lists, which one thread looks after.
  struct Slot : Contender<Scalar> {
    int block;  // its rank; -1 if there is none
    int number;
    bool counts;  // in this round
  };

  VICINO_DEVICE Shortlist<Scalar>& shortlist_of(int rank) const {
    return shortlists_[team_.first_block + rank];
  }

  // Waits for the team's lists. Returns the best rank that an unlisted point can have.
  VICINO_DEVICE Rank read_lists() {
    const auto unread = [&](bool exists) {
      return StampedRank<Scalar>::of(Rank::within_all(), 0, exists ? stamp_ ^ stamp_bit : stamp_);
    };
    StampedRank<Scalar> ranks[slots_each], its_bound = unread(threadIdx.x < team_.size);
    VICINO_UNROLL
    for (int i = 0; i < slots_each; ++i) ranks[i] = unread(slots_[i].block >= 0);
    for (bool whole = false; !whole;) {
      its_bound.poll(shortlist_of(threadIdx.x).bound, stamp_);
      VICINO_UNROLL
      for (int i = 0; i < slots_each; ++i)
        ranks[i].poll(shortlist_of(slots_[i].block).ranks[slots_[i].number], stamp_);
      whole = its_bound.has(stamp_);
      VICINO_UNROLL
      for (const auto& rank : ranks) whole &= rank.has(stamp_);
    }
    const Rank bound = farthest_of_block(its_bound.rank(), shared_.of_warps);

    StampedReach<Scalar> reaches[slots_each];
    VICINO_UNROLL
    for (int i = 0; i < slots_each; ++i) {
      slots_[i].rank = ranks[i].rank();
      slots_[i].counts = slots_[i].rank.farther_than(bound);
      for (u64& word : reaches[i].words.at) word = slots_[i].counts ? stamp_ ^ stamp_bit : stamp_;
    }
    for (bool whole = false; !whole;) {
      VICINO_UNROLL
      for (int i = 0; i < slots_each; ++i)
        reaches[i].poll(shortlist_of(slots_[i].block).reaches[slots_[i].number], stamp_);
      whole = true;
      VICINO_UNROLL
      for (const auto& reach : reaches) whole &= reach.has(stamp_);
    }
    VICINO_UNROLL
    for (int i = 0; i < slots_each; ++i) slots_[i].reach = reaches[i].reach(ranks[i]);
    return bound;
  }

  // Of the block's own list.
  VICINO_DEVICE bool contends(int slot, const Rank& bound) const {
    return (slot < listed_) & Rank(shared_.own_ranks[slot]).farther_than(bound);
  }

  // A warp holds 64 of the team's contenders at a time. If those are few, several warps hold the
  // same, and share the block's own.
  VICINO_DEVICE void test_own(const Rank& bound) const {
    const int contenders = size();
    const int holders = min(1 << (32 - __clz((contenders - 1) / 64)), warps);
    const int warp = warp_id();
    const bool tests_lane = ((lane_id() * holders ^ warp) & (warps - holders)) == 0;
    for (int first = 64 * (warp & (holders - 1)); first < contenders; first += 64 * holders) {
      Reach<Scalar> reaches[2];
      Rank ranks[2];
      VICINO_UNROLL
      for (int i = 0; i < 2; ++i) {
        const int other = min(first + 32 * i + lane_id(), contenders - 1);
        reaches[i] = shared_.reaches[other];
        ranks[i] = shared_.ranks[other];
      }
      const auto blocks = [&](int slot) {
        const Point<Scalar> point = Reach<Scalar>(shared_.own_reaches[slot]).centre;
        const Rank rank = shared_.own_ranks[slot];
        bool any = false;
        VICINO_UNROLL
        for (int i = 0; i < 2; ++i) {
          any |= (squared_distance(point, reaches[i].centre) < reaches[i].distance) &
                 ranks[i].farther_than(rank);
        }
        return u32{any} << slot % 32;
      };
      for (int word = 0; word < words(); ++word) {
        u32 blocked = 0;
        for (u32 left = ballot(tests_lane & contends(32 * word + lane_id(), bound)); left != 0;) {
          const auto [low, high] = take_ends(left);
          blocked |= blocks(32 * word + low) | blocks(32 * word + high);
        }
        blocked = warp_or(blocked);
        if (lane_id() == 0 && blocked != 0) atomicOr(shared_.blocked + word, blocked);
      }
    }
  }

  // Of verdicts, for each block.
  VICINO_DEVICE int words() const { return ceil_div(each_, 32); }

  // It waits for every teammate's, so they have all read this round's lists by then.
  template <class Take>
  VICINO_DEVICE void exchange_verdicts(const Rank& bound, Take take_own) {
    __syncthreads();
    Pack<u32, most_listed / 32> verdicts{};
    VICINO_UNROLL
    for (int word = 0; word < most_listed / 32; ++word) {
      if (word >= words()) break;
      const int slot = 32 * word + lane_id();
      verdicts.at[word] = ballot(contends(slot, bound)) & ~shared_.blocked[word];
      if (threadIdx.x == threads / 2 + slot && (verdicts.at[word] >> lane_id() & 1) != 0)
        take_own(slot);
    }
    verdicts = team_.exchange(verdicts, words());
    VICINO_UNROLL
    for (int word = 0; word < most_listed / 32; ++word) {
      if (threadIdx.x < team_.size && word < words())
        shared_.verdicts[threadIdx.x * words() + word] = verdicts.at[word];
    }
    __syncthreads();
  }

  // Calls `put(place, slot)` for the slots that count, with places at the end of a list of `size`.
  template <class Put>
  VICINO_DEVICE void append(int* size, Put put) const {
    int count = 0;
    VICINO_UNROLL
    for (int i = 0; i < slots_each; ++i) count += slots_[i].counts;
    if (count == 0) return;
    int place = atomicAdd(size, count);
    VICINO_UNROLL
    for (int i = 0; i < slots_each; ++i) {
      const Slot& slot = slots_[i];
      if (slot.counts) put(place++, slot);
    }
  }

  Team& team_;
  Shortlist<Scalar>* shortlists_;
  Shared& shared_;
  int each_;
  int listed_ = 0;
  u64 stamp_ = 0;
  Slot slots_[slots_each];
};

}  // namespace vicino::kernels
