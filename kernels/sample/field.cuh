// One block's share of a cloud, and each point's squared distance from the samples so far: -1 if it
// is one of them, or invalid. Points come in leaves of 32, and each warp has a run of those.
#pragma once

#include "index/warp_box.cuh"
#include "ptx/root.hpp"
#include "sample/sample_params.hpp"

namespace vicino::kernels {

struct Ends {
  int low, high;
};

// Clears the lowest and the highest set bit, which may be the same. Taking two hides latency.
VICINO_DEVICE Ends take_ends(u32& bits) {
  const Ends ends{__ffs(bits) - 1, 31 - __clz(bits)};
  bits &= (bits - 1) & ~(1U << ends.high);
  return ends;
}

// An array with a row for each of a block's leaves. In global memory, other blocks' rows lie
// between.
template <class T>
struct ByLeaf {
  T* first;
  int stride;

  VICINO_DEVICE T* operator[](int leaf) const { return first + leaf * stride; }
};

template <class Scalar>
struct Contender {
  Neighbour<Scalar> rank;
  Sphere<Scalar> sphere;
};

template <RoundsConfig config>
struct Field {
  using Scalar = Widened<Stored<config.type>>;
  static constexpr int warps = config.threads / 32;
  // Leaves that a warp updates together. With few warps, latency must be hidden within each.
  static constexpr int at_once = warps > 16 || sizeof(Scalar) > 4 ? 1 : 2;

  int leaves;
  int last_size;  // points in the last
  int first_row;  // of the cloud
  Scalar floor;
  ByLeaf<Record<Scalar>> records;
  ByLeaf<Scalar> distances;
  ByLeaf<Leaf<Scalar>> summaries;
  int begin, end;         // this warp's leaves
  Box<Scalar> warps_box;  // round those
  Scalar top;             // the greatest distance in those

  // Lanes past the end repeat the last point.
  VICINO_DEVICE int lane_in(int leaf) const {
    return leaf == leaves - 1 ? min(lane_id(), last_size - 1) : lane_id();
  }

  // `source(leaf, lane)` gives the points.
  template <class Source>
  VICINO_DEVICE void fill(const Cloud& cloud, Scalar ceiling, bool copies, Source source) {
    begin = leaves * warp_id() / warps;
    end = leaves * (warp_id() + 1) / warps;
    warps_box = Box<Scalar>::empty();
    top = begin < end ? infinity<Scalar>() : -1;
    for (int leaf = begin; leaf < end; ++leaf) {
      const int lane = lane_in(leaf);
      const Record<Scalar> record = source(leaf, lane);
      const bool exists = lane == lane_id() && cloud.holds(record.row) && record.point.valid();
      if (lane == lane_id()) {
        if (copies) records[leaf][lane] = record;
        distances[leaf][lane] = exists ? ceiling : -1;
      }
      const auto box =
          warp_box(exists ? Box<Scalar>{record.point, record.point} : Box<Scalar>::empty());
      if (lane_id() == 0) *summaries[leaf] = {box, infinity<Scalar>()};
      warps_box.add(box);
    }
  }

  // Lowers the distances by the new samples. `unmarked_row` is the first sample, whose -1 is not
  // yet written. `near` is the warp's scratch list of the samples that can change its box.
  VICINO_DEVICE void approach(const Sphere<Scalar>* samples, int count, int unmarked_row,
                              u16 (&near)[64]) {
    for (int first = 0; first < count;) {
      int listed = 0;
      __syncwarp();
#pragma unroll 1
      for (; first < count; first += 32) {
        const int mine = first + lane_id();
        const bool is_near =
            (mine < count) &
            (warps_box.gap(Sphere<Scalar>(samples[min(mine, count - 1)]).centre) <= top);
        const u32 some = ballot(is_near);
        if (listed + __popc(some) > 64) break;
        if (is_near) near[listed + __popc(some & lanes_below())] = mine;
        listed += __popc(some);
      }
      __syncwarp();
      if (listed > 0) approach_leaves(samples, near, listed, unmarked_row);
    }
  }

