// Exact farthest-point sampling, many samples at a time.
//
// Rank the points by falling distance, then by rising index. A point p is safe if no point q ahead
// of it is nearer to p than q's own distance. No earlier sample can then change p's distance, and
// taking p now changes no point ahead of it. In a round, each block of a team lists its farthest
// points and tests them against everyone's, and all the safe ones are taken, out of turn. At the
// end, sorting the samples by rank restores the serial order. The first rounds would yield only a
// sample or two, so the first samples are taken one at a time.
#pragma once

#include "ptx/launch.cuh"
#include "ptx/shared.cuh"
#include "sample/field.cuh"
#include "sample/rank.cuh"
#include "sample/select.cuh"
#include "sample/team.cuh"

namespace vicino::kernels {

// All of the block's threads make every call.
template <RoundsConfig config>
class Rounds {
  using T = Stored<config.type>;
  using Scalar = Widened<T>;
  using Rank = Neighbour<Scalar>;
  static constexpr int threads = config.threads;
  static constexpr int warps = threads / 32;
  static constexpr int slots_each = ceil_div(config.slots(), threads);
  static constexpr int most_team_words = most_blocks + config.slots() / 32;

  // A slot of the team's lists, which one thread looks after.
  struct Slot {
    int block;  // its rank; -1 if there is none
    int number;
    Rank rank;
    Reach<Scalar> reach;
    bool counts;  // in this round
  };
  using Slots = Slot[slots_each];

  struct Shared {
    Shortlist<Scalar> own;
    Reach<Scalar> reaches[config.slots()];  // the team's contenders', and then the new samples'
    Rank ranks[config.slots()];
    bool safe[most_listed];
    u32 verdicts[most_team_words];
    int own_places[most_listed];  // in the field
    Histogram<threads> histogram;
    Bits<Scalar> peaks[most_listed + 1];  // negative between rounds
    Rank of_warps[warps];
    Rank of_team[warps];
    union {
      u16 near[warps][64];
      int counts[threads];  // before the rounds and after them
    };
    int listed, gathered, taken;
    alignas(16) char spare[config.spare_bytes()];
  };
  static_assert(sizeof(Shared) <= config.shared_bytes);

 public:
  VICINO_DEVICE Rounds(const RoundsParams& params, const Cloud& cloud, const Team& team)
      : params_(params), cloud_(cloud), team_(team), shared_(shared_at<Shared>(dynamic_shared())) {
    // Testing costs a block the product of its own list and the team's.
    each_ =
        min(config.slots() / team.size, static_cast<int>(params.listed_alone * rsqrtf(team.size)));
    each_ = min(each_, most_listed);
  }

  VICINO_DEVICE void run() {
    const SampleParams& sample = params_.sample;
    int* out = sample.indices + i64{cloud_.id} * sample.count;
    __syncthreads();
    shared_.histogram.bins[threadIdx.x] = 0;
    if (threadIdx.x == 0) shared_.listed = 0;
    if (threadIdx.x <= most_listed) shared_.peaks[threadIdx.x] = -1;
    int last = first_sample();
    int found = 0;
    if (last != no_index) {
      const int share = lay_out_field();
      const int most = clamp(params_.swept / (share + 1), 1, min(params_.in_turn, sample.count));
      found = take_in_turn(last, most, out);
      take_all(last, sample.count - found);
      team_.sync();
      write_by_rank(team_, taken_, total_, shared_.counts, out + found, sample.count - found);
      found += total_;
    }
    const int thread = team_.rank() * threads + threadIdx.x;
    for (int i = found + thread; i < sample.count; i += team_.size * threads) out[i] = -1;
  }

 private:
  VICINO_DEVICE Point<Scalar> point(int index) const {
    return params_.sample.points.point<Scalar, T>(cloud_, cloud_.first_row + index);
  }

