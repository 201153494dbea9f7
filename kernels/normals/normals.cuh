// Normals by PCA. A warp accumulates the moments of a query's neighbours as it finds them, for a
// few queries in turn. Then one warp solves the block's eigenproblems, one in each lane.
#pragma once

#include "nearest/nearest.cuh"
#include "normals/plane.hpp"

namespace vicino::kernels {

// What a search leaves for the solver, in shared memory. Offsets are from the first neighbour.
template <class Scalar>
struct Neighbourhood {
  Moments moments;
  Point<Scalar> origin;
  Point<Scalar> query;
  Scalar reach;
};

// Adds up each of eight values over the lanes. Lane l gets the total of value l / 4, and since each
// step halves the values that a lane holds, it takes 9 exchanges and not 40.
VICINO_DEVICE double totals_of_eight(double (&values)[8]) {
  VICINO_UNROLL
  for (int half = 4; half > 0; half /= 2) {
    const bool upper = (lane_id() & 4 * half) != 0;
    VICINO_UNROLL
    for (int i = 0; i < half; ++i) {
      const double sent = upper ? values[i] : values[half + i];
      values[i] = (upper ? values[half + i] : values[i]) + from_partner(sent, 4 * half);
    }
  }
  values[0] += from_partner(values[0], 2);
  return values[0] + from_partner(values[0], 1);
}

VICINO_DEVICE void add_lanes(Moments& total, const Moments& mine) {
  const auto& [squares, products] = mine.products;
  double first[8]{mine.sum.x, mine.sum.y, mine.sum.z, squares.x,
                  squares.y,  squares.z,  products.x, products.y};
  const double one_of_first = totals_of_eight(first);
  double last = products.z;
  VICINO_UNROLL
  for (int step = 16; step > 0; step /= 2) last += from_partner(last, step);
  const int count = warp_sum(mine.count);

  __syncwarp();
  if (lane_id() % 4 == 0) reinterpret_cast<double*>(&total.sum)[lane_id() / 4] += one_of_first;
  if (lane_id() == 0) {
    total.products.products.z += last;
    total.count += count;
  }
}

template <class Scalar>
struct BallMoments {
  Cloud cloud;
  Point<Scalar> query;
  Scalar limit;
  Point<Scalar> origin = Point<Scalar>::invalid();
  Moments mine{};

  VICINO_DEVICE Neighbour<Scalar> bound() const { return {limit, no_index}; }

  VICINO_DEVICE void offer(bool exists, const Point<Scalar>& point, int /*index*/) {
    const bool inside = exists && squared_distance(point, query) <= limit;
    const u32 lanes = ballot(inside);
    if (lanes == 0) return;
    if (!origin.valid()) origin = from_lane(point, __ffs(lanes) - 1);
    if (inside) mine.add(Vector3::of(point) - Vector3::of(origin));
  }
};

template <NormalsConfig config, class Scalar>
VICINO_DEVICE void gather_moments(const NearestParams& search, int row,
                                  Neighbourhood<Scalar>& found) {
  constexpr CoordinateTypes types = config.search.coordinates;
  const WarpQuery<types> query(search, row);
  auto reach = static_cast<Scalar>(search.limit);
  if constexpr (config.whole_ball) {
    BallMoments<Scalar> ball{query.cloud, query.point, reach};
    if (query.point.valid()) offer_points<config.search>(search, ball);
    add_lanes(found.moments, ball.mine);
  } else {
    reach = for_each_nearest<config.search>(
        search, query, [&](int rank, const Neighbour<Scalar>& neighbour) {
          const bool exists = rank < search.k && neighbour.index != no_index;
          const auto point = search.points.point<Scalar, Stored<config.search.coordinates.points>>(
              query.cloud, query.cloud.first_row + (exists ? neighbour.index : -1));
          if (rank == 0) found.origin = point;
          __syncwarp();
          Moments mine{};
          if (exists) mine.add(Vector3::of(point) - Vector3::of(found.origin));
          add_lanes(found.moments, mine);
        });
  }
  if (lane_id() == 0) {
    found.query = query.point;
    found.reach = reach;
  }
}

template <NormalsConfig config>
VICINO_DEVICE void find_normals(const NormalsParams& params) {
  using Scalar = Stored<config.search.coordinates.scalar()>;
  __shared__ Neighbourhood<Scalar> found[tree_warps * most_normals_per_warp];
  __shared__ int drawn;
  const int first = blockIdx.x * tree_warps * params.queries_per_warp;
  const int count =
      min(tree_warps * params.queries_per_warp, params.search.queries.batch.rows - first);
  if (threadIdx.x < count) found[threadIdx.x].moments = {};
  if (threadIdx.x == 0) drawn = tree_warps;
  __syncthreads();
  follow_previous_kernel();
  for (int next = warp_id(); next < count; next = from_lane(next, 0)) {
    gather_moments<config>(params.search, first + next, found[next]);
    if (lane_id() == 0) next = atomicAdd(&drawn, 1);
  }
  __syncthreads();
  if (threadIdx.x >= count) return;
  const Neighbourhood<Scalar>& mine = found[threadIdx.x];
  mine.moments.store(params, first + threadIdx.x, mine.query, mine.reach);
}

}  // namespace vicino::kernels
