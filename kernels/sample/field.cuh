// One block's share of a cloud, and each point's squared distance from the samples so far: -1 if it
// is one of them, or invalid. Points come in leaves of 32, which the block's warps take in turn.
#pragma once

#include "index/warp_box.cuh"
#include "sample/sample_params.hpp"

namespace vicino::kernels {

// An array with a row for each of a block's leaves. In global memory, teammates' rows lie between.
template <class T>
struct ByLeaf {
  T* first;
  int stride;

  VICINO_DEVICE T* operator[](int leaf) const { return first + leaf * stride; }
};

template <RoundsConfig config>
struct Field {
  using Scalar = Widened<Stored<config.type>>;
  static constexpr int warps = config.threads / 32;
  static constexpr int in_flight = 4;
  static constexpr bool sorted = config.in_teams;  // otherwise there is no Leaf

  int leaves;
  int last_size;  // points in the last
  int first_row;  // of the cloud
  Scalar floor;
  ByLeaf<Record<Scalar>> records;
  ByLeaf<Scalar> distances;
  ByLeaf<Leaf<Scalar>> summaries;

  // Calls `visit(leaf, lane)` for this warp's. Lanes past the end repeat the last point.
  template <class Visit>
  VICINO_DEVICE void for_each_leaf(Visit visit) const {
    for (int leaf = threadIdx.x / 32; leaf < leaves; leaf += warps) {
      visit(leaf, leaf == leaves - 1 ? min(lane_id(), last_size - 1) : lane_id());
    }
  }

  // `record_at(leaf, lane)` gives the points.
  template <class RecordAt>
  VICINO_DEVICE void fill(const Cloud& cloud, Scalar ceiling, bool copies,
                          RecordAt record_at) const {
    for_each_leaf([&](int leaf, int lane) {
      const Record<Scalar> record = record_at(leaf, lane);
      const bool exists = lane == lane_id() && cloud.holds(record.row) && record.point.valid();
      if (lane == lane_id()) {
        if (copies) records[leaf][lane] = record;
        distances[leaf][lane] = exists ? ceiling : -1;
      }
      if constexpr (sorted) {
        const auto box =
            warp_box(exists ? Box<Scalar>{record.point, record.point} : Box<Scalar>::empty());
        if (lane_id() == 0) *summaries[leaf] = {box, infinity<Scalar>()};
      }
    });
  }

  // Returns the greatest distance that is left to this warp. A sample reaches its own leaf, which
  // so learns that it was taken. The first is the only one that is not marked beforehand.
  VICINO_DEVICE Scalar approach(const Reach<Scalar>* samples, int count, int unmarked_row) const {
    if constexpr (!sorted) return approach_all(samples, count, unmarked_row);
    Scalar top = -1;
    for_each_leaf([&](int leaf, int lane) {
      Record<Scalar> record;
      Scalar distance = 0;
      const auto load = [&] {
        record = records[leaf][lane];
        distance = lane == lane_id() && record.row != unmarked_row ? distances[leaf][lane] : -1;
      };
      // An invalid point keeps its -1: fmin drops a NaN.
      const auto meet = [&](int i) {
        distance = fmin(distance, squared_distance(record.point, Reach<Scalar>(samples[i]).centre));
      };
      const Box<Scalar> box = summaries[leaf]->box;
      const Scalar peak = summaries[leaf]->peak;
      bool reached = false;
      const auto reaching = [&](int i) {
        return box.gap(Reach<Scalar>(samples[i]).centre) <= peak;
      };
      const auto meet_some = [&](int first, u32 near) {
        if (near != 0 && !reached) load();
        reached |= near != 0;
        for (; near != 0; near &= near - 1) meet(first + __ffs(near) - 1);
      };
      int first = 0;
      for (; first + 32 * in_flight <= count; first += 32 * in_flight) {
        u32 near = 0;
        VICINO_UNROLL
        for (int i = 0; i < in_flight; ++i) near |= u32{reaching(first + 32 * i + lane_id())} << i;
        if (ballot(near != 0) == 0) continue;
#pragma unroll 1
        for (int i = 0; i < in_flight; ++i) meet_some(first + 32 * i, ballot((near >> i & 1) != 0));
      }
      for (; first < count; first += 32) {
        const int mine = first + lane_id();
        meet_some(first, ballot((mine < count) & reaching(min(mine, count - 1))));
      }
      top = greater(top, reached ? summarise(leaf, record, distance) : peak);
      if (reached && lane == lane_id()) distances[leaf][lane] = distance;
    });
    return top;
  }

