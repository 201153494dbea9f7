// The k nearest points. A warp takes one query, and walks the tree once for each 32 neighbours.
#pragma once

#include "nearest/nearest_list.cuh"
#include "nearest/walk.cuh"
#include "ptx/launch.cuh"

namespace vicino::kernels {

// The query that a warp is serving.
template <CoordinateTypes types>
struct WarpQuery {
  using Scalar = Stored<types.scalar()>;

  Cloud cloud;  // of the points
  Point<Scalar> point;

  VICINO_DEVICE WarpQuery(const NearestParams& params, int row) {
    const Cloud query_cloud = params.queries.batch.cloud_at(row);
    point = params.queries.point<Scalar, Stored<types.queries>>(query_cloud, row);
    cloud = params.points.batch.cloud(query_cloud.id);
  }
};

// One query's search for the nearest points that are beyond `floor`.
template <class Scalar>
struct Search {
  Cloud cloud;
  Point<Scalar> query;
  Neighbour<Scalar> floor;
  NearestList<Scalar> list;

  VICINO_DEVICE const Neighbour<Scalar>& bound() const { return list.last(); }

  VICINO_DEVICE void offer(bool exists, const Point<Scalar>& point, int index) {
    const Neighbour<Scalar> neighbour{squared_distance(point, query), index};
    list.offer(exists & floor.nearer_than(neighbour), neighbour);
  }
};

// All lanes call `use(rank, neighbour)` together. A lane's rank may be past k, and a missing
// neighbour has no_index. Returns the k-th's distance, or the limit if it is missing.
template <NearestConfig config, class Use>
VICINO_DEVICE auto for_each_nearest(const NearestParams& params,
                                    const WarpQuery<config.coordinates>& query, Use use) {
  using Scalar = Stored<config.coordinates.scalar()>;
  __shared__ typename NearestList<Scalar>::Queue queues[tree_warps];
  auto& queue = queues[warp_id()];
  Neighbour<Scalar> floor = Neighbour<Scalar>::within_all();
  bool more = query.point.valid();
  for (int done = 0; done < params.k; done += 32) {
    const int wanted = min(32, params.k - done);
    Search<Scalar> search{
        query.cloud, query.point, floor, {wanted, queue, static_cast<Scalar>(params.limit)}};
    if (more) offer_points<config>(params, search);
    search.list.finish();
    use(done + lane_id(), search.list.mine());
    floor = search.list.last();
    more = floor.index != no_index;
  }
  return floor.distance;
}

template <class Scalar>
VICINO_DEVICE void store_neighbour(const NearestParams& params, int row, int rank,
                                   const Neighbour<Scalar>& found) {
  if (rank >= params.k) return;
  const i64 at = i64{row} * params.k + rank;
  const bool exists = found.index != no_index;
  params.indices[at] = exists ? found.index : -1;
  static_cast<Scalar*>(params.distances)[at] = exists ? found.distance : infinity<Scalar>();
}

template <NearestConfig config>
VICINO_DEVICE void find_nearest(const NearestParams& params) {
  follow_previous_kernel();
  const int row = blockIdx.x * tree_warps + warp_id();
  if (row >= params.queries.batch.rows) return;
  for_each_nearest<config>(params, {params, row}, [&](int rank, const auto& found) {
    store_neighbour(params, row, rank, found);
  });
}

}  // namespace vicino::kernels
