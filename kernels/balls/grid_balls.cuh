// Searches balls through the hashed grid. A block takes up to 32 queries: its first warp looks up
// their candidates, then all its warps share the work.
#pragma once

#include "balls/ball_hits.cuh"
#include "balls/ball_sizes.cuh"
#include "balls/block_tasks.cuh"
#include "balls/collectors.cuh"
#include "balls/helpers.cuh"
#include "ptx/launch.cuh"

namespace vicino::kernels {

template <GridConfig config, class Tensors, class Scalar>
VICINO_DEVICE int look_up_query(const GridParams<Tensors>& params, int number, Ball<Scalar>& ball) {
  const Clouds& queries = params.search.queries;
  Record<Scalar> query{{}, number};
  if (params.grid.sorted_queries != nullptr) {
    query = static_cast<const Record<Scalar>*>(params.grid.sorted_queries)[number];
  }
  const Cloud query_cloud = queries.batch.cloud_at(query.row);
  if (params.grid.sorted_queries == nullptr) {
    query.point = queries.point<Scalar, Stored<config.coordinates.queries>>(query_cloud, number);
  }
  const Cloud cloud = params.search.points.batch.cloud(query_cloud.id);
  ball.source = Collector<config.collector>::source(params.tensors, cloud);
  return ball.look_up(params.grid.lookup, query, cloud, params.search.limit);
}

// A block's shared memory.
template <GridConfig config>
struct GridBlock {
  using Partials = typename Collector<config.collector>::Partials;
  static constexpr bool splits = config.cap == CapMethod::none && config.collector.splits();
  // As many as fit beside the queues in 48 KiB, which every GPU allows.
  static constexpr int slot_count =
      splits ? clamp<int>(10240 / sizeof(Partials), 1, config.warps) : 1;

  Ball<Stored<config.coordinates.scalar()>> balls[32];
  BlockTasks tasks;
  BallShard shard;  // of a helper block
  int skipped;      // the ball's candidates before that shard
  Partials slots[slot_count];
  alignas(16) int queues[config.warps][config.queue];
};

// One warp looks up the block's queries. A helper block gets one shard of a ball, or nothing.
template <GridConfig config, class Tensors>
VICINO_DEVICE void plan_block(const GridParams<Tensors>& params, GridBlock<config>& shared,
                              bool helps) {
  const Tensors& tensors = params.tensors;
  const GridAccess& grid = params.grid;
  const Helpers<Collector<config.collector>> helpers(params.helpers);
  auto& ball = shared.balls[lane_id()];
  int query = blockIdx.x * grid.queries_per_block + lane_id();
  bool exists = lane_id() < grid.queries_per_block && query < params.search.queries.batch.rows;
  BallShard shard{};
  if (helps) {
    shard = helpers.wait_for_shard();
    query = shard.query;
    exists = lane_id() == 0 && query >= 0;
  }
  int candidates = exists ? look_up_query<config>(params, query, ball) : 0;
  if (helps) {
    const Stretch share = exists ? helpers.range_of(shard, candidates) : Stretch{};
    candidates = share.end - share.begin;
    if (lane_id() == 0) {
      shared.shard = shard;
      shared.skipped = share.begin;
    }
  } else if (config.helped && helpers.offer(query, candidates)) {
    exists = false;
    candidates = 0;
  }
  if constexpr (same<Tensors, FetchTensors>) {
    if (tensors.sizes.counts != nullptr && !balls_are_small(tensors.sizes)) candidates = 0;
  }
  if constexpr (same<Tensors, ListTensors>) {
    if (candidates > 0 && tensors.leaves_out(ball.query.row)) candidates = 0;
  }
  shared.tasks.plan(config.warps, GridBlock<config>::slot_count, exists, candidates,
                    GridBlock<config>::splits ? grid.piece : no_cap);
}

template <GridConfig config, class Tensors>
VICINO_DEVICE void grid_balls(const GridParams<Tensors>& params) {
  using Pool = Collector<config.collector>;
  constexpr bool splits = GridBlock<config>::splits;
  __shared__ GridBlock<config> shared;
  GridBlock<config>& pinned = *pinned_shared(&shared);
  auto& [balls, tasks, shard, skipped, slots, queues] = pinned;
  const Tensors& tensors = params.tensors;
  const GridAccess& grid = params.grid;

  const Helpers<Pool> helpers(params.helpers);
  const bool helps = config.helped && blockIdx.x >= params.helpers.first_block;
  static_assert(!config.helped || Helpers<Pool>::totals_bytes <= config.collector.partials_bytes());

  const int warp = warp_id();
  if (splits && warp < GridBlock<config>::slot_count) Pool::open(slots[warp]);
  follow_previous_kernel();
  if (grid.gate.is_shut()) return;
  if (warp == 0) plan_block<config>(params, pinned, helps);
  __syncthreads();

  int* queue = pinned_shared(queues[warp]);
  for (TaskCursor cursor(tasks, grid.piece); !cursor.done(); cursor.advance()) {
    const Task task = cursor.task();
    const auto& ball = balls[task.query];
    const int offset = helps ? skipped : 0;
    Pool pool;
    pool.begin(tensors, ball.query.row, ball.first_row);
    for_each_hit_list<config>(
        params.search, grid, ball, offset + task.begin, offset + task.end, queue,
        [&](const int* indices, int size) { pool.add(tensors, ball.source, indices, size); });
    if (helps) {
      pool.merge_into(helpers.partials(shard));
    } else if (splits && task.slot >= 0) {
      pool.merge_into(slots[task.slot]);
    } else {
      pool.store(tensors, ball.query.row);
    }
  }

  if (helps) {
    __syncthreads();
    if (warp > 0 || shard.query < 0 || !helpers.finish(shard)) return;
    Pool pool;
    pool.begin(tensors, balls[0].query.row, balls[0].first_row);
    return pool.store(helpers.partials(shard), tensors, balls[0].query.row);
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
