// Farthest-point sampling of a cloud in one block's registers. The first samples change most of the
// cloud, and are taken one at a time. The rest come in the rounds that rounds.cuh explains.
#pragma once

#include "ptx/shared.cuh"
#include "sample/in_order.cuh"
#include "sample/serial.cuh"

namespace vicino::kernels {

// A round's contenders are the points at or above a threshold. The block counts them for four
// thresholds, and takes the lowest that fits. All of the block's threads make every call.
template <SampleConfig config>
class SmallRounds {
  using Scalar = Widened<Stored<config.type>>;
  using Rank = Neighbour<Scalar>;
  using Level = Bits<Scalar>;  // of a distance, or negative for a point that has none
  static constexpr int threads = config.threads(), warps = config.warps;
  static constexpr int held = config.in_registers;
  static constexpr int room = 64;                 // for contenders
  static constexpr int sharing = threads / room;  // threads that test one
  static constexpr Level octave = Level{1} << (sizeof(Scalar) == 8 ? 52 : 23);

 public:
  struct Shared {
    struct alignas(16) Tally {
      u64 counts;  // 16 bits for each threshold
      Level top;
    } tallies[warps];
    Sphere<Scalar> spheres[room];
    int indices[room];
    alignas(8) bool safe[room];
    Sphere<Scalar> samples[warps][room + 2];  // each warp makes its own list
    Rank taken[config.slots()];
  };

  VICINO_DEVICE SmallRounds(HeldPoints<config>& points, Shared& shared)
      : points_(points), shared_(shared) {}

  // Writes up to `wanted` more indices. Returns how many it took, which may be more.
  VICINO_DEVICE int run(int* out, int wanted) {
    while (true) {
      const Choice choice = choose();
      if (choice.top < lowest() || has_enough(choice.top, wanted)) break;
      if (choice.count == 0) continue;
      int slots[held];
      list(choice, slots);
      test(choice.count);
      take(slots);
    }
    sort_taken();
    for (int i = threadIdx.x; i < min(total_, wanted); i += threads)
      out[i] = shared_.taken[i].index;
    return total_;
  }

 private:
  struct Choice {
    Level top;
    int count;
    int first_slot;  // of this warp
  };

  VICINO_DEVICE Level lowest() const { return points_.floor < 0 ? 0 : 1; }
  VICINO_DEVICE Level threshold(int steps) const { return max(level_ - steps * step_, lowest()); }
  VICINO_DEVICE Level level_of(int i) const { return bit_cast<Level>(points_.distances[i]); }

  // Lowers `level_`. More than `room` points can pass the first threshold only if they all tie for
  // the top. Then those with the lowest indices contend, which are the ones that rank first.
  VICINO_DEVICE Choice choose() {
    int halves[2] = {};
    VICINO_UNROLL
    for (int n = 0; n < 4 * held; ++n)
      halves[n % 4 / 2] += level_of(n / 4) >= threshold(n % 4) ? 1 << n % 2 * 16 : 0;
    const typename Shared::Tally tally{u64(warp_sum(halves[1])) << 32 | warp_sum(halves[0]),
                                       warp_max(bit_cast<Level>(points_.greatest()))};
    if (lane_id() == 0) shared_.tallies[warp_] = tally;
    __syncthreads();
    u64 all = 0, before = 0;
    Level top = -1;
    VICINO_UNROLL
    for (int warp = 0; warp < warps; ++warp) {
      const auto [counts, warp_top] = shared_.tallies[warp];
      before = warp == warp_ ? all : before;
      all += counts;
      top = max(top, warp_top);
    }
    const auto field = [](u64 counts, int i) {
      return static_cast<int>(counts >> 16 * i & 0xffff);
    };
    const int steps = (field(all, 1) <= room) + (field(all, 2) <= room) + (field(all, 3) <= room);
    const int count = min(field(all, steps), room);
    level_ = count == 0 ? top : threshold(steps);
    if (count == 0) {
      __syncthreads();  // the tallies are written again at once
    } else if (steps != 2) {
      step_ = steps == 0 ? step_ / 2 + 1
                         : (steps == 1 ? step_ - step_ / 4 : min(step_ + step_ / 2 + 1, octave));
    }
    return {top, count, field(before, steps)};
  }

  // Whether `wanted` samples are farther than every point that is left.
  VICINO_DEVICE bool has_enough(Level top, int wanted) const {
    if (total_ < wanted) return false;
#pragma unroll 1
    for (int first = 0; first < total_; first += threads) {
      const int i = first + threadIdx.x;
      wanted -= __syncthreads_count(i < total_ && bit_cast<Level>(shared_.taken[i].distance) > top);
    }
    return wanted <= 0;
  }

  // In the order of their indices. A point that does not contend gets the slot `room`.
  VICINO_DEVICE void list(const Choice& choice, int (&slots)[held]) const {
    int slot = choice.first_slot;
    VICINO_UNROLL
    for (int i = 0; i < held; ++i) slot += __popc(ballot(level_of(i) >= level_) & lanes_below());
    VICINO_UNROLL
    for (int i = 0; i < held; ++i) {
      const bool contends = (level_of(i) >= level_) & (slot < room);
      slots[i] = contends ? slot++ : room;
      if (!contends) continue;
      shared_.spheres[slots[i]] = {points_.records[i].point, points_.distances[i]};
      shared_.indices[slots[i]] = points_.index(i);
    }
    if (threadIdx.x >= choice.count && threadIdx.x < room) shared_.spheres[threadIdx.x] = {{}, -1};
    __syncthreads();
  }

