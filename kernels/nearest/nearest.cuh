// The k nearest points. A warp takes one query, and walks the tree once for each list of them.
#pragma once

#include "index/wide.cuh"
#include "nearest/long_list.cuh"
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
  int row;

  VICINO_DEVICE WarpQuery(const NearestParams& params, int row) : row(row) {
    const Cloud query_cloud = params.queries.batch.cloud_at(row);
    point = params.queries.point<Scalar, Stored<types.queries>>(query_cloud, row);
    cloud = params.points.batch.cloud(query_cloud.id);
  }
};

// One query's search for the nearest points that are beyond `floor`.
template <class List, class Further>
struct Search {
  using Scalar = typename Further::Scalar;

  Cloud cloud;
  Point<Scalar> query;
  Further further;
  Neighbour<Scalar> floor;
  List list;

  VICINO_DEVICE const Neighbour<Scalar>& bound() const { return list.last(); }

  VICINO_DEVICE void offer(bool exists, const Point<Scalar>& point, int index) {
    const Neighbour<Scalar> neighbour{
        further.added_to(squared_distance(point, query), exists, index, bound().distance), index};
    list.offer(exists & floor.nearer_than(neighbour), neighbour);
  }
};

// All lanes call `use(rank, neighbour)` together. A lane's rank may be past k, and a missing
// neighbour has no_index. Returns the k-th's distance, or the limit if it is missing.
template <NearestConfig config, class Use>
VICINO_DEVICE auto for_each_nearest(const NearestParams& params,
                                    const WarpQuery<config.coordinates>& query, Use use) {
  using Scalar = Stored<config.coordinates.scalar()>;
  using List = Choose<config.long_list, LongList<Scalar, long_list_length>, NearestList<Scalar>>;
  using Further = FurtherAxes<config.coordinates, config.wide>;
  __shared__ typename List::Queue queues[tree_warps];
  auto& queue = queues[warp_id()];
  const Further further(params.points, query.cloud, params.queries, query.row);
  Neighbour<Scalar> floor = Neighbour<Scalar>::within_all();
  bool more = query.point.valid() && further.are_valid();
  for (int done = 0; done < params.k; done += List::length) {
    const int wanted = min(List::length, params.k - done);
    Search<List, Further> search{query.cloud,
                                 query.point,
                                 further,
                                 floor,
                                 {wanted, queue, static_cast<Scalar>(params.limit)}};
    if (more) offer_points<config>(params, search);
    search.list.finish();
    for (int first = 0; first < (config.long_list ? wanted : 1); first += 32)
      use(done + first + lane_id(), search.list.mine(first));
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
