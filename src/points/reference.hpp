// Shared code of the point operators' brute-force references.
#pragma once

#include <algorithm>
#include <vector>

#include "points/search.hpp"

namespace vicino::reference {

// A sum that fast paths add up in another order. Their rounding error scales with `magnitude`.
struct Sum {
  long double value = 0;
  long double magnitude = 0;

  void add(long double term) {
    value += term;
    magnitude += term < 0 ? -term : term;
  }
};

// Element `i` of an array of any floating type.
inline double element(const void* data, kernels::Type type, kernels::i64 i) {
  return with_stored(
      type, [&]<class T>(T) -> double { return kernels::widen(static_cast<const T*>(data)[i]); });
}

inline double element(const kernels::Rows& rows, kernels::Type type, const kernels::Cloud& cloud,
                      int index, int column) {
  return element(rows.data, type,
                 rows.offset_of(cloud) + index * rows.row_stride + column * rows.column_stride);
}

// Each row's coordinates, or none if it is padding or invalid.
template <class Scalar>
std::vector<std::vector<Scalar>> read_all(const kernels::Clouds& clouds, kernels::Type type) {
  std::vector<std::vector<Scalar>> points(clouds.batch.rows);
  for (int row = 0; row < clouds.batch.rows; ++row) {
    const kernels::Cloud cloud = clouds.batch.cloud_at(row);
    for (int axis = 0; axis < clouds.axes && cloud.holds(row); ++axis) {
      points[row].push_back(element(clouds.xyz, type, cloud, row - cloud.first_row, axis));
    }
    const auto finite = [](Scalar x) { return kernels::is_finite(x); };
    if (!std::ranges::all_of(points[row], finite)) points[row].clear();
  }
  return points;
}

// The squared distance, or the L1 norm.
template <class Scalar>
Scalar squared_distance(const std::vector<Scalar>& a, const std::vector<Scalar>& b,
                        bool manhattan = false) {
  Scalar sum = 0;
  for (std::size_t axis = 0; axis < a.size(); ++axis)
    sum += std::abs(a[axis] - b[axis]) * (manhattan ? 1 : std::abs(a[axis] - b[axis]));
  return sum;
}

// Calls `visit(row, others)` for each query, with the squared distance and the index of each valid
// point of its cloud. An invalid query has none.
template <class Scalar, class Params, class Visit>
void measure_as(const Params& params, kernels::CoordinateTypes types, bool manhattan, Visit visit) {
  const auto points = read_all<Scalar>(params.points, types.points);
  const auto queries = read_all<Scalar>(params.queries, types.queries);
  std::vector<std::pair<Scalar, int>> others;
  for (int row = 0; row < params.queries.batch.rows; ++row) {
    const kernels::Cloud cloud = params.points.batch.cloud(params.queries.batch.cloud_at(row).id);
    others.clear();
    for (int i = 0; i < cloud.size && !queries[row].empty(); ++i) {
      const std::vector<Scalar>& point = points[cloud.first_row + i];
      if (!point.empty()) others.emplace_back(squared_distance(point, queries[row], manhattan), i);
    }
    visit(row, others);
  }
}

template <class Problem, class Visit>
void measure(const Problem& problem, Visit visit, bool manhattan = false) {
  problem.coordinates.scalar() == kernels::Type::float64
      ? measure_as<double>(problem.params, problem.coordinates, manhattan, visit)
      : measure_as<float>(problem.params, problem.coordinates, manhattan, visit);
}

// For each query row, the indices that its ball keeps, ascending.
inline std::vector<std::vector<int>> balls(const SearchProblem& problem) {
  const kernels::SearchParams& params = problem.params;
  std::vector<std::vector<int>> found(params.queries.batch.rows);
  measure(problem, [&](int row, const auto& others) {
    for (const auto& [distance, index] : others) {
      if (distance <= params.limit && std::ssize(found[row]) < params.cap)
        found[row].push_back(index);
    }
  });
  return found;
}

}  // namespace vicino::reference
