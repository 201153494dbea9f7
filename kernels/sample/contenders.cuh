// One round of sampling. Each block publishes its contenders, gathers those of the whole
// cooperative group, and tells the group which of its contenders are safe to take.
#pragma once

#include "sample/cooperative_group.cuh"
#include "sample/field.cuh"
#include "sample/shortlist.cuh"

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
    Sphere<Scalar> local_spheres[most_listed];
    Rank local_ranks[most_listed];
    Sphere<Scalar> spheres[config.slots()];  // the group's, and then the new samples'
    Rank ranks[config.slots()];
    u32 blocked[most_listed / 32];  // a bit for each local contender
    u32 verdicts[most_blocks + config.slots() / 32];
    Rank of_warps[warps];
    int gathered, taken;
  };

  // A block lists at most `each` contenders.
  VICINO_DEVICE Contenders(CooperativeGroup& group, void* shortlists, int each, Shared& shared)
      : group_(group),
        shortlists_(static_cast<Shortlist<Scalar>*>(shortlists)),
        shared_(shared),
        each_(each) {
    VICINO_UNROLL
    for (int i = 0; i < slots_each; ++i) {
      const int slot = i * threads + threadIdx.x;
      slots_[i].block = slot < each * group.size ? slot / each : -1;
      slots_[i].number = slot % each;
    }
  }

  // A barrier must come between the last round and this, and another between this and `gather`.
  VICINO_DEVICE void clear() const {
    if (threadIdx.x == 0) shared_.gathered = shared_.taken = 0;
    if (threadIdx.x < most_listed / 32) shared_.blocked[threadIdx.x] = 0;
  }

  // `entry_at(slot)` gives the block's `listed` contenders.
  template <class EntryAt>
  VICINO_DEVICE void show(int listed, const Rank& bound, EntryAt entry_at) {
    stamp_ ^= stamp_bit;
    listed_ = listed;
    const int slot = threadIdx.x;
    if (slot >= each_) return;
    Contender<Scalar> entry{Rank::within_all(), {}};
    if (slot < listed) entry = entry_at(slot);
    shared_.local_ranks[slot] = entry.rank;
    shared_.local_spheres[slot] = entry.sphere;
    if (group_.size == 1) return;
    Shortlist<Scalar>& list = shortlist_of(group_.rank());
    post_contender(list, slot, entry.rank, entry.sphere, stamp_);
    if (slot == 0) post_bound(list, bound, stamp_);
    // Release: a reader that skips a sphere now must not see its older stamp in the next round.
    // Readers have no matching acquire; docs/internals/synchronization.md states that assumption.
    __threadfence();
  }

  // Copies into shared memory the contenders that outrank every unlisted point. `bound` is the best
  // rank of such a point in this block. Returns the best in the whole group.
  VICINO_DEVICE Rank gather(Rank bound) {
    if (group_.size > 1) {
      bound = read_lists();
    } else {
      VICINO_UNROLL
      for (Slot& slot : slots_) slot.counts = false;
      if (threadIdx.x < listed_) {
        slots_[0].counts = true;
        slots_[0].rank = shared_.local_ranks[threadIdx.x];
        slots_[0].sphere = shared_.local_spheres[threadIdx.x];
      }
    }
    append(&shared_.gathered, [&](int place, const Slot& slot) {
      shared_.spheres[place] = slot.sphere;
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

  // Leaves the new samples in `spheres`, and returns their number. One thread calls
  // `take_local(slot)` for each of this block's, and the group's first block writes all ranks to
  // `taken`.
  template <class Take>
  VICINO_DEVICE int take_safe(const Rank& bound, Rank* taken, Take take_local) {
    test_local(bound);
    exchange_verdicts(bound, take_local);
    VICINO_UNROLL
    for (Slot& slot : slots_) {
      slot.counts =
          slot.counts &&
          (shared_.verdicts[slot.block * words() + slot.number / 32] >> slot.number % 32 & 1) != 0;
    }
    append(&shared_.taken, [&](int place, const Slot& slot) {
      shared_.spheres[place] = slot.sphere;
      if (group_.rank() == 0) taken[place] = slot.rank;
    });
    __syncthreads();
    return shared_.taken;
  }

 private:
  // One entry of the group's lists, which one thread looks after.
  struct Slot : Contender<Scalar> {
    int block;  // its rank; -1 if there is none
    int number;
    bool counts;  // in this round
  };

  VICINO_DEVICE Shortlist<Scalar>& shortlist_of(int rank) const {
    return shortlists_[group_.first_block + rank];
  }

  // Waits for the group's lists. Returns the best rank that an unlisted point can have.
  VICINO_DEVICE Rank read_lists() {
    const auto unread = [&](bool exists) {
      return StampedRank<Scalar>::of(Rank::within_all(), 0, exists ? stamp_ ^ stamp_bit : stamp_);
    };
    StampedRank<Scalar> ranks[slots_each], block_bound = unread(threadIdx.x < group_.size);
    VICINO_UNROLL
    for (int i = 0; i < slots_each; ++i) ranks[i] = unread(slots_[i].block >= 0);
    for (bool whole = false; !whole;) {
      block_bound.poll(shortlist_of(threadIdx.x).bound, stamp_);
      VICINO_UNROLL
      for (int i = 0; i < slots_each; ++i)
        ranks[i].poll(shortlist_of(slots_[i].block).ranks[slots_[i].number], stamp_);
      whole = block_bound.has(stamp_);
      VICINO_UNROLL
      for (const auto& rank : ranks) whole &= rank.has(stamp_);
    }
    const Rank bound = farthest_of_block(block_bound.rank(), shared_.of_warps);

    StampedSphere<Scalar> spheres[slots_each];
    VICINO_UNROLL
    for (int i = 0; i < slots_each; ++i) {
      slots_[i].rank = ranks[i].rank();
      slots_[i].counts = slots_[i].rank.farther_than(bound);
      for (u64& word : spheres[i].words.at) word = slots_[i].counts ? stamp_ ^ stamp_bit : stamp_;
    }
    for (bool whole = false; !whole;) {
      VICINO_UNROLL
      for (int i = 0; i < slots_each; ++i)
        spheres[i].poll(shortlist_of(slots_[i].block).spheres[slots_[i].number], stamp_);
      whole = true;
      VICINO_UNROLL
      for (const auto& sphere : spheres) whole &= sphere.has(stamp_);
    }
    VICINO_UNROLL
    for (int i = 0; i < slots_each; ++i) slots_[i].sphere = spheres[i].sphere(ranks[i]);
    return bound;
  }

  // `slot` is in this block's list.
  VICINO_DEVICE bool contends(int slot, const Rank& bound) const {
    return (slot < listed_) & Rank(shared_.local_ranks[slot]).farther_than(bound);
  }

  // lane % sets == warp / holders, for warps / holders sets. Both counts are powers of two.
  VICINO_DEVICE static bool set_takes_lane(int warp, int holders) {
    return ((lane_id() * holders ^ warp) & (warps - holders)) == 0;
  }

  // Each of `holders` warps keeps 64 of the group's contenders in registers. Further sets of as
  // many warps keep the same ones, and the sets split the local contenders between them.
  VICINO_DEVICE void test_local(const Rank& bound) const {
    const int contenders = size();
    const int holders = min(1 << (32 - __clz((contenders - 1) / 64)), warps);
    const int warp = warp_id();
    const bool tests_lane = set_takes_lane(warp, holders);
    for (int first = 64 * (warp & (holders - 1)); first < contenders; first += 64 * holders) {
      Sphere<Scalar> spheres[2];
      Rank ranks[2];
      VICINO_UNROLL
      for (int i = 0; i < 2; ++i) {
        const int other = min(first + 32 * i + lane_id(), contenders - 1);
        spheres[i] = shared_.spheres[other];
        ranks[i] = shared_.ranks[other];
      }
      const auto blocks = [&](int slot) {
        const Point<Scalar> point = Sphere<Scalar>(shared_.local_spheres[slot]).centre;
        const Rank rank = shared_.local_ranks[slot];
        bool any = false;
        VICINO_UNROLL
        for (int i = 0; i < 2; ++i) {
          any |= (squared_distance(point, spheres[i].centre) < spheres[i].distance) &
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

  // The 32-bit words of verdicts that each block sends.
  VICINO_DEVICE int words() const { return ceil_div(each_, 32); }

  // Waits for every block's verdicts, which shows that all have read this round's lists.
  template <class Take>
  VICINO_DEVICE void exchange_verdicts(const Rank& bound, Take take_local) {
    __syncthreads();
    Pack<u32, most_listed / 32> verdicts{};
    VICINO_UNROLL
    for (int word = 0; word < most_listed / 32; ++word) {
      if (word >= words()) break;
      const int slot = 32 * word + lane_id();
      verdicts.at[word] = ballot(contends(slot, bound)) & ~shared_.blocked[word];
      if (threadIdx.x == threads / 2 + slot && (verdicts.at[word] >> lane_id() & 1) != 0)
        take_local(slot);
    }
    verdicts = group_.exchange(verdicts, words());
    VICINO_UNROLL
    for (int word = 0; word < most_listed / 32; ++word) {
      if (threadIdx.x < group_.size && word < words())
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

  CooperativeGroup& group_;
  Shortlist<Scalar>* shortlists_;
  Shared& shared_;
  int each_;
  int listed_ = 0;
  u64 stamp_ = 0;
  Slot slots_[slots_each];
};

}  // namespace vicino::kernels
