// Exact farthest-point sampling (Eldar et al., 1997), many samples at a time, by our own method.
//
// Rank the points by falling distance, then by rising index. A point p is safe if no point q ahead
// of it is nearer to p than q's own distance. No earlier sample can then change p's distance, and
// taking p now changes no point ahead of it. In a round, each block of a cooperative group lists
// its farthest points and tests them against everyone's, and all the safe ones are taken, out of
// turn. At the end, sorting the samples by rank restores the serial order. The first rounds would
// yield only a sample or two, so the first samples are taken one at a time.
#pragma once

#include "ptx/launch.cuh"
#include "ptx/shared.cuh"
#include "sample/contenders.cuh"
#include "sample/cooperative_group.cuh"
#include "sample/in_turn.cuh"
#include "sample/rank.cuh"
#include "sample/select.cuh"

namespace vicino::kernels {

// All of the block's threads make every call.
template <RoundsConfig config>
class Rounds {
  using T = Stored<config.type>;
  using Scalar = Widened<T>;
  using Rank = Neighbour<Scalar>;
  static constexpr int threads = config.threads;
  static constexpr int warps = threads / 32;
  static constexpr int most_in_turn = 32;     // samples that are taken one at a time
  static constexpr int most_swept = 200'000;  // points that a block visits for those, in all

  struct Shared {
    typename Contenders<config>::Shared contenders;
    int listed_places[most_listed];  // in the field
    Histogram<threads> histogram;
    Bits<Scalar> peaks[most_listed + 1];  // negative between rounds
    union {
      u16 near[warps][64];
      typename InTurn<config>::Shared in_turn;
      int counts[threads];  // after the rounds
    };
    u32 listed;
    alignas(16) char spare[config.spare_bytes()];
  };
  static_assert(sizeof(Shared) <= config.shared_bytes);

 public:
  VICINO_DEVICE Rounds(const RoundsParams& params, const Cloud& cloud,
                       const CooperativeGroup& group)
      : params_(params),
        cloud_(cloud),
        group_(group),
        shared_(shared_at<Shared>(dynamic_shared())) {
    // Testing costs a block the product of its list's length and the group's.
    each_ = min(config.slots() / group.size,
                static_cast<int>(params.listed_alone * rsqrtf(group.size)));
    each_ = min(each_, most_listed);
  }

  VICINO_DEVICE void run() {
    const SampleParams& sample = params_.sample;
    int* out = sample.indices + i64{cloud_.id} * sample.count;
    __syncthreads();
    shared_.histogram.bins[threadIdx.x] = 0;
    clear_list();
    const int found = cloud_.size > 0 ? take_samples(out) : 0;
    const int thread = group_.rank() * threads + threadIdx.x;
    for (int i = found + thread; i < sample.count; i += group_.size * threads) out[i] = -1;
  }

 private:
  VICINO_DEVICE Point<Scalar> point(int index) const {
    return params_.sample.points.point<Scalar, T>(cloud_, cloud_.first_row + index);
  }

  // Returns the number of samples, which may be more than was written.
  VICINO_DEVICE int take_samples(int* out) {
    const SampleParams& sample = params_.sample;
    int last = sample.start_in(cloud_);
    const Point<Scalar> start = point(last);
    const int share = lay_out_field();
    __syncthreads();
    InTurn<config> in_turn(field_, group_, shared_.in_turn);
    if (!start.valid()) last = in_turn.first_from(last, cloud_.size);
    if (last == no_index) return 0;
    const int most = clamp(most_swept / (share + 1), 1, min(most_in_turn, sample.count));
    const int first = in_turn.take(last, most, out, [&](int index) { return point(index); });
    take_all(last, sample.count - first);
    write_by_rank(group_, taken_, total_, shared_.counts, out + first, sample.count - first);
    return first + total_;
  }

  // Deals the leaves round-robin to the group's blocks, so that each has some of every region.
  // Arrays go in shared memory as far as they fit. Returns the number of points for each block.
  VICINO_DEVICE int lay_out_field() {
    const Stretch stretch = params_.curve.stretch(params_.starts, cloud_);
    const int size = stretch.end - stretch.begin;
    const int leaves = (ceil_div(size, 32) + group_.size - 1 - group_.rank()) / group_.size;
    field_.leaves = leaves;
    field_.last_size = min(32, size - 32 * ((leaves - 1) * group_.size + group_.rank()));
    field_.first_row = cloud_.first_row;
    field_.floor = static_cast<Scalar>(params_.sample.floor);

    int used = 0;
    const auto place = [&]<class Item>(ByLeaf<Item>& array, int width, void* global, int offset) {
      const i64 bytes = i64{leaves} * width * sizeof(Item);
      const bool fits = used + bytes <= config.spare_bytes();
      array = fits ? ByLeaf<Item>{reinterpret_cast<Item*>(shared_.spare + used), width}
                   : ByLeaf<Item>{static_cast<Item*>(global) + offset + width * group_.rank(),
                                  width * group_.size};
      used += fits ? bytes : 0;
      return fits;
    };
    place(field_.summaries, 1, params_.leaves, stretch.begin / 32 + cloud_.id);
    place(field_.distances, 32, params_.distances, stretch.begin);
    const bool copies = place(field_.records, 32, params_.records, stretch.begin);
    taken_ = static_cast<Rank*>(params_.taken) + cloud_.first_row;

    field_.fill(
        cloud_, static_cast<Scalar>(params_.sample.ceiling), copies, [&](int leaf, int lane) {
          const int place = stretch.begin + 32 * (leaf * group_.size + group_.rank()) + lane;
          return static_cast<const Record<Scalar>*>(params_.records)[place];
        });
    return size / group_.size;
  }

