// Distances between points of more than three coordinates.
#pragma once

#include "index/clouds.hpp"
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

  static constexpr int in_flight = 16;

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
    for (int done = 0; done < all_points.axes; done += 32) {
      const int axis = min(done + lane, all_points.axes - 1);
      __syncwarp();
      const Rows& xyz = all_points.xyz;
      const auto* column = xyz.start_of<Stored<types.points>>(cloud) + axis * xyz.column_stride;
#pragma unroll 1
      for (int first = 0; first < 32; first += in_flight) {
        Stored<types.points> loaded[in_flight];  // a use among the loads would make each wait
        VICINO_UNROLL
        for (int i = 0; i < in_flight; ++i)
          loaded[i] = column[min(index_of(first + i), cloud.size - 1) * xyz.row_stride];
        __syncwarp();
        VICINO_UNROLL
        for (int i = 0; i < in_flight; ++i)
          points[first + i][lane] = finite_or_nan<Scalar>(loaded[i]);
      }
      VICINO_UNROLL
      for (int q = 0; q < n; ++q) {
        queries[lane].at[q] = all_queries.coordinate<Scalar, Stored<types.queries>>(
            group.cloud, first_query + min(q, group.members - 1), axis);
      }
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
};

}  // namespace vicino::kernels
