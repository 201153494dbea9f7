// The k nearest in many dimensions. A matrix product gives lower bounds of the distances, each
// query keeps the points of its lowest bounds, and those are measured. Where that proves nothing,
// the query's first index becomes no_index, and nearest_wide.cuh measures every point.
#pragma once

#include "nearest/nearest.cuh"
#include "nearest/shortlist.hpp"

namespace vicino::kernels {

// A block's product of its queries with 128 points, 32 axes at a time.
template <CoordinateTypes types>
struct BoundProduct {
  using Scalar = Stored<types.scalar()>;
  static constexpr int n = shortlist_queries;
  static constexpr int each = 4;  // points a lane

  // In shared memory. Loads have a lane on each axis, and products a lane on each point.
  struct Tile {
    Pack<float, each> points[32][33];
    Pack<float, n> queries[shortlist_warps][32];
  };

  const NearestParams& params;
  const Cloud& cloud;
  const QueryGroup& group;
  Tile& tile;
  int warp = warp_id();

  // Of the group's queries, the last stands in for those that are missing.
  VICINO_DEVICE Scalar of_query(int number, int axis) const {
    const int index = group.first_row - group.cloud.first_row + min(number, group.members - 1);
    return params.queries.coordinate<Scalar, Stored<types.queries>>(group.cloud, index, axis);
  }

  // Any centre is right, and a near one makes the bounds tight.
  VICINO_DEVICE Scalar centre(int axis) const {
    const Scalar value = of_query(0, axis);
    return value == value ? value : 0;
  }

  // Clamping never lengthens a step, and rules out overflow. So only an invalid point gives NaN.
  VICINO_DEVICE static float centred(Scalar value, Scalar centre) {
    return clamp(static_cast<float>(value - centre), -1e17F, 1e17F);
  }

  VICINO_DEVICE float query_square(int q) const {
    float square = 0;
    for (int axis = lane_id(); axis < params.points.axes; axis += 32) {
      const float value = centred(of_query(warp * n + q, axis), centre(axis));
      square = fmaf(value, value, square);
    }
    VICINO_UNROLL
    for (int step = 16; step > 0; step /= 2) square += from_partner(square, step);
    return shortened(square, params.points.axes);
  }

  VICINO_DEVICE void load(int first, int axis) const {
    const Scalar middle = centre(axis);
    constexpr int share = 32 / shortlist_warps;
#pragma unroll 4
    for (int slot = warp * share; slot < (warp + 1) * share; ++slot) {
      Pack<float, each> values;
      VICINO_UNROLL
      for (int i = 0; i < each; ++i) {
        values.at[i] = centred(params.points.coordinate<Scalar, Stored<types.points>>(
                                   cloud, min(first + 32 * i + slot, cloud.size - 1), axis),
                               middle);
      }
      tile.points[lane_id()][slot] = values;
    }
    Pack<float, n> values;
    VICINO_UNROLL
    for (int q = 0; q < n; ++q) values.at[q] = -2 * centred(of_query(warp * n + q, axis), middle);
    tile.queries[warp][lane_id()] = values;
  }

