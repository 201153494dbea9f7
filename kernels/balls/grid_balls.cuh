// Searches balls through the hashed grid. A block takes up to 32 queries: its first warp looks up
// their candidates, then all its warps share the work.
#pragma once

#include "balls/ball_hits.cuh"
#include "balls/ball_sizes.cuh"
#include "balls/block_tasks.cuh"
#include "balls/collectors.cuh"
#include "ptx/launch.cuh"

namespace vicino::kernels {

template <GridConfig config, class Tensors, class Scalar>
VICINO_DEVICE int look_up_query(const GridParams<Tensors>& params, int number, Ball<Scalar>& ball) {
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
  ball.source = Collector<config.collector>::source(params.tensors, cloud);
  return ball.look_up(params.grid.lookup, query, cloud, params.search.limit);
}

template <GridConfig config, class Tensors>
VICINO_DEVICE void grid_balls(const GridParams<Tensors>& params) {
  using Pool = Collector<config.collector>;
  constexpr bool splits = config.cap == CapMethod::none && config.collector.splits();
  // As many as fit beside the queues in 48 KiB, which every card allows.
  constexpr int slot_count =
      splits ? clamp<int>(10240 / sizeof(typename Pool::Partials), 1, config.warps) : 1;
  struct Shared {
    Ball<Stored<config.coordinates.scalar()>> balls[32];
    BlockTasks tasks;
    typename Pool::Partials slots[slot_count];
    alignas(16) int queues[config.warps][config.queue];
  };
  __shared__ Shared shared;
  auto& [balls, tasks, slots, queues] = *pinned_shared(&shared);
  const Tensors& tensors = params.tensors;
  const GridAccess& grid = params.grid;

  const int warp = warp_id();
  if (splits && warp < slot_count) Pool::open(slots[warp]);
  follow_previous_kernel();
  if (warp == 0) {
    const int first = blockIdx.x * grid.queries_per_block;
    const int queries = min(grid.queries_per_block, params.search.queries.batch.rows - first);
    int candidates = 0;
    if (lane_id() < queries) {
      candidates = look_up_query<config>(params, first + lane_id(), balls[lane_id()]);
    }
    if constexpr (same<Tensors, FetchTensors>) {
      if (tensors.sizes.counts != nullptr && !balls_are_small(tensors.sizes)) candidates = 0;
    }
    if constexpr (same<Tensors, ListTensors>) {
      if (candidates > 0 && tensors.leaves_out(balls[lane_id()].query.row)) candidates = 0;
    }
    tasks.plan(config.warps, slot_count, queries, candidates, splits ? grid.piece : no_cap);
  }
  __syncthreads();

  int* queue = pinned_shared(queues[warp]);
  for (TaskCursor cursor(tasks, grid.piece); !cursor.done(); cursor.advance()) {
    const Task task = cursor.task();
    const auto& ball = balls[task.query];
    Pool pool;
    pool.begin(tensors, ball.query.row, ball.first_row);
    for_each_hit_list<config>(
        params.search, grid, ball, task.begin, task.end, queue,
        [&](const int* indices, int size) { pool.add(tensors, ball.source, indices, size); });
    if (splits && task.slot >= 0) {
      pool.merge_into(slots[task.slot]);
    } else {
      pool.store(tensors, ball.query.row);
    }
  }

  if (!splits || tasks.split == 0) return;
  __syncthreads();
  const int query = tasks.query_in_slot(warp);
  if (query < 0) return;
  Pool pool;
  pool.begin(tensors, balls[query].query.row, balls[query].first_row);
  pool.store(slots[warp], tensors, balls[query].query.row);
}

}  // namespace vicino::kernels
