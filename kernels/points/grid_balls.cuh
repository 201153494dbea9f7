// Searches balls through the hashed grid. A block takes up to 32 queries: its first warp looks up
// their candidates, then all its warps share the work.
#pragma once

#include "points/ball_hits.cuh"
#include "points/block_tasks.cuh"
#include "points/census.cuh"
#include "points/collectors.cuh"
#include "ptx/launch.cuh"

namespace vicino::kernels {

template <GridConfig config, class Job, class Scalar>
VICINO_DEVICE int look_up_query(const GridParams<Job>& params, int number, Ball<Scalar>& ball) {
  const Clouds& queries = params.search.queries;
  Record<Scalar> query{{}, number};
  if (params.grid.sorted_queries != nullptr) {
    query = static_cast<const Record<Scalar>*>(params.grid.sorted_queries)[number];
  }
  const Cloud own = queries.batch.cloud_at(query.row);
  if (params.grid.sorted_queries == nullptr) {
    query.point = queries.point<Scalar, Stored<config.coordinates.queries>>(own, number);
  }
  const Cloud cloud = params.search.points.batch.cloud(own.id);
  ball.source = Collector<config.collector>::source(params.job, cloud);
  return ball.look_up(params.grid.lookup, query, cloud, params.search.limit);
}

template <GridConfig config, class Job>
VICINO_DEVICE void grid_balls(const GridParams<Job>& params) {
  using Pool = Collector<config.collector>;
  constexpr bool splits = config.cap == CapMethod::none && config.collector.splits();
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
  const Job& job = params.job;
  const GridAccess& grid = params.grid;

  const int warp = warp_id();
  if (splits && warp < meeting_count) Pool::open(meetings[warp]);
  follow_previous_kernel();
  if (warp == 0) {
    const int first = blockIdx.x * grid.queries_per_block;
    const int queries = min(grid.queries_per_block, params.search.queries.batch.rows - first);
    int candidates = 0;
    if (lane_id() < queries) {
      candidates = look_up_query<config>(params, first + lane_id(), balls[lane_id()]);
    }
    if constexpr (same<Job, FetchJob>) {
      if (job.census.counts != nullptr && !balls_are_small(job.census)) candidates = 0;
    }
    tasks.plan(config.warps, meeting_count, queries, candidates, splits ? grid.piece : no_cap);
  }
  __syncthreads();

  int* queue = pinned_shared(queues[warp]);
  for (TaskCursor cursor(tasks, grid.piece); !cursor.done(); cursor.advance()) {
    const Task task = cursor.task();
    const auto& ball = balls[task.query];
    Pool pool;
    pool.begin(job, ball.query.row, ball.first_row);
    for_each_hit_list<config>(
        params.search, grid.sorted_points, ball, task.begin, task.end, HitQueue(queue),
        [&](const int* indices, int size) { pool.add(job, ball.source, indices, size); });
    if (splits && task.meeting >= 0) {
      pool.bring_to(meetings[task.meeting]);
    } else {
      pool.store(job, ball.query.row);
    }
  }

  if (!splits || tasks.split == 0) return;
  __syncthreads();
  const int query = tasks.query_at_meeting(warp);
  if (query < 0) return;
  Pool pool;
  pool.begin(job, balls[query].query.row, balls[query].first_row);
  pool.store(meetings[warp], job, balls[query].query.row);
}

}  // namespace vicino::kernels