  // Calls `visit(leaf, distance)` for the contenders of those leaves that reach `least`.
  template <class Visit>
  VICINO_DEVICE void for_each_contender(Scalar least, Visit visit) const {
    const auto visit_lane = [&](int leaf) {
      const Scalar distance = distances[leaf][lane_id()];
      if ((distance > floor) & (distance >= least)) visit(leaf, distance);
    };
    if constexpr (!sorted) {
      return for_each_leaf([&](int leaf, int lane) {
        if (lane == lane_id()) visit_lane(leaf);
      });
    }
    for (int first = threadIdx.x / 32; first < leaves; first += 32 * warps) {
      const int mine = first + lane_id() * warps;
      const Leaf<Scalar>& summary = *summaries[min(mine, leaves - 1)];
      const u32 contenders = summary.contenders;
      for (u32 left = ballot((mine < leaves) & (summary.peak >= least)); left != 0;
           left &= left - 1) {
        const int lane = __ffs(left) - 1;
        if ((from_lane(contenders, lane) >> lane_id() & 1) != 0) visit_lane(first + lane * warps);
      }
    }
  }

  // Of this lane's point.
  VICINO_DEVICE int index(int leaf) const { return records[leaf][lane_id()].row - first_row; }

  VICINO_DEVICE Reach<Scalar> reach(int leaf, Scalar distance) const {
    if constexpr (sorted) {
      if (summaries[leaf]->peak_lane == lane_id()) distance = summaries[leaf]->reach;
    }
    return {Record<Scalar>(records[leaf][lane_id()]).point, distance};
  }

  VICINO_DEVICE void mark_taken(int place) const { distances[place / 32][place % 32] = -1; }

 private:
  // Unsorted points all meet every sample. Their arrays are contiguous.
  VICINO_DEVICE Scalar approach_all(const Reach<Scalar>* samples, int count,
                                    int unmarked_row) const {
    constexpr int together = 1024 / config.threads;
    const int size = 32 * (leaves - 1) + last_size;
    Scalar top = -1;
    for (int first = threadIdx.x; first < size; first += together * config.threads) {
      Point<Scalar> points[together];
      Scalar nearest[together];
      VICINO_UNROLL
      for (int j = 0; j < together; ++j) {
        const int place = first + j * config.threads;
        const auto [point, row] = records[0][place < size ? place : first];
        points[j] = point;
        nearest[j] = place < size && row != unmarked_row ? distances[0][place] : -1;
      }
#pragma unroll 4
      for (int i = 0; i < count; ++i) {
        const Reach<Scalar> sample = samples[i];
        VICINO_UNROLL
        for (int j = 0; j < together; ++j)
          nearest[j] = fmin(nearest[j], squared_distance(points[j], sample.centre));
      }
      VICINO_UNROLL
      for (int j = 0; j < together; ++j) {
        if (first + j * config.threads < size)
          distances[0][first + j * config.threads] = nearest[j];
        top = greater(top, nearest[j]);
      }
    }
    return greatest_distance(top);
  }

  // The peak stands for the points that are close to it, which could not be taken beside it anyway.
  // Otherwise they would fill the shortlists. Returns its distance.
  VICINO_DEVICE Scalar summarise(int leaf, const Record<Scalar>& mine, Scalar distance) const {
    const Scalar peak = greatest_distance(distance);
    const int peak_row = warp_min(distance == peak ? mine.row : no_index);
    const int peak_lane = __ffs(ballot(mine.row == peak_row)) - 1;
    const Scalar apart = squared_distance(mine.point, from_lane(mine.point, peak_lane));
    // Within this range, nothing that matters to the reach overflows or underflows.
    const bool ordinary = (peak > Scalar{1e-25}) & (peak < Scalar{1e35});
    const bool alive = distance > floor;
    const bool covered = ordinary & alive & (lane_id() != peak_lane) & (32 * apart < peak);
    const Scalar widest = greatest_distance(covered ? apart : -1);
    const u32 contenders = ballot(alive & !covered);
    __syncwarp();
    if (lane_id() == 0) {
      Leaf<Scalar>& summary = *summaries[leaf];
      summary.peak = peak;
      summary.reach = peak;
      if (widest >= 0) {
        const Scalar radius = sqrt(peak) + sqrt(widest);
        summary.reach = radius * radius * Scalar{1.0001};  // with room for rounding
      }
      summary.contenders = contenders;
      summary.peak_lane = peak_lane;
    }
    return peak;
  }
};

}  // namespace vicino::kernels