  // Deals the leaves to so many sets, and returns that of this lane's.
  VICINO_DEVICE int dealt_to(int sets) const {
    return min(begin + lane_id(), static_cast<int>(threadIdx.x)) % sets;
  }

  // Raises a set's word to this lane's leaves' peaks.
  VICINO_DEVICE void note_peaks(Bits<Scalar>* of_set) const {
    __syncwarp();
#pragma unroll 1
    for (int leaf = begin + lane_id(); leaf < end; leaf += 32)
      atomicMax(of_set, bit_cast<Bits<Scalar>>(summaries[leaf]->peak));
  }

  // Calls `visit(place, distance)` for the contenders whose distance is at least `least`.
  template <class Visit>
  VICINO_DEVICE void for_each_contender(Scalar least, Visit visit) const {
    constexpr int in_flight = 2 * at_once;
#pragma unroll 1
    for (int first = begin; first < end; first += 32) {
      const int mine = first + lane_id();
      const Leaf<Scalar>& summary = *summaries[min(mine, end - 1)];
      const u32 contenders = summary.contenders;
      for (u32 left = ballot((mine < end) & (summary.peak >= least)); left != 0;) {
        int leaf[in_flight];
        Scalar distance[in_flight];
        VICINO_UNROLL
        for (int i = 0; i < in_flight; ++i, left &= left - 1) {
          leaf[i] = first + __ffs(left) - 1;
          const bool contends = (left != 0) & from_lane(contenders, __ffs(left) - 1) >> lane_id();
          distance[i] = contends ? distances[leaf[i]][lane_id()] : not_a_number<Scalar>();
        }
        VICINO_UNROLL
        for (int i = 0; i < in_flight; ++i) {
          if (distance[i] >= least) visit(32 * leaf[i] + lane_id(), distance[i]);
        }
      }
    }
  }

  // A point's place is 32 times its leaf, plus its lane.
  VICINO_DEVICE int size() const { return 32 * (leaves - 1) + last_size; }
  VICINO_DEVICE Scalar& distance_at(u32 place) const { return distances[place / 32][place % 32]; }
  VICINO_DEVICE Record<Scalar> record_at(u32 place) const {
    return records[place / 32][place % 32];
  }
  VICINO_DEVICE int index(u32 place) const { return record_at(place).row - first_row; }

  VICINO_DEVICE Contender<Scalar> contender(u32 place) const {
    const Record<Scalar> record = record_at(place);
    const Scalar distance = distance_at(place);
    const Leaf<Scalar> summary = *summaries[place / 32];
    return {{distance, record.row - first_row},
            {record.point, summary.peak_lane == place % 32 ? summary.influence : distance}};
  }

 private:
  // Up to 64 samples: each lane has one of each half.
  struct Near {
    Point<Scalar> points[2];
    int count;
  };

  VICINO_DEVICE void approach_leaves(const Sphere<Scalar>* samples, const u16* listed, int count,
                                     int unmarked_row) {
    Near near{{}, count};
    VICINO_UNROLL
    for (int half = 0; half < 2; ++half) {
      near.points[half] =
          Sphere<Scalar>(samples[listed[min(32 * half + lane_id(), count - 1)]]).centre;
    }
    Scalar highest = -1;
#pragma unroll 1
    for (int first = begin; first < end; first += 32) {
      u32 reaching[2] = {};  // the samples that reach this lane's leaf
      count > 32 ? test_boxes<2>(near, first, reaching) : test_boxes<1>(near, first, reaching);
      for (u32 left = ballot((reaching[0] | reaching[1]) != 0); left != 0;) {
        int lanes[at_once]{__ffs(left) - 1};
        if constexpr (at_once == 2) lanes[1] = take_ends(left).high;
        if constexpr (at_once == 1) left &= left - 1;
        update(near, first, lanes, reaching, unmarked_row);
      }
      __syncwarp();
      highest = greater(highest, summaries[min(first + lane_id(), end - 1)]->peak);
    }
    top = greatest_distance(highest);
  }

