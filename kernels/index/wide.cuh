// Distances between points of more than three coordinates.
#pragma once

#include "index/clouds.hpp"
#include "ptx/address.cuh"
#include "ptx/warp.cuh"

namespace vicino::kernels {

// Completes the distances that a tree or a grid has taken over x, y and z. Without `wide` points,
// it does nothing.
template <CoordinateTypes types, bool wide>
class FurtherAxes {
 public:
  using Scalar = Stored<types.scalar()>;

  VICINO_DEVICE FurtherAxes(const Clouds& points, const Cloud& cloud, const Clouds& queries,
                            int row)
      : points_(points), queries_(queries), cloud_(cloud), row_(row) {
    if constexpr (wide) query_cloud_ = queries.batch.cloud_at(row);
  }

  // For a query whose x, y and z are valid.
  VICINO_DEVICE bool are_valid() const {
    if constexpr (!wide) return true;
    return ballot(!is_finite(of_query(min(lane_id(), points_.axes - 1)))) == 0;
  }

  // A sum only grows, so it stops once it is past `bound`. Lanes may call this alone.
  VICINO_DEVICE Scalar added_to(Scalar distance, bool exists, int index, Scalar bound) const {
    if constexpr (wide) {
      constexpr int in_flight = 3;
      for (int first = 3; exists && first < points_.axes && distance <= bound; first += in_flight) {
        VICINO_UNROLL
        for (int i = 0; i < in_flight; ++i) {
          const int axis = min(first + i, points_.axes - 1);
          const Scalar step =
              points_.coordinate<Scalar, Stored<types.points>>(cloud_, index, axis) -
              of_query(axis);
          if (axis == first + i) distance += step * step;
        }
      }
    }
    return distance;
  }

 private:
  VICINO_DEVICE Scalar of_query(int axis) const {
    return queries_.coordinate<Scalar, Stored<types.queries>>(query_cloud_,
                                                              row_ - query_cloud_.first_row, axis);
  }

  const Clouds& points_;
  const Clouds& queries_;
  Cloud cloud_;
  Cloud query_cloud_{};
  int row_;
};

// Consecutive queries of one cloud, which a warp serves together.
struct QueryGroup {
  Cloud cloud;
  int first_row;
  int members;  // none if the first row is padding

  // As many as possible of the `rows` from `first_row` on.
  VICINO_DEVICE QueryGroup(const Batch& queries, int first_row, int rows)
      : cloud(queries.cloud_at(first_row)),
        first_row(first_row),
        members(cloud.holds(first_row) ? min(rows, cloud.first_row + cloud.size - first_row) : 0) {}
};

// One warp's tile in shared memory, which transposes the points: loads have a lane on each axis, to
// coalesce, and sums have a lane on each point, since they must run in axis order.
template <CoordinateTypes types, int n, bool manhattan = false>
struct WideTile {
  using Scalar = Stored<types.scalar()>;
  using T = Stored<types.points>;

  Pack<Scalar, n> queries[32];
  Scalar points[32][33];

  // From point `index_of(lane)` to each of up to n queries; NaN if either is invalid or missing.
  template <class IndexOf>
  VICINO_DEVICE void measure(const Clouds& all_points, const Cloud& cloud, IndexOf index_of,
                             const Clouds& all_queries, const QueryGroup& group,
                             Scalar (&distances)[n]) {
    const int lane = lane_id();
    const int first_query = group.first_row - group.cloud.first_row;
    VICINO_UNROLL
    for (int q = 0; q < n; ++q) {
      distances[q] = index_of(lane) < cloud.size && q < group.members ? 0 : not_a_number<Scalar>();
    }
    const Rows& xyz = all_points.xyz;
    for (int done = 0; done < all_points.axes; done += 32) {
      const int axis = min(done + lane, all_points.axes - 1);
      Pack<Scalar, n> of_queries;
      VICINO_UNROLL
      for (int q = 0; q < n; ++q) {
        of_queries.at[q] = all_queries.coordinate<Scalar, Stored<types.queries>>(
            group.cloud, first_query + min(q, group.members - 1), axis);
      }
      stage(xyz.start_of<T>(cloud) + axis * xyz.column_stride, xyz.row_stride,
            [&](int i) { return min(index_of(i), cloud.size - 1); });
      queries[lane] = of_queries;
      __syncwarp();
#pragma unroll 8
      for (int i = 0; i < min(32, all_points.axes - done); ++i) {
        const Pack<Scalar, n> coordinates = queries[i];
        VICINO_UNROLL
        for (int q = 0; q < n; ++q) {
          const Scalar step = points[lane][i] - coordinates.at[q];
          distances[q] += manhattan ? fabs(step) : step * step;
        }
      }
    }
  }

  // Fills this lane's column of `points`, once the warp has done with the last ones.
  template <class RowOf>
  VICINO_DEVICE void stage(const T* column, i64 stride, RowOf row_of) {
    if (!is_short_stride(stride)) {
      __syncwarp();
#pragma unroll 1
      for (int i = 0; i < 32; ++i)
        points[i][lane_id()] = finite_or_nan<Scalar>(column[row_of(i) * stride]);
      return;
    }
    constexpr int in_flight = sizeof(T) == 8 ? 16 : 32;
#pragma unroll 1
    for (int first = 0; first < 32; first += in_flight) {
      T loaded[in_flight];  // a use among the loads would make each wait
      VICINO_UNROLL
      for (int i = 0; i < in_flight; ++i)
        loaded[i] =
            *static_cast<const T*>(global_row(column, row_of(first + i), stride * sizeof(T)));
      __syncwarp();
      VICINO_UNROLL
      for (int i = 0; i < in_flight; ++i)
        points[first + i][lane_id()] = finite_or_nan<Scalar>(loaded[i]);
    }
  }
};

}  // namespace vicino::kernels