  // The first valid point from the start on, going round the cloud's end.
  VICINO_DEVICE int first_sample() const {
    const int start = params_.sample.start_in(cloud_);
    const auto index_at = [&](int step) {
      return start + step - (start + step < cloud_.size ? 0 : cloud_.size);
    };
    if (point(start).valid()) return start;
    constexpr int in_flight = 8;
    for (int first = 0; first < cloud_.size; first += in_flight * threads) {
      int lowest = no_index;
      VICINO_UNROLL
      for (int i = in_flight - 1; i >= 0; --i) {
        const int step = min(first + i * threads + static_cast<int>(threadIdx.x), cloud_.size - 1);
        lowest = point(index_at(step)).valid() ? step : lowest;
      }
      const int of_warp = warp_min(lowest);
      if (lane_id() == 0) shared_.counts[threadIdx.x / 32] = of_warp;
      if (__syncthreads_or(lowest != no_index))
        return index_at(warp_min(shared_.counts[lane_id() % warps]));
    }
    return no_index;
  }

  // A team's blocks take the leaves in turn, so that each has a part of every region. Their arrays
  // are in shared memory as far as they fit. Returns a block's share of the points.
  VICINO_DEVICE int lay_out_field() {
    const Stretch stretch = params_.curve.stretch(params_.starts, cloud_);
    const int size = stretch.end - stretch.begin;
    const int leaves = (ceil_div(size, 32) + team_.size - 1 - team_.rank()) / team_.size;
    field_.leaves = leaves;
    field_.last_size = min(32, size - 32 * ((leaves - 1) * team_.size + team_.rank()));
    field_.first_row = cloud_.first_row;
    field_.floor = static_cast<Scalar>(params_.sample.floor);

    int used = 0;
    const auto place = [&]<class Item>(ByLeaf<Item>& array, int width, void* global, int offset) {
      const i64 bytes = i64{leaves} * width * sizeof(Item);
      const bool fits = used + bytes <= config.spare_bytes();
      array = fits ? ByLeaf<Item>{reinterpret_cast<Item*>(shared_.spare + used), width}
                   : ByLeaf<Item>{static_cast<Item*>(global) + offset + width * team_.rank(),
                                  width * team_.size};
      used += fits ? bytes : 0;
      return fits;
    };
    place(field_.summaries, 1, params_.leaves, stretch.begin / 32 + cloud_.id);
    place(field_.distances, 32, params_.distances, stretch.begin);
    const bool copies = place(field_.records, 32, params_.records, stretch.begin);
    taken_ = static_cast<Rank*>(params_.taken) + cloud_.first_row;

    field_.fill(cloud_, static_cast<Scalar>(params_.sample.ceiling), copies,
                [&](int leaf, int lane) {
                  const int place = stretch.begin + 32 * (leaf * team_.size + team_.rank()) + lane;
                  return static_cast<const Record<Scalar>*>(params_.records)[place];
                });
    return size / team_.size;
  }

  // Writes the sample `last` and those after it, up to `most`, and returns their number. It leaves
  // the latest in `last`, which the field has yet to approach.
  VICINO_DEVICE int take_in_turn(int& last, int most, int* out) {
    __syncthreads();
    for (int taken = 1;; ++taken) {
      if (team_.rank() == 0 && threadIdx.x == 0) out[taken - 1] = last;
      if (taken == most) return taken;
      const Rank own = farthest_of_block(field_.sweep(point(last), last), shared_.of_warps);
      const Rank next = farthest_of_block(team_.exchange(own), shared_.of_team);
      if (next.distance <= field_.floor) return taken;
      last = next.index;
    }
  }

  VICINO_DEVICE Shortlist<Scalar>& shortlist_of(int rank) const {
    return static_cast<Shortlist<Scalar>*>(params_.shortlists)[team_.first_block + rank];
  }

  VICINO_DEVICE void take_all(int last, int wanted) {
    if (threadIdx.x == 0) shared_.reaches[0] = {point(last)};
    __syncthreads();
    field_.approach(shared_.reaches, 1, cloud_.first_row + last, shared_.near[threadIdx.x / 32]);
    Slots slots;
    VICINO_UNROLL
    for (int i = 0; i < slots_each; ++i) {
      const int slot = i * threads + threadIdx.x;
      slots[i].block = slot < each_ * team_.size ? slot / each_ : -1;
      slots[i].number = slot % each_;
    }
    while (wanted > 0) {
      list_own();
      team_.sync();
      const Rank bound = gather(slots);
      const int contenders = shared_.gathered;
      if (contenders == 0 || has_enough(contenders, wanted)) break;
      test_own(contenders, bound);
      exchange_verdicts();
      const int samples = take_safe(slots);
      field_.approach(shared_.reaches, samples, -1, shared_.near[threadIdx.x / 32]);
    }
  }

