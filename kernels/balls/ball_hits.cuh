// Turns a ball's candidates in the grid into lists of hits. See docs/internals/balls.md.
#pragma once

#include "balls/ball_walk.cuh"
#include "balls/hit_queue.cuh"

namespace vicino::kernels {

template <CapMethod method, class Walk, class Queue, class Use>
VICINO_DEVICE void hits_in_any_order(const Walk& start, int bound, int cap, Queue queue, Use use) {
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
template <class Walk, class Queue, class Use>
VICINO_DEVICE void hits_in_order(const Walk& start, int cloud_size, int cap, Queue queue, Use use) {
  for (int floor = 0; cap > 0 && floor < cloud_size; cap -= Queue::most_kept) {
    int bound = cloud_size;
    for (Walk walk = start; !walk.done();) {
      do {
        walk.step(bound, [&](bool hit, int index) { queue.push(hit && index >= floor, index); });
      } while (!walk.done() && queue.has_room_for(Walk::batch));
      bound = queue.keep_lowest(min(cap, Queue::most_kept), bound);
    }
    queue.sort();
    queue.drain(use);
    floor = bound;
  }
}

// Makes the same lists by scanning the cloud, and returns whether it finished. Under a cap that the
// queue can hold, it gives up after `scan_limit` points, before any call of `use`.
template <class T, class Further, class Scalar, class Queue, class Use>
VICINO_DEVICE bool hits_of_whole_cloud(const SearchParams& search, const Ball<Scalar>& ball,
                                       int scan_limit, Queue queue, Use use) {
  constexpr int in_flight = 2;
  const Cloud cloud = ball.cloud();
  const Further further(search.points, cloud, search.queries, ball.query.row);
  for (int first = 0, left = search.cap; first < cloud.size && left > 0;) {
    for (; first < cloud.size && queue.size() < left && queue.has_room_for(32 * in_flight);
         first += 32 * in_flight) {
      if (first >= scan_limit) return false;
      Point<Scalar> points[in_flight];
      VICINO_UNROLL
      for (int i = 0; i < in_flight; ++i) {
        points[i] =
            search.points.point<Scalar, T>(cloud, cloud.first_row + first + 32 * i + lane_id());
      }
      VICINO_UNROLL
      for (int i = 0; i < in_flight; ++i) {
        const int index = first + 32 * i + lane_id();
        const Scalar in_xyz = squared_distance(points[i], ball.query.point);
        const bool near =
            further.added_to(in_xyz, points[i].valid(), index, ball.limit) <= ball.limit;
        queue.push(near && points[i].valid(), index);
      }
    }
    queue.drain([&](const int* indices, int size) {
      use(indices, min(size, left));
      left -= size;
    });
  }
  return true;
}

// How many of a cloud's first points to test before turning to the grid.
template <GridConfig config>
VICINO_DEVICE int scan_limit_for(int cap, int candidates, int cloud_size) {
  constexpr int most_kept = config.queue / 2;
  if (config.cap == CapMethod::in_order && cap > most_kept) {
    // Most candidates miss, so `repeats` overstates the number of traversals several times.
    const i64 repeats = (min(cap, candidates) - 1) / most_kept;
    return repeats * candidates > 8 * i64{cloud_size} ? no_index : 0;
  }
  // A ball that may hold much of its cloud probably reaches its cap among the first points.
  const int few = 8 * cap + 64;
  const bool likely = candidates > 4 * few && i64{few} * candidates >= i64{cap} * cloud_size;
  return config.skips_crowds && likely ? few : 0;
}

// Calls `use(indices, size)` with the ball's points among the candidates from `begin` to `end`.
template <GridConfig config, class Scalar, class Use>
VICINO_DEVICE void for_each_hit_list(const SearchParams& search, const GridAccess& grid,
                                     const Ball<Scalar>& ball, int begin, int end, int* storage,
                                     Use use) {
  using Further = FurtherAxes<config.coordinates, config.wide>;
  using Walk = BallWalk<Further, config.in_flight, config.skips_crowds>;
  const HitQueue<config.queue> queue(storage);
  static_assert(config.queue / 2 >= Walk::batch);
  if constexpr (config.cap == CapMethod::in_order || config.skips_crowds) {
    using T = Stored<config.coordinates.points>;
    const int scan_limit = scan_limit_for<config>(search.cap, end, ball.cloud_size);
    if (scan_limit > 0 && hits_of_whole_cloud<T, Further>(search, ball, scan_limit, queue, use))
      return;
  }
  const Walk start(search, ball, grid, begin, end);
  if constexpr (config.cap == CapMethod::in_order) {
    hits_in_order(start, ball.cloud_size, search.cap, queue, use);
  } else {
    hits_in_any_order<config.cap>(start, ball.cloud_size, search.cap, queue, use);
  }
}

}  // namespace vicino::kernels