  // |p|^2 - 2 p.q for the warp's queries, and the points first + 32 i + lane.
  VICINO_DEVICE void multiply(int first, float (&sums)[n][each]) const {
    const int axes = params.points.axes;
    float squares[each]{};
    for (int done = 0; done < axes; done += 32) {
      __syncthreads();
      load(first, min(done + lane_id(), axes - 1));
      __syncthreads();
#pragma unroll 4
      for (int axis = 0; axis < min(32, axes - done); ++axis) {
        const Pack<float, each> points = tile.points[axis][lane_id()];
        const Pack<float, n> queries = tile.queries[warp][axis];
        VICINO_UNROLL
        for (int i = 0; i < each; ++i) {
          squares[i] = fmaf(points.at[i], points.at[i], squares[i]);
          VICINO_UNROLL
          for (int q = 0; q < n; ++q) sums[q][i] = fmaf(points.at[i], queries.at[q], sums[q][i]);
        }
      }
    }
    VICINO_UNROLL
    for (int i = 0; i < each; ++i) {
      const bool exists = first + 32 * i + lane_id() < cloud.size;
      const float square = exists ? shortened(squares[i], axes) : not_a_number<float>();
      VICINO_UNROLL
      for (int q = 0; q < n; ++q) sums[q][i] += square;
    }
  }
};

// Leaves each of the warp's shortlists at the start of its queue.
template <class Product>
VICINO_DEVICE void make_shortlists(const Product& product, int length,
                                   NearestList<float>::Queue* queues) {
  constexpr int n = Product::n;
  const auto list = [&](int q) {
    return NearestList<float>(length, queues[q], static_cast<float>(product.params.limit));
  };
  NearestList<float> lists[n]{list(0), list(1), list(2), list(3),
                              list(4), list(5), list(6), list(7)};
  const int size = product.group.members > 0 ? product.cloud.size : 0;
  float squares[n];
  VICINO_UNROLL
  for (int q = 0; q < n; ++q) squares[q] = size > 0 ? product.query_square(q) : 0;
  for (int first = 0; first < size; first += 32 * Product::each) {
    float sums[n][Product::each]{};
    product.multiply(first, sums);
    VICINO_UNROLL
    for (int q = 0; q < n; ++q) {
#pragma unroll 1
      for (int i = 0; i < Product::each; ++i) {
        lists[q].offer(true, {sums[q][0] + squares[q], first + 32 * i + lane_id()});
        VICINO_UNROLL
        for (int next = 1; next < Product::each; ++next) sums[q][next - 1] = sums[q][next];
      }
    }
  }
  VICINO_UNROLL
  for (int q = 0; q < n; ++q) {
    lists[q].finish();
    queues[q].items[lane_id()] = lists[q].mine();
  }
}

template <CoordinateTypes types>
VICINO_DEVICE void measure_shortlist(const NearestParams& params, const Cloud& cloud, int row,
                                     const Neighbour<float>* list, int length,
                                     WideTile<types, 1>& tile) {
  using Scalar = Stored<types.scalar()>;
  const Neighbour<Scalar> none{static_cast<Scalar>(params.limit), no_index};
  Scalar distance[1]{not_a_number<Scalar>()};
  if (list[0].index != no_index) {
    tile.measure(
        params.points, cloud, [&](int i) { return list[i].index; }, params.queries,
        {params.queries.batch, row, 1}, distance);
  }
  const Neighbour<Scalar> mine{distance[0], list[lane_id()].index};
  const auto found = NearestList<Scalar>::sorted(mine.nearer_than(none) ? mine : none);
  // No point off a full list is nearer than the last one's bound.
  const Neighbour<float>& last = list[length - 1];
  if (last.index == no_index || from_lane(found.distance, params.k - 1) < last.distance) {
    store_neighbour(params, row, lane_id(), found);
  } else if (lane_id() == 0) {
    params.indices[i64{row} * params.k] = no_index;
  }
}

template <CoordinateTypes types>
VICINO_DEVICE void find_nearest_by_shortlist(const NearestParams& params) {
  constexpr int n = shortlist_queries;
  union Tiles {
    typename BoundProduct<types>::Tile of_bounds;
    WideTile<types, 1> of_distances[shortlist_warps];
  };
  __shared__ Tiles tiles;
  __shared__ NearestList<float>::Queue queues[shortlist_warps * n];
  follow_previous_kernel();
  const int warp = warp_id();
  const int length = min(shortlist_length(params.k), 32);
  int row = blockIdx.x * shortlist_warps * n;
  for (const int end = min(row + shortlist_warps * n, params.queries.batch.rows); row < end;) {
    const QueryGroup group(params.queries.batch, row, end - row);
    const Cloud cloud = params.points.batch.cloud(group.cloud.id);
    const int served = max(group.members, 1);
    make_shortlists(BoundProduct<types>{params, cloud, group, tiles.of_bounds}, length,
                    queues + warp * n);
    __syncthreads();
    for (int q = warp * n; q < min(served, (warp + 1) * n); ++q)
      measure_shortlist(params, cloud, row + q, queues[q].items, length, tiles.of_distances[warp]);
    __syncwarp();
    row += served;
  }
}

}  // namespace vicino::kernels