  VICINO_DEVICE void test(int count) const {
    const int slot = threadIdx.x / sharing;
    const Sphere<Scalar> mine = shared_.spheres[slot];
    bool blocked = slot >= count;
#pragma unroll 1
    for (int first = 0; first < count; first += 8 * sharing) {
      VICINO_UNROLL
      for (int i = 0; i < 8; ++i) {
        const int other = first + i * sharing + threadIdx.x % sharing;
        const Sphere<Scalar> rival = shared_.spheres[other];
        blocked |= (squared_distance(mine.centre, rival.centre) < rival.distance) &
                   Rank{rival.distance, other}.farther_than({mine.distance, slot});
      }
    }
    const u32 verdicts = ballot(blocked) >> lane_id() & ((1U << sharing) - 1);
    if (threadIdx.x % sharing == 0) shared_.safe[slot] = verdicts == 0;
    __syncthreads();
  }

  VICINO_DEVICE void take(const int (&slots)[held]) {
    Sphere<Scalar>* samples = shared_.samples[warp_];
    u64 safe = 0;
    int count = 0;
    VICINO_UNROLL
    for (int first = 0; first < room; first += 32) {
      const int slot = first + lane_id();
      const Sphere<Scalar> sphere = shared_.spheres[slot];
      const Rank rank{sphere.distance, shared_.indices[slot]};
      const bool is_safe = shared_.safe[slot];
      const u32 some = ballot(is_safe);
      const int place = count + __popc(some & lanes_below());
      if (is_safe) samples[place] = sphere;
      if (is_safe && warp_ == 0) shared_.taken[total_ + place] = rank;
      count += __popc(some);
      safe |= u64{some} << first;
    }
    // An odd list ends with a point that changes no distance.
    if (lane_id() == 0) samples[count] = {Point<Scalar>::invalid()};
    __syncwarp();
    VICINO_UNROLL
    for (int i = 0; i < held; ++i) {
      const bool is_taken = (slots[i] < room) & (safe >> slots[i] % room & 1);
      points_.distances[i] = is_taken ? -1 : points_.distances[i];
    }
    total_ += count;
    // Each pair is loaded while the one before is applied.
    Sphere<Scalar> a = samples[0], b = samples[1];
#pragma unroll 1
    for (int i = 0; i < count; i += 2) {
      const Sphere<Scalar> next_a = samples[i + 2], next_b = samples[i + 3];
      points_.approach(a.centre);
      points_.approach(b.centre);
      a = next_a;
      b = next_b;
    }
  }

  // A bitonic network that puts every pair in falling order, so places past the end are left out.
  VICINO_DEVICE void sort_taken() const {
#pragma unroll 1
    for (int half = 1; half < total_; half *= 2) {
#pragma unroll 1
      for (int upper = half, flip = 2 * half - 1; upper > 0; flip = upper /= 2) {
        const auto higher = [&](int pair) { return (pair + (pair & -upper)) | upper; };
#pragma unroll 1
        for (int first = threadIdx.x; higher(first) < total_; first += 2 * threads) {
          const int highs[] = {higher(first), higher(first + threads)};
          Rank a[2], b[2];
          VICINO_UNROLL
          for (int i = 0; i < 2; ++i) {
            const int high = highs[i] < total_ ? highs[i] : highs[0];
            a[i] = shared_.taken[high ^ flip];
            b[i] = shared_.taken[high];
          }
          VICINO_UNROLL
          for (int i = 0; i < 2; ++i) {
            if (!((highs[i] < total_) & b[i].farther_than(a[i]))) continue;
            shared_.taken[highs[i] ^ flip] = b[i];
            shared_.taken[highs[i]] = a[i];
          }
        }
        __syncthreads();
      }
    }
  }

  HeldPoints<config>& points_;
  Shared& shared_;
  int warp_ = warp_id();
  int total_ = 0;                                      // samples taken
  Level level_ = bit_cast<Level>(infinity<Scalar>());  // the last round's threshold
  Level step_ = octave / 8;
};

template <SampleConfig config>
VICINO_DEVICE void sample_small(const SampleParams& params) {
  __shared__ typename SerialSampler<config>::Partials partials;
  using Shared = typename SmallRounds<config>::Shared;
  Shared* shared = nullptr;
  if constexpr (config.dynamic_bytes() > 0) {
    static_assert(sizeof(Shared) <= config.dynamic_bytes());
    shared = &shared_at<Shared>(dynamic_shared());
  } else {
    __shared__ Shared fixed;
    shared = &fixed;
  }
  follow_previous_kernel();
  const Cloud cloud = params.points.batch.cloud(blockIdx.x);
  if (cloud.size > params.small || kept_in_order(params, cloud)) return;
  int* out = params.indices + i64{cloud.id} * params.count;
  HeldPoints<config> points(params, cloud);
  int taken = SerialSampler<config>(points, partials).run(params, cloud, out);
  if (taken == params.in_turn && taken < params.count)
    taken += SmallRounds<config>(points, *shared).run(out + taken, params.count - taken);
  for (taken += threadIdx.x; taken < params.count; taken += config.threads()) out[taken] = -1;
}

}  // namespace vicino::kernels
