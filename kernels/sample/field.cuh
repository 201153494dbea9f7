// One block's share of a cloud, and each point's squared distance from the samples so far: -1 if it
// is one of them, or invalid. Points come in leaves of 32, and each warp has a run of those.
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

  int leaves;
  int last_size;  // points in the last
  int first_row;  // of the cloud
  Scalar floor;
  ByLeaf<Record<Scalar>> records;
  ByLeaf<Scalar> distances;
  ByLeaf<Leaf<Scalar>> summaries;
  Box<Scalar> warps_box;  // round this warp's leaves
  Scalar top;             // the greatest distance in those

  VICINO_DEVICE int first_leaf(int warp) const { return leaves * warp / warps; }

  // Calls `visit(leaf, lane)` for this warp's. Lanes past the end repeat the last point.
  template <class Visit>
  VICINO_DEVICE void for_each_leaf(Visit visit) const {
    const int warp = threadIdx.x / 32;
    for (int leaf = first_leaf(warp); leaf < first_leaf(warp + 1); ++leaf) {
      visit(leaf, leaf == leaves - 1 ? min(lane_id(), last_size - 1) : lane_id());
    }
  }

  // `record_at(leaf, lane)` gives the points.
  template <class RecordAt>
  VICINO_DEVICE void fill(const Cloud& cloud, Scalar ceiling, bool copies, RecordAt record_at) {
    warps_box = Box<Scalar>::empty();
    top = first_leaf(threadIdx.x / 32) < first_leaf(threadIdx.x / 32 + 1) ? infinity<Scalar>() : -1;
    for_each_leaf([&](int leaf, int lane) {
      const Record<Scalar> record = record_at(leaf, lane);
      const bool exists = lane == lane_id() && cloud.holds(record.row) && record.point.valid();
      if (lane == lane_id()) {
        if (copies) records[leaf][lane] = record;
        distances[leaf][lane] = exists ? ceiling : -1;
      }
      const auto box =
          warp_box(exists ? Box<Scalar>{record.point, record.point} : Box<Scalar>::empty());
      if (lane_id() == 0) *summaries[leaf] = {box, infinity<Scalar>()};
      warps_box.add(box);
    });
  }

  // Meets a sample with every point, and returns this thread's farthest. It is for the time before
  // the first `approach`, since it leaves the summaries as they were filled.
  VICINO_DEVICE Neighbour<Scalar> sweep(const Point<Scalar>& sample, int its_index) const {
    constexpr int in_flight = 3;
    Neighbour<Scalar> best = Neighbour<Scalar>::within_all();
    const int size = 32 * (leaves - 1) + last_size;
    for (int first = threadIdx.x; first < size; first += in_flight * config.threads) {
      Record<Scalar> own[in_flight];
      Scalar before[in_flight];
      VICINO_UNROLL
      for (int i = 0; i < in_flight; ++i) {
        const u32 place = min(first + i * config.threads, size - 1);
        own[i] = records[place / 32][place % 32];
        before[i] = first + i * config.threads < size ? distances[place / 32][place % 32] : -1;
      }
      VICINO_UNROLL
      for (int i = 0; i < in_flight; ++i) {
        const u32 place = first + i * config.threads;
        const int index = own[i].row - first_row;
        const Scalar distance =
            index == its_index ? -1 : fmin(before[i], squared_distance(own[i].point, sample));
        if (distance < before[i]) distances[place / 32][place % 32] = distance;
        if (Neighbour<Scalar>{distance, index}.farther_than(best)) best = {distance, index};
      }
    }
    return best;
  }

  // A sample reaches its own leaf, which so learns that it was taken. The first is the only one
  // that is not marked beforehand. `near` is the warp's room for those that reach its box.
  VICINO_DEVICE void approach(const Reach<Scalar>* samples, int count, int unmarked_row,
                              u16 (&near)[64]) {
    for (int first = 0; first < count;) {
      int listed = 0;
      __syncwarp();
      for (; first < count; first += 32) {
        const int mine = first + lane_id();
        const bool reaches =
            (mine < count) &
            (warps_box.gap(Reach<Scalar>(samples[min(mine, count - 1)]).centre) <= top);
        const u32 some = ballot(reaches);
        if (listed + __popc(some) > 64) break;
        if (reaches) near[listed + __popc(some & lanes_below())] = mine;
        listed += __popc(some);
      }
      __syncwarp();
      if (listed > 0) approach_leaves(samples, near, listed, unmarked_row);
    }
  }

  // Deals the leaves to so many groups, and raises each group's word to their peaks.
  VICINO_DEVICE void note_peaks(Bits<Scalar>* of_groups, u32 groups) const {
    __syncwarp();
    const int warp = threadIdx.x / 32;
    for (int leaf = first_leaf(warp) + lane_id(); leaf < first_leaf(warp + 1); leaf += 32)
      atomicMax(of_groups + leaf % groups, bit_cast<Bits<Scalar>>(summaries[leaf]->peak));
  }

  // Calls `visit(leaf, distance)` for the contenders of those leaves that reach `least`.
  template <class Visit>
  VICINO_DEVICE void for_each_contender(Scalar least, Visit visit) const {
    const auto visit_lane = [&](int leaf) {
      const Scalar distance = distances[leaf][lane_id()];
      if ((distance > floor) & (distance >= least)) visit(leaf, distance);
    };
    const int end = first_leaf(threadIdx.x / 32 + 1);
    for (int first = first_leaf(threadIdx.x / 32); first < end; first += 32) {
      const int mine = first + lane_id();
      const Leaf<Scalar>& summary = *summaries[min(mine, end - 1)];
      const u32 contenders = summary.contenders;
      for (u32 left = ballot((mine < end) & (summary.peak >= least)); left != 0; left &= left - 1) {
        const int lane = __ffs(left) - 1;
        if ((from_lane(contenders, lane) >> lane_id() & 1) != 0) visit_lane(first + lane);
      }
    }
  }

  // Of this lane's point.
  VICINO_DEVICE int index(int leaf) const { return records[leaf][lane_id()].row - first_row; }

  VICINO_DEVICE Reach<Scalar> reach(int leaf, Scalar distance) const {
    if (summaries[leaf]->peak_lane == lane_id()) distance = summaries[leaf]->reach;
    return {Record<Scalar>(records[leaf][lane_id()]).point, distance};
  }

  VICINO_DEVICE void mark_taken(int place) const { distances[place / 32][place % 32] = -1; }

 private:
  VICINO_DEVICE void approach_leaves(const Reach<Scalar>* samples, const u16* near, int count,
                                     int unmarked_row) {
    Point<Scalar> own[2];
    VICINO_UNROLL
    for (int i = 0; i < 2; ++i)
      own[i] = Reach<Scalar>(samples[near[min(32 * i + lane_id(), count - 1)]]).centre;
    top = -1;
    for_each_leaf([&](int leaf, int lane) {
      const Box<Scalar> box = summaries[leaf]->box;
      Scalar peak = summaries[leaf]->peak;
      u32 reaching[2];
      VICINO_UNROLL
      for (int i = 0; i < 2; ++i)
        reaching[i] = ballot((32 * i + lane_id() < count) & (box.gap(own[i]) <= peak));
      if ((reaching[0] | reaching[1]) != 0) {
        const Record<Scalar> record = records[leaf][lane];
        Scalar distance = distances[leaf][lane];
        if (lane != lane_id() || record.row == unmarked_row) distance = -1;
        VICINO_UNROLL
        for (int i = 0; i < 2; ++i) {
          // Two at a time, from both ends. An invalid point keeps its -1: fmin drops a NaN.
          for (u32 left = reaching[i]; left != 0;) {
            const int first = __ffs(left) - 1, last = 31 - __clz(left);
            left &= (left - 1) & ~(1U << last);
            distance =
                fmin(fmin(distance, squared_distance(record.point, from_lane(own[i], first))),
                     squared_distance(record.point, from_lane(own[i], last)));
          }
        }
        peak = summarise(leaf, record, distance);
        if (lane == lane_id()) distances[leaf][lane] = distance;
      }
      top = greater(top, peak);
    });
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
