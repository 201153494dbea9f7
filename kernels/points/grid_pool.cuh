// Ball pooling through the hashed grid. A block takes up to 32 queries: its first warp looks up
// their candidates, then all its warps share the work.
#pragma once

#include "points/ball_walk.cuh"
#include "points/block_tasks.cuh"
#include "points/hit_queue.cuh"
#include "points/row_pool.cuh"
#include "ptx/launch.cuh"

namespace vicino::kernels {

template <GridConfig config, class Scalar>
VICINO_DEVICE int look_up_query(const GridPoolParams& params, int number, Ball<Scalar>& ball) {
  const Clouds& queries = params.pool.queries;
  Record<Scalar> query{{}, number};
  if (params.sorted_queries != nullptr) {
    query = static_cast<const Record<Scalar>*>(params.sorted_queries)[number];
  }
  const Cloud own = queries.batch.cloud_at(query.row);
  if (params.sorted_queries == nullptr) {
    query.point = queries.point<Scalar, Stored<config.coordinates.queries>>(own, number);
  }
  const Cloud cloud = params.pool.points.batch.cloud(own.id);
  ball.features = params.pool.features.start_of<Stored<config.rows.type>>(cloud);
  return ball.look_up(params.grid, query, cloud, params.pool.limit);
}

// Pools the ball's points among the task's candidates.
template <GridConfig config, class Scalar>
VICINO_DEVICE void pool_task(const GridPoolParams& params, const Ball<Scalar>& ball,
                             const Task& task, HitQueue queue, RowPool<config.rows>& pool) {
  using Walk = BallWalk<Scalar, config.in_flight>;
  static_assert(max_queued_cap + Walk::batch <= queue_capacity);
  const Walk start(ball, params.sorted_points, task.begin, task.end);
  const int cap = params.pool.cap;
  int bound = ball.cloud_size;

  if constexpr (config.cap == CapMethod::recounting) {
    const auto count_below = [&](int middle) {
      int count = 0;
      for (Walk walk = start; !walk.done();) {
        walk.step(middle, [&](bool hit, int) { count += hit; });
      }
      return warp_sum(count);
    };
    if (task.end > cap && count_below(bound) > cap) {
      bound = bound_of_lowest(cap, bound, count_below);
    }
  }

  for (Walk walk = start; !walk.done();) {
    do {
      walk.step(bound, [&](bool hit, int index) { queue.push(hit, index); });
    } while (!walk.done() && queue.has_room_for(Walk::batch));

    if constexpr (config.cap == CapMethod::in_queue) {
      bound = queue.keep_lowest(cap, bound);
      if (!walk.done()) continue;
    }
    queue.drain([&](const int* indices, int size) {
      pool.add(params.pool.features, static_cast<const Stored<config.rows.type>*>(ball.features),
               indices, size);
    });
  }
}

template <GridConfig config>
VICINO_DEVICE void grid_pool(const GridPoolParams& params) {
  using Pool = RowPool<config.rows>;
  constexpr bool splits = config.cap == CapMethod::none;
  // As many as fit beside the queues in 48 KiB, which every card allows.
  constexpr int meeting_count =
      splits ? clamp<int>(10240 / sizeof(typename Pool::Meeting), 1, config.warps) : 1;
  struct Shared {
    Ball<Stored<config.coordinates.scalar()>> balls[32];
    BlockTasks tasks;
    typename Pool::Meeting meetings[meeting_count];
    int queues[config.warps][queue_capacity];
  };
  __shared__ Shared shared;
  auto& [balls, tasks, meetings, queues] = *pinned_shared(&shared);

  const int warp = warp_id();
  if (splits && warp < meeting_count) Pool::open(meetings[warp]);
  follow_previous_kernel();
  if (warp == 0) {
    const int first = blockIdx.x * params.queries_per_block;
    const int queries = min(params.queries_per_block, params.pool.queries.batch.rows - first);
    int candidates = 0;
    if (lane_id() < queries) {
      candidates = look_up_query<config>(params, first + lane_id(), balls[lane_id()]);
    }
    tasks.plan(config.warps, meeting_count, queries, candidates, splits ? params.piece : no_cap);
  }
  __syncthreads();

  int* queue = pinned_shared(queues[warp]);
  for (TaskCursor cursor(tasks, params.piece); !cursor.done(); cursor.advance()) {
    const Task task = cursor.task();
    Pool pool;
    pool_task<config>(params, balls[task.query], task, HitQueue(queue), pool);
    if (splits && task.meeting >= 0) {
      pool.bring_to(meetings[task.meeting]);
    } else {
      pool.store(params.pool, balls[task.query].query.row);
    }
  }

  if (!splits || tasks.split == 0) return;
  __syncthreads();
  const int query = tasks.query_at_meeting(warp);
  if (query >= 0) Pool::store(meetings[warp], params.pool, balls[query].query.row);
}

}  // namespace vicino::kernels
