// A thread's share of a cloud in farthest-point sampling. It knows `farthest`, the point of its
// share that is farthest from every sample so far. A point that was sampled is at distance -1.
#pragma once

#include "points/sort_params.hpp"
#include "points/tree_params.hpp"
#include "points/warp_box.cuh"

namespace vicino::kernels {

// The lane whose point is farthest.
template <class Scalar>
VICINO_DEVICE int farthest_lane(const Neighbour<Scalar>& mine) {
  // As integers, distances keep their order, and -1 stays below them.
  const auto nearness = ~bit_cast<Bits<Scalar>>(mine.distance);
  const bool leads = nearness == warp_min(nearness);
  u32 leaders = ballot(leads);
  if (__popc(leaders) > 1) {
    const int lowest = warp_min(leads ? mine.index : no_index);
    leaders = ballot(leads && mine.index == lowest);
  }
  return __ffs(leaders) - 1;
}

// For small clouds: a few points in registers, each of which meets every sample.
template <SampleConfig config>
class RegisterShare {
  using T = Stored<config.type>;
  using Scalar = Widened<T>;

 public:
  Neighbour<Scalar> farthest;

  VICINO_DEVICE RegisterShare(const SampleParams& params, const Cloud& cloud)
      : clouds_(params.points), cloud_(cloud) {
    VICINO_UNROLL
    for (int i = 0; i < config.in_registers; ++i) {
      const Point<Scalar> point = point_at(index_of(i));
      points_[i] = point.valid() ? point : Point<Scalar>{};
      distances_[i] = point.valid() ? static_cast<Scalar>(params.ceiling) : -1;
    }
  }

  VICINO_DEVICE Point<Scalar> farthest_point() const { return point_at(farthest.index); }

  // Returns whether `farthest` may have changed anywhere in the warp.
  VICINO_DEVICE bool update(const Record<Scalar>& sample) {
    farthest = {-1, 0};
    VICINO_UNROLL
    for (int i = 0; i < config.in_registers; ++i) {
      const Scalar distance = squared_distance(points_[i], sample.point);
      distances_[i] = index_of(i) == sample.row ? -1 : lesser(distances_[i], distance);
      if (distances_[i] > farthest.distance) farthest = {distances_[i], index_of(i)};
    }
    return true;
  }

 private:
  VICINO_DEVICE static int index_of(int i) { return 32 * config.warps * i + threadIdx.x; }

  VICINO_DEVICE Point<Scalar> point_at(int index) const {
    return clouds_.point<Scalar, T>(cloud_, cloud_.first_row + index);
  }

  const Clouds& clouds_;
  Cloud cloud_;
  Point<Scalar> points_[config.in_registers];
  Scalar distances_[config.in_registers];
};

// For large clouds: the box round one stretch of the sorted points. A sample that is farther from
// the box than `farthest` is from the earlier samples changes nothing in it, which is the usual
// case. Otherwise the whole warp goes over the stretch. Neighbouring stretches belong to different
// warps, so the few that a sample reaches are updated side by side.
template <SampleConfig config>
class StretchShare {
  using Scalar = Widened<Stored<config.type>>;
  static constexpr int in_flight = 16 / sizeof(Scalar);

 public:
  Neighbour<Scalar> farthest = Neighbour<Scalar>::within_all();

  VICINO_DEVICE StretchShare(const SampleParams& params, const Cloud& cloud)
      : records_(static_cast<const Record<Scalar>*>(params.tree.records)),
        distances_(static_cast<Scalar*>(params.distances)),
        cloud_(cloud),
        all_(params.tree.stretch_of(cloud)),
        length_(round_up(ceil_div(all_.end - all_.begin, 32 * config.warps), 32)) {
    for (int owner = 0; owner < 32; ++owner) {
      const Stretch stretch = stretch_of(owner);
      if (stretch.begin >= stretch.end) break;
      Box<Scalar> box = Box<Scalar>::empty();
      for (int at = stretch.begin + lane_id(); at < stretch.end; at += 32) {
        const Record<Scalar> record = records_[at];
        if (!cloud.holds(record.row)) continue;
        box.add(record.point);
        distances_[at] = static_cast<Scalar>(params.ceiling);
      }
      box = warp_box(box);
      if (lane_id() == owner) {
        box_ = box;
        stale_ = true;
      }
    }
  }

  VICINO_DEVICE Point<Scalar> farthest_point() const { return point_; }

  VICINO_DEVICE bool update(const Record<Scalar>& sample) {
    const u32 owners = ballot(stale_ || box_.gap(sample.point) < farthest.distance ||
                              farthest.index == sample.row);
    stale_ = false;
    for (u32 left = owners; left != 0; left &= left - 1) update_stretch(__ffs(left) - 1, sample);
    return owners != 0;
  }

 private:
  VICINO_DEVICE Stretch stretch_of(int owner) const {
    const int begin = all_.begin + (owner * config.warps + threadIdx.x / 32) * length_;
    return {begin, min(all_.end, begin + length_)};
  }

  VICINO_DEVICE void update_stretch(int owner, const Record<Scalar>& sample) {
    const Stretch stretch = stretch_of(owner);
    Neighbour<Scalar> best = Neighbour<Scalar>::within_all();
    Point<Scalar> best_point{};
#pragma unroll 1
    for (int first = stretch.begin + lane_id(); first < stretch.end; first += 32 * in_flight) {
      Record<Scalar> records[in_flight] = {};
      Scalar distances[in_flight] = {};
      VICINO_UNROLL
      for (int i = 0; i < in_flight; ++i) {
        if (first + 32 * i >= stretch.end) continue;
        records[i] = records_[first + 32 * i];
        distances[i] = distances_[first + 32 * i];
      }
      VICINO_UNROLL
      for (int i = 0; i < in_flight; ++i) {
        if (first + 32 * i >= stretch.end || !cloud_.holds(records[i].row)) continue;
        const int index = records[i].row - cloud_.first_row;
        const Scalar distance =
            index == sample.row ? -1 : squared_distance(records[i].point, sample.point);
        if (distance < distances[i]) distances_[first + 32 * i] = distances[i] = distance;
        if (const Neighbour<Scalar> point{distances[i], index}; point.farther_than(best)) {
          best = point;
          best_point = records[i].point;
        }
      }
    }
    const int lane = farthest_lane(best);
    best = from_lane(best, lane);
    best_point = from_lane(best_point, lane);
    if (lane_id() == owner) {
      farthest = best;
      point_ = best_point;
    }
  }

  const Record<Scalar>* records_;
  Scalar* distances_;
  Cloud cloud_;
  Stretch all_;
  int length_;
  Box<Scalar> box_ = Box<Scalar>::empty();
  Point<Scalar> point_{};
  bool stale_ = false;  // `farthest` has yet to be found
};

}  // namespace vicino::kernels
