// From a ball's candidates in the grid to lists of the points that it keeps.
#pragma once

#include "balls/ball_walk.cuh"
#include "balls/hit_queue.cuh"

namespace vicino::kernels {

template <CapMethod method, class Walk, class Use>
VICINO_DEVICE void hits_in_any_order(const Walk& start, int candidates, int cloud_size, int cap,
                                     HitQueue queue, Use use) {
  int bound = cloud_size;
  if constexpr (method == CapMethod::recounting) {
    const auto count_below = [&](int middle) {
      int count = 0;
      for (Walk walk = start; !walk.done();) {
        walk.step(middle, [&](bool hit, int) { count += hit; });
      }
      return warp_sum(count);
    };
    if (candidates > cap && count_below(bound) > cap) {
      bound = bound_of_lowest(cap, bound, count_below);
    }
  }

  for (Walk walk = start; !walk.done();) {
    do {
      walk.step(bound, [&](bool hit, int index) { queue.push(hit, index); });
    } while (!walk.done() && queue.has_room_for(Walk::batch));

    if constexpr (method == CapMethod::in_queue) {
      bound = queue.keep_lowest(cap, bound);
      if (!walk.done()) continue;
    }
    queue.drain(use);
  }
}

// Each traversal takes the lowest indices that are left, as many as the queue can choose among.
template <class Walk, class Use>
VICINO_DEVICE void hits_in_order(const Walk& start, int cloud_size, int cap, HitQueue queue,
                                 Use use) {
  for (int floor = 0; cap > 0 && floor < cloud_size; cap -= max_queued_cap) {
    int bound = cloud_size;
    for (Walk walk = start; !walk.done();) {
      do {
        walk.step(bound, [&](bool hit, int index) { queue.push(hit && index >= floor, index); });
      } while (!walk.done() && queue.has_room_for(Walk::batch));
      bound = queue.keep_lowest(min(cap, max_queued_cap), bound);
    }
    queue.sort();
    queue.drain(use);
    floor = bound;
  }
}

// The same lists, without the grid.
template <class T, class Scalar, class Use>
VICINO_DEVICE void hits_of_whole_cloud(const SearchParams& search, const Ball<Scalar>& ball,
                                       HitQueue queue, Use use) {
  const Cloud cloud = search.points.batch.cloud(search.queries.batch.cloud_at(ball.query.row).id);
  for (int first = 0, left = search.cap; first < cloud.size && left > 0;) {
    for (; first < cloud.size && queue.has_room_for(32); first += 32) {
      const int index = first + lane_id();
      const auto point = search.points.point<Scalar, T>(cloud, cloud.first_row + index);
      queue.push(point.valid() && squared_distance(point, ball.query.point) <= ball.limit, index);
    }
    queue.drain([&](const int* indices, int size) {
      use(indices, min(size, left));
      left -= size;
    });
  }
}

// Calls `use(indices, size)` with the ball's points among the candidates from `begin` to `end`.
template <GridConfig config, class Scalar, class Use>
VICINO_DEVICE void for_each_hit_list(const SearchParams& search, const void* sorted,
                                     const Ball<Scalar>& ball, int begin, int end, HitQueue queue,
                                     Use use) {
  using Walk = BallWalk<Scalar, config.in_flight>;
  static_assert(max_queued_cap + Walk::batch <= queue_capacity);
  const Walk start(ball, sorted, begin, end);
  if constexpr (config.cap != CapMethod::in_order) {
    hits_in_any_order<config.cap>(start, end, ball.cloud_size, search.cap, queue, use);
  } else if (const i64 repeats = (min(search.cap, end) - 1) / max_queued_cap;
             repeats * end <= 8 * i64{ball.cloud_size}) {
    // Most candidates miss, so `repeats` overstates the traversals several times.
    hits_in_order(start, ball.cloud_size, search.cap, queue, use);
  } else {
    hits_of_whole_cloud<Stored<config.coordinates.points>>(search, ball, queue, use);
  }
}

}  // namespace vicino::kernels
