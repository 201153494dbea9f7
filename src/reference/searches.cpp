#include <algorithm>
#include <utility>

#include "reference/points.hpp"

namespace vicino::reference {
namespace {

using namespace kernels;

template <class Scalar>
std::vector<Point<Scalar>> read_all(const kernels::Clouds& clouds, Type type) {
  std::vector<Point<Scalar>> points(clouds.batch.rows);
  for (int row = 0; row < clouds.batch.rows; ++row) {
    const Cloud cloud = clouds.batch.cloud_at(row);
    points[row] =
        with_stored(type, [&]<class T>(T) { return clouds.point<Scalar, T>(cloud, row); });
  }
  return points;
}

// Calls `visit(row, others)` for each query, with the squared distance and the index of each valid
// point of its cloud. An invalid query has none.
template <class Scalar, class Params, class Visit>
void measure_as(const Params& params, CoordinateTypes types, Visit visit) {
  const auto points = read_all<Scalar>(params.points, types.points);
  const auto queries = read_all<Scalar>(params.queries, types.queries);
  std::vector<std::pair<Scalar, int>> others;
  for (int row = 0; row < params.queries.batch.rows; ++row) {
    const Cloud cloud = params.points.batch.cloud(params.queries.batch.cloud_at(row).id);
    others.clear();
    for (int i = 0; i < cloud.size && queries[row].valid(); ++i) {
      const Point<Scalar>& point = points[cloud.first_row + i];
      if (point.valid()) others.emplace_back(squared_distance(point, queries[row]), i);
    }
    visit(row, others);
  }
}

template <class Problem, class Visit>
void measure(const Problem& problem, Visit visit) {
  problem.coordinates.scalar() == Type::float64
      ? measure_as<double>(problem.params, problem.coordinates, visit)
      : measure_as<float>(problem.params, problem.coordinates, visit);
}

template <class Scalar>
std::vector<int> sample(const SampleParams& params, const Cloud& cloud,
                        const Point<Scalar>* points) {
  std::vector<int> left;
  for (int i = 0; i < cloud.size; ++i) {
    if (points[i].valid()) left.push_back(i);
  }
  std::vector<Scalar> distances(cloud.size, static_cast<Scalar>(params.ceiling));
  auto next = std::ranges::lower_bound(left, params.start_in(cloud));
  if (next == left.end()) next = left.begin();

  std::vector<int> taken;
  while (next != left.end() && distances[*next] > params.floor &&
         std::ssize(taken) < params.count) {
    taken.push_back(*next);
    left.erase(next);
    for (const int i : left) {
      distances[i] = std::min(distances[i], squared_distance(points[i], points[taken.back()]));
    }
    next = std::ranges::max_element(left, {}, [&](int i) { return distances[i]; });
  }
  taken.resize(params.count, -1);
  return taken;
}

}  // namespace

std::vector<std::vector<int>> balls(const SearchProblem& problem) {
  const SearchParams& params = problem.params;
  std::vector<std::vector<int>> found(params.queries.batch.rows);
  measure(problem, [&](int row, const auto& others) {
    for (const auto& [distance, index] : others) {
      if (distance <= params.limit && std::ssize(found[row]) < params.cap)
        found[row].push_back(index);
    }
  });
  return found;
}

void knn(const NearestProblem& problem) {
  const NearestParams& params = problem.params;
  measure(problem, [&]<class Scalar>(int row, std::vector<std::pair<Scalar, int>>& others) {
    std::ranges::sort(others);
    others.resize(params.k, {infinity<Scalar>(), -1});
    for (int i = 0; i < params.k; ++i) {
      static_cast<Scalar*>(params.distances)[i64{row} * params.k + i] = others[i].first;
      params.indices[i64{row} * params.k + i] = others[i].second;
    }
  });
}

void farthest_points(const SampleProblem& problem) {
  const SampleParams& params = problem.params;
  with_stored(problem.type, [&]<class T>(T) {
    const auto points = read_all<Widened<T>>(params.points, problem.type);
    for (int id = 0; id < params.points.batch.clouds; ++id) {
      const Cloud cloud = params.points.batch.cloud(id);
      std::ranges::copy(sample(params, cloud, points.data() + cloud.first_row),
                        params.indices + i64{id} * params.count);
    }
  });
}

}  // namespace vicino::reference