  VICINO_DEVICE void list_own() {
    field_.note_peaks(shared_.peaks, each_ + 1);
    __syncthreads();
    if (threadIdx.x == 0) shared_.gathered = shared_.taken = 0;
    const Selection<Scalar> chosen =
        select_farthest(field_, shared_.peaks, each_, shared_.histogram);
    Shortlist<Scalar>& list = shortlist_of(team_.rank());
    field_.for_each_contender(chosen.bound.distance, [&](int leaf, Scalar distance) {
      const Rank rank{distance, field_.index(leaf)};
      if (!rank.farther_than(chosen.bound)) return;
      const int slot = atomicAdd(&shared_.listed, 1);
      list.ranks[slot] = shared_.own.ranks[slot] = rank;
      list.reaches[slot] = shared_.own.reaches[slot] = field_.reach(leaf, distance);
      shared_.own_places[slot] = 32 * leaf + lane_id();
    });
    if (threadIdx.x >= chosen.count && threadIdx.x < each_)
      list.ranks[threadIdx.x] = Rank::within_all();
    if (threadIdx.x == 0) list.bound = chosen.bound;
  }

  // Brings into shared memory the contenders that no unlisted point is ahead of. Returns the best
  // rank that such a point can have.
  VICINO_DEVICE Rank gather(Slots& slots) const {
    VICINO_UNROLL
    for (int i = 0; i < slots_each; ++i) {
      Slot& slot = slots[i];
      slot.rank = Rank::within_all();
      if (slot.block >= 0) slot.rank = shortlist_of(slot.block).ranks[slot.number];
    }
    const Rank bound = farthest_in(team_.size, [&](int rank) { return shortlist_of(rank).bound; });
    VICINO_UNROLL
    for (int i = 0; i < slots_each; ++i) {
      Slot& slot = slots[i];
      slot.counts = slot.rank.farther_than(bound);
      if (slot.counts) slot.reach = shortlist_of(slot.block).reaches[slot.number];
    }
    append(&shared_.gathered, slots, [&](int place, const Slot& slot) {
      shared_.reaches[place] = slot.reach;
      shared_.ranks[place] = slot.rank;
    });
    __syncthreads();
    return bound;
  }

  // Whether `wanted` samples rank ahead of every point that is left.
  VICINO_DEVICE bool has_enough(int contenders, int wanted) const {
    if (total_ < wanted) return false;
    const Rank best = farthest_in(contenders, [&](int i) { return shared_.ranks[i]; });
    int ahead = 0;
#pragma unroll 4
    for (int i = threadIdx.x; i < total_; i += threads) ahead += taken_[i].farther_than(best);
    return block_sum(ahead, shared_.histogram.sums).total >= wanted;
  }

  VICINO_DEVICE void test_own(int contenders, const Rank& bound) const {
    constexpr int in_flight = 4;
    for (int slot = threadIdx.x / 32; slot < shared_.listed; slot += warps) {
      const Rank rank = shared_.own.ranks[slot];
      const Reach<Scalar> mine = shared_.own.reaches[slot];
      bool safe = rank.farther_than(bound);
      for (int first = 0; safe && first < contenders; first += 32 * in_flight) {
        bool blocked = false;
        VICINO_UNROLL
        for (int i = 0; i < in_flight; ++i) {
          const int other = min(first + 32 * i + lane_id(), contenders - 1);
          const Reach<Scalar> reach = shared_.reaches[other];
          blocked |= (squared_distance(mine.centre, reach.centre) < reach.distance) &
                     Rank(shared_.ranks[other]).farther_than(rank);
        }
        safe = ballot(blocked) == 0;
      }
      if (lane_id() > 0) continue;
      shared_.safe[slot] = safe;
      if (safe) field_.mark_taken(shared_.own_places[slot]);
    }
  }

  // Of verdicts, for each block.
  VICINO_DEVICE int words() const { return ceil_div(each_, 32); }

