// The traversal: a warp walks a ball's candidates in the grid, and tests 32 at a time.
#pragma once

#include "balls/search_params.hpp"
#include "index/wide.cuh"

namespace vicino::kernels {

// A query, and the runs of sorted points that are its candidates. It lives in shared memory.
template <class Scalar>
struct Ball {
  struct alignas(8) Run {
    int end;    // one past the number of its last candidate
    int shift;  // from a candidate's number to its sorted point
  };

  Record<Scalar> query;
  Scalar limit;
  int first_row;  // of the points' cloud
  int cloud_size;
  int cloud_id;
  const void* source;      // what the collector's `source` returned
  Run runs[max_runs + 2];  // the spare two keep neighbouring balls in different banks

  // One thread calls this. Returns the number of candidates.
  VICINO_DEVICE int look_up(const GridLookup& grid, const Record<Scalar>& record, const Cloud& in,
                            double ball_limit) {
    int total = 0;
    if (record.point.valid()) {
      Run* run = runs;
      grid.for_each_run(in.id, record.point, [&](int begin, int end) {
        if (begin < end) *run++ = {total + end - begin, begin - total};
        total += end - begin;
      });
    }
    query = record;
    limit = static_cast<Scalar>(ball_limit);
    first_row = in.first_row;
    cloud_size = in.size;
    cloud_id = in.id;
    return total;
  }

  VICINO_DEVICE Cloud cloud() const { return {cloud_id, first_row, cloud_size}; }
};

// `Further` is a FurtherAxes.
template <class Further, int in_flight, bool skips_crowds = false>
class BallWalk {
  using Scalar = typename Further::Scalar;

 public:
  static constexpr int batch = 32 * in_flight;

  // Walks the candidates numbered from `begin` to `end`.
  VICINO_DEVICE BallWalk(const SearchParams& search, const Ball<Scalar>& ball,
                         const GridAccess& grid, int begin, int end)
      : ball_(ball),
        further_(search.points, ball.cloud(), search.queries, ball.query.row),
        grid_(grid.lookup),
        sorted_(static_cast<const Record<Scalar>*>(grid.sorted_points)),
        next_run_(ball.runs),
        next_(begin),
        end_(end) {}

  VICINO_DEVICE bool done() const { return next_ >= end_; }

  // Tests the next batch. Every lane calls `collect(hit, index)` together, for each 32 candidates.
  // A hit is a point of the ball whose index in its cloud is below `bound`.
  template <class Collect>
  VICINO_DEVICE void step(int bound, Collect collect) {
    const int left = end_ - next_;
    if (left <= 32) {
      test<1>(bound, collect);
    } else if (left <= 64 && in_flight > 2) {
      test<2>(bound, collect);
    } else {
      test<in_flight>(bound, collect);
    }
  }

 private:
  template <int groups, class Collect>
  VICINO_DEVICE void test(int bound, Collect collect) {
    Record<Scalar> records[groups];
    const int first = next_ + lane_id();
    VICINO_UNROLL
    for (int i = 0; i < groups; ++i) {
      // Lanes past the end read the last candidate again, which keeps the warp together.
      const int number = min(first + 32 * i, end_ - 1);
      while (number >= run_.end) run_ = *next_run_++;
      records[i] = sorted_[number + run_.shift];
    }
    const Point<Scalar> query = ball_.query.point;
    const int first_row = ball_.first_row;
    const Scalar limit = ball_.limit;
    VICINO_UNROLL
    for (int i = 0; i < groups; ++i) {
      const int index = records[i].row - first_row;
      const bool wanted = static_cast<u32>(index) < static_cast<u32>(bound);
      const Scalar in_xyz = squared_distance(records[i].point, query);
      const bool near = further_.added_to(in_xyz, wanted, index, limit) <= limit;
      collect(near & wanted & (32 * i < end_ - first), index);
    }
    next_ += 32 * groups;
    if constexpr (skips_crowds && 32 * groups > unsorted_limit) {
      if (end_ - next_ < grid_crowd / 2) return;
      int lowest = no_index;
      VICINO_UNROLL
      for (const Record<Scalar>& record : records) lowest = min(lowest, record.row);
      if (ballot(lowest - first_row < bound) == 0) leave_crowd(32 * groups);
    }
  }

  // None of the last `tested` candidates was below the bound. A crowded bucket is sorted by row,
  // into cells of fewer points than that. So if all were in one bucket, its rest can be skipped.
  VICINO_DEVICE void leave_crowd(int tested) {
    const int last = next_ - 1 + from_lane(run_.shift, 31);
    const u32 bucket =
        grid_.shape.bucket(ball_.cloud_id, grid_.shape.position(sorted_[last].point));
    const int begin = grid_.starts[bucket];
    const int end = grid_.starts[bucket + 1];
    if (end - begin > grid_crowd && begin + tested <= last + 1 && last < end)
      next_ += end - 1 - last;
  }

  const Ball<Scalar>& ball_;
  Further further_;
  const GridLookup& grid_;
  const Record<Scalar>* sorted_;
  const typename Ball<Scalar>::Run* next_run_;
  int next_;
  int end_;
  typename Ball<Scalar>::Run run_{};
};

}  // namespace vicino::kernels