  VICINO_DEVICE void take_all(int last, int wanted) {
    Contenders<config> contenders(group_, params_.shortlists, each_, shared_.contenders);
    Sphere<Scalar>* samples = shared_.contenders.spheres;
    if (threadIdx.x == 0) samples[0] = {point(last)};
    __syncthreads();
    Bits<Scalar>* peak = shared_.peaks + field_.dealt_to(each_ + 1);
    for (int count = 1, unmarked = cloud_.first_row + last; wanted > 0; unmarked = -1) {
      field_.approach(samples, count, unmarked, shared_.near[threadIdx.x / 32]);
      field_.note_peaks(peak);
      __syncthreads();
      contenders.clear();
      const Selection<Scalar> local = list_local();
      contenders.show(local.count, local.bound,
                      [&](int slot) { return field_.contender(shared_.listed_places[slot]); });
      clear_list();
      const Rank bound = contenders.gather(local.bound);
      if (contenders.size() == 0 || total_ >= wanted) {
        group_.sync();  // with the block that writes `taken_`
        if (contenders.size() == 0 || taken_ahead_of(contenders.farthest()) >= wanted) break;
      }
      count = contenders.take_safe(bound, taken_ + total_, [&](int slot) {
        field_.distance_at(shared_.listed_places[slot]) = -1;
      });
      total_ += count;
    }
  }

  VICINO_DEVICE void clear_list() const {
    if (threadIdx.x == 0) shared_.listed = 0;
    if (threadIdx.x <= each_) shared_.peaks[threadIdx.x] = -1;
  }

  // Fills `listed_places`, and ends with a barrier.
  VICINO_DEVICE Selection<Scalar> list_local() const {
    const Selection<Scalar> chosen =
        select_farthest(field_, shared_.peaks, each_, shared_.histogram);
    const Rank& bound = chosen.bound;
    field_.for_each_contender(bound.distance, [&](int place, Scalar distance) {
      // The compiler would wrap atomicAdd in code that merges the lanes' additions.
      if (distance > bound.distance || (bound.index > 0 && field_.index(place) < bound.index))
        shared_.listed_places[atomicInc(&shared_.listed, no_index)] = place;
    });
    __syncthreads();
    return chosen;
  }

  VICINO_DEVICE int taken_ahead_of(const Rank& rank) const {
    int ahead = 0;
#pragma unroll 4
    for (int i = threadIdx.x; i < total_; i += threads) ahead += taken_[i].farther_than(rank);
    return block_sum(ahead, shared_.histogram.sums).total;
  }

  const RoundsParams& params_;
  Cloud cloud_;
  CooperativeGroup group_;
  Shared& shared_;
  Field<config> field_;
  int each_;       // contenders that a block lists at most
  Rank* taken_;    // the samples of the rounds
  int total_ = 0;  // samples in `taken_`
};

// All blocks visit the clouds in the same order, so groups that share a block cannot deadlock.
template <RoundsConfig config>
VICINO_DEVICE void sample_in_rounds(const RoundsParams& params) {
  follow_previous_kernel();
  const SampleParams& sample = params.sample;
  const Batch& batch = sample.points.batch;
  int served_rows = 0;
  for (int first = 0; first < batch.clouds; first += 32) {
    const Cloud mine = batch.cloud(min(first + lane_id(), batch.clouds - 1));
    const bool large = first + lane_id() < batch.clouds && mine.size > sample.small;
    const CooperativeGroup assigned = CooperativeGroup::of(params, mine);
    const u32 joined = ballot(assigned.has_this_block());
    for (u32 left = ballot(large); left != 0; left &= left - 1) {
      const int lane = __ffs(left) - 1;
      Cloud cloud{first + lane, from_lane(mine.first_row, lane), from_lane(mine.size, lane)};
      const CooperativeGroup group{from_lane(assigned.first_block, lane),
                                   from_lane(assigned.size, lane),
                                   params.arrivals + cloud.id * arrival_spacing, params.mail};
      // Offsets that go backwards could make two groups share rows.
      if (cloud.first_row < served_rows) cloud.size = 0;
      served_rows = max(served_rows, cloud.first_row + cloud.size);
      if ((joined >> lane & 1) != 0) Rounds<config>(params, cloud, group).run();
    }
  }
}

}  // namespace vicino::kernels