  // It waits for every teammate's, so they have all read this round's lists by then.
  VICINO_DEVICE void exchange_verdicts() {
    __syncthreads();
    Pack<u32, most_listed / 32> verdicts{};
    VICINO_UNROLL
    for (int word = 0; word < most_listed / 32; ++word) {
      const int slot = 32 * word + lane_id();
      if (word < words()) verdicts.at[word] = ballot(slot < shared_.listed && shared_.safe[slot]);
    }
    verdicts = team_.exchange(verdicts, words());
    VICINO_UNROLL
    for (int word = 0; word < most_listed / 32; ++word) {
      if (threadIdx.x < team_.size && word < words())
        shared_.verdicts[threadIdx.x * words() + word] = verdicts.at[word];
    }
    __syncthreads();
  }

  // Puts the new samples in shared memory, and returns their number.
  VICINO_DEVICE int take_safe(Slots& slots) {
    VICINO_UNROLL
    for (int i = 0; i < slots_each; ++i) {
      Slot& slot = slots[i];
      slot.counts =
          slot.counts &&
          (shared_.verdicts[slot.block * words() + slot.number / 32] >> slot.number % 32 & 1) != 0;
    }
    append(&shared_.taken, slots, [&](int place, const Slot& slot) {
      shared_.reaches[place] = slot.reach;
      if (team_.rank() == 0) taken_[total_ + place] = slot.rank;
    });
    if (threadIdx.x == 0) shared_.listed = 0;
    if (threadIdx.x <= each_) shared_.peaks[threadIdx.x] = -1;
    __syncthreads();
    total_ += shared_.taken;
    return shared_.taken;
  }

  // Calls `put(place, slot)` for the slots that count, with places at the end of a list of `size`.
  template <class Put>
  VICINO_DEVICE static void append(int* size, const Slots& slots, Put put) {
    int count = 0;
    VICINO_UNROLL
    for (int i = 0; i < slots_each; ++i) count += slots[i].counts;
    if (count == 0) return;
    int place = atomicAdd(size, count);
    VICINO_UNROLL
    for (int i = 0; i < slots_each; ++i) {
      const Slot& slot = slots[i];
      if (slot.counts) put(place++, slot);
    }
  }

  // It has a barrier, and another must come before `of_warps` is written again.
  VICINO_DEVICE static Rank farthest_of_block(const Rank& mine, Rank (&of_warps)[warps]) {
    const Rank best = farthest_of_warp(mine);
    if (lane_id() == 0) of_warps[threadIdx.x / 32] = best;
    __syncthreads();
    return farthest_of_warp(of_warps[lane_id() % warps]);
  }

  template <class RankAt>
  VICINO_DEVICE Rank farthest_in(int count, RankAt rank_at) const {
    Rank best = Rank::within_all();
    for (int i = threadIdx.x; i < count; i += threads) {
      if (const Rank rank = rank_at(i); rank.farther_than(best)) best = rank;
    }
    return farthest_of_block(best, shared_.of_warps);
  }

  const RoundsParams& params_;
  Cloud cloud_;
  Team team_;
  Shared& shared_;
  Field<config> field_;
  int each_;       // contenders that a block lists at most
  Rank* taken_;    // the samples of the rounds
  int total_ = 0;  // of those
};

// Blocks take their clouds in one order, so a team never waits for a block that waits for it.
template <RoundsConfig config>
VICINO_DEVICE void sample_in_rounds(const RoundsParams& params) {
  follow_previous_kernel();
  const SampleParams& sample = params.sample;
  const Batch& batch = sample.points.batch;
  int served_rows = 0;
  for (int first = 0; first < batch.clouds; first += 32) {
    const Cloud mine = batch.cloud(min(first + lane_id(), batch.clouds - 1));
    const bool large = first + lane_id() < batch.clouds && mine.size > sample.small;
    const Team its = Team::of(params, mine);
    const u32 joined = ballot(its.has_this_block());
    for (u32 left = ballot(large); left != 0; left &= left - 1) {
      const int lane = __ffs(left) - 1;
      Cloud cloud{first + lane, from_lane(mine.first_row, lane), from_lane(mine.size, lane)};
      const Team team{from_lane(its.first_block, lane), from_lane(its.size, lane),
                      params.arrivals + cloud.id * arrival_spacing, params.mail};
      // Offsets that go backwards could make two teams share rows.
      if (cloud.first_row < served_rows) cloud.size = 0;
      served_rows = max(served_rows, cloud.first_row + cloud.size);
      if ((joined >> lane & 1) != 0) Rounds<config>(params, cloud, team).run();
    }
  }
}

}  // namespace vicino::kernels
