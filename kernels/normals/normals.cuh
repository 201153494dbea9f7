// Normals. A warp adds up the moments of a query's neighbours as it finds them. Then one warp
// solves for all of the block's queries, a lane each.
#pragma once

#include "nearest/nearest.cuh"
#include "normals/plane.hpp"

namespace vicino::kernels {

// Each lane has some of the neighbours. All count from the first.
template <class Scalar>
class WarpMoments {
 public:
  VICINO_DEVICE void add(bool exists, const Point<Scalar>& point) {
    const u32 lanes = ballot(exists);
    if (lanes == 0) return;
    if (!origin_.valid()) origin_ = from_lane(point, __ffs(lanes) - 1);
    if (exists) mine_.add(Vector3::of(point) - Vector3::of(origin_));
  }

  VICINO_DEVICE Moments total() const {
    return {warp_sum(mine_.count),
            sum(mine_.sum),
            {sum(mine_.products.squares), sum(mine_.products.products)}};
  }

 private:
  VICINO_DEVICE static Vector3 sum(Vector3 v) {
    VICINO_UNROLL
    for (int step = 16; step > 0; step /= 2) {
      v = v + Vector3{from_partner(v.x, step), from_partner(v.y, step), from_partner(v.z, step)};
    }
    return v;
  }

  Point<Scalar> origin_ = Point<Scalar>::invalid();
  Moments mine_{};
};

template <class Scalar>
struct BallMoments {
  Cloud cloud;
  Point<Scalar> query;
  Scalar limit;
  WarpMoments<Scalar>& moments;

  VICINO_DEVICE Scalar reach() const { return limit; }

  VICINO_DEVICE void offer(bool exists, const Point<Scalar>& point, int /*index*/) {
    moments.add(exists && squared_distance(point, query) <= limit, point);
  }
};

template <NormalsConfig config>
VICINO_DEVICE void find_normals(const NormalsParams& params) {
  constexpr CoordinateTypes types = config.search.coordinates;
  using Scalar = Stored<types.scalar()>;
  __shared__ Moments totals[tree_warps];
  __shared__ Point<Scalar> queries[tree_warps];
  __shared__ Scalar reaches[tree_warps];
  follow_previous_kernel();
  const NearestParams& search = params.search;
  if (WarpQuery<types> query; query.load(search)) {
    WarpMoments<Scalar> moments;
    auto reach = static_cast<Scalar>(search.limit);
    if constexpr (config.whole_ball) {
      BallMoments<Scalar> ball{query.cloud, query.point, reach, moments};
      if (query.point.valid()) offer_points<config.search>(search, ball);
    } else {
      reach = for_each_nearest<config.search>(
          search, query, [&](int rank, const Neighbour<Scalar>& found) {
            const bool exists = rank < search.k && found.index != no_index;
            const int row = query.cloud.first_row + (exists ? found.index : -1);
            moments.add(exists,
                        search.points.point<Scalar, Stored<config.search.coordinates.points>>(
                            query.cloud, row));
          });
    }
    const Moments total = moments.total();
    if (lane_id() == 0) {
      totals[query.row % tree_warps] = total;
      queries[query.row % tree_warps] = query.point;
      reaches[query.row % tree_warps] = reach;
    }
  }
  __syncthreads();
  const int row = blockIdx.x * tree_warps + threadIdx.x;
  if (threadIdx.x < tree_warps && row < search.queries.batch.rows) {
    totals[threadIdx.x].store(params, row, queries[threadIdx.x], reaches[threadIdx.x]);
  }
}

}  // namespace vicino::kernels