  template <int halves>
  VICINO_DEVICE void test_boxes(const Near& near, int first, u32 (&reaching)[2]) const {
    constexpr int in_flight = 2;
#pragma unroll 1
    for (int next = first; next < min(end, first + 32); next += in_flight) {
      VICINO_UNROLL
      for (int i = 0; i < in_flight; ++i) {
        const int leaf = min(next + i, end - 1);
        const Leaf<Scalar> summary = *summaries[leaf];
        VICINO_UNROLL
        for (int half = 0; half < halves; ++half) {
          const u32 bits = ballot((32 * half + lane_id() < near.count) &
                                  (summary.box.gap(near.points[half]) <= summary.peak));
          reaching[half] = first + lane_id() == leaf ? bits : reaching[half];
        }
      }
    }
  }

  // The leaves of those lanes, which may be the same.
  VICINO_DEVICE void update(const Near& near, int first, const int (&lanes)[at_once],
                            const u32 (&reaching)[2], int unmarked_row) const {
    Record<Scalar> record[at_once];
    Scalar distance[at_once];
    VICINO_UNROLL
    for (int i = 0; i < at_once; ++i) {
      const int leaf = first + lanes[i], lane = lane_in(leaf);
      record[i] = records[leaf][lane];
      distance[i] = distances[leaf][lane];
      if (lane != lane_id() || record[i].row == unmarked_row) distance[i] = -1;
    }
    VICINO_UNROLL
    for (int half = 0; half < 2; ++half) {
      if (32 * half >= near.count) break;
      // A sample that does not reach a leaf changes nothing there. An invalid point keeps its -1:
      // fmin drops a NaN.
      const auto meet = [&](int i, int sample) {
        const Point<Scalar> point = from_lane(near.points[half], sample);
        distance[i] = fmin(distance[i], squared_distance(record[i].point, point));
      };
      u32 a = from_lane(reaching[half], lanes[0]);
      u32 b = at_once == 2 ? from_lane(reaching[half], lanes[at_once - 1]) : 0;
      for (; (a | b) != 0; a &= a - 1, b &= b - 1) {
        meet(0, __ffs(a) - 1);
        if constexpr (at_once == 2) meet(1, __ffs(b) - 1);
      }
    }
    Leaf<Scalar> summary[at_once];
    VICINO_UNROLL
    for (int i = 0; i < at_once; ++i) summarise(record[i], distance[i], summary[i]);
    __syncwarp();
    VICINO_UNROLL
    for (int i = 0; i < at_once; ++i) {
      const int leaf = first + lanes[i];
      if (lane_in(leaf) == lane_id()) distances[leaf][lane_id()] = distance[i];
      if (lane_id() > 0) continue;
      Leaf<Scalar>& to = *summaries[leaf];
      to.peak = summary[i].peak;
      to.influence = summary[i].influence;
      to.contenders = summary[i].contenders;
      to.peak_lane = summary[i].peak_lane;
    }
  }

  // The leaf's farthest point, its peak, stands for the points close to it. Those could not be
  // taken in the same round anyway, and would fill the shortlists.
  VICINO_DEVICE void summarise(const Record<Scalar>& mine, Scalar distance,
                               Leaf<Scalar>& summary) const {
    const Scalar peak = greatest_distance(distance);
    const int peak_row = warp_min(distance == peak ? mine.row : no_index);
    const int peak_lane = __ffs(ballot(mine.row == peak_row)) - 1;
    const Scalar apart = squared_distance(mine.point, from_lane(mine.point, peak_lane));
    // Within this range, nothing that matters to the sphere overflows or underflows.
    const bool ordinary = (peak > Scalar{1e-25}) & (peak < Scalar{1e35});
    const bool alive = distance > floor;
    const bool covered = ordinary & alive & (lane_id() != peak_lane) & (32 * apart < peak);
    const Scalar widest = greatest_distance(covered ? apart : -1);
    const Scalar radius = rough_root(peak) + rough_root(widest);
    summary.peak = peak;
    summary.influence = widest < 0 ? peak : radius * radius * Scalar{1.0001};  // room for rounding
    summary.contenders = ballot(alive & !covered);
    summary.peak_lane = peak_lane;
  }
};

}  // namespace vicino::kernels
