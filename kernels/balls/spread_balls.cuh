// Pools a handful of balls with the whole GPU. Each warp scans a range of a query's cloud, and the
// results meet in global memory. One launch before initializes that, and one after stores it.
#pragma once

#include "balls/scan_balls.cuh"

namespace vicino::kernels {

// The query of blockIdx.x, for the slice of blockIdx.y.
template <ScanConfig config>
struct SpreadBall {
  using Pool = Collector<config.collector>;
  using Partials = typename Pool::Partials;
  static_assert(sizeof(Partials) <= config.collector.partials_bytes());

  Partials& partials;
  Cloud query_cloud;
  Cloud cloud;
  Pool pool;

  VICINO_DEVICE explicit SpreadBall(const SpreadParams& params)
      : partials(static_cast<Partials*>(params.partials)[blockIdx.x * gridDim.y + blockIdx.y]),
        query_cloud(params.scan.search.queries.batch.cloud_at(blockIdx.x)),
        cloud(params.scan.search.points.batch.cloud(query_cloud.id)) {
    pool.begin(params.scan.tensors, blockIdx.x, cloud.first_row);
  }
};

template <ScanConfig config>
VICINO_DEVICE void open_balls(const SpreadParams& params) {
  follow_previous_kernel();
  SpreadBall<config>::Pool::open(SpreadBall<config>(params).partials);
}

template <ScanConfig config>
VICINO_DEVICE void spread_balls(const SpreadParams& params) {
  using Scalar = Stored<config.coordinates.scalar()>;
  using PointType = Stored<config.coordinates.points>;
  using QueryType = Stored<config.coordinates.queries>;
  __shared__ int queues[config.warps][queue_capacity];
  const int warp = warp_id();
  int* queue = pinned_shared(queues[warp]);
  follow_previous_kernel();

  const SearchParams& search = params.scan.search;
  SpreadBall<config> ball(params);
  const Cloud& cloud = ball.cloud;
  const Point<Scalar> query[1]{
      search.queries.point<Scalar, QueryType>(ball.query_cloud, blockIdx.x)};
  const PointType* start = search.points.xyz.start_of<PointType>(cloud);
  for (int first = (blockIdx.z * config.warps + warp) * scan_round; first < cloud.size;
       first += gridDim.z * config.warps * scan_round) {
    u32 hits[1] = {};
    test_round<config>(start + first * search.points.xyz.row_stride, search.points,
                       min(scan_round, cloud.size - first), query,
                       static_cast<Scalar>(search.limit), hits);
    collect_round(params.scan, cloud, first, hits[0], queue, ball.pool);
  }
  ball.pool.merge_into(ball.partials);
}

template <ScanConfig config>
VICINO_DEVICE void close_balls(const SpreadParams& params) {
  follow_previous_kernel();
  SpreadBall<config> ball(params);
  ball.pool.store(ball.partials, params.scan.tensors, blockIdx.x);
}

}  // namespace vicino::kernels
