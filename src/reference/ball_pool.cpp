#include "reference/ball_pool.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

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

template <class Scalar>
std::vector<int> neighbours(const PoolParams& params, const std::vector<Point<Scalar>>& points,
                            const Cloud& cloud, const Point<Scalar>& query) {
  std::vector<int> found;
  for (int i = 0; i < cloud.size && std::ssize(found) < params.cap; ++i) {
    const Point<Scalar>& point = points[cloud.first_row + i];
    if (squared_distance(point, query) <= params.limit && point.valid() && query.valid()) {
      found.push_back(i);
    }
  }
  return found;
}

template <class Value>
Value reduce(const std::vector<Value>& values, Reduction reduction) {
  if (values.empty()) return 0;
  if (std::any_of(values.begin(), values.end(), [](Value value) { return std::isnan(value); })) {
    return not_a_number<Value>();
  }
  const auto less = [](Value a, Value b) {
    return a < b || (a == b && std::signbit(a) && !std::signbit(b));
  };
  if (reduction == Reduction::max) return *std::max_element(values.begin(), values.end(), less);
  if (reduction == Reduction::min) return *std::min_element(values.begin(), values.end(), less);
  const long double sum = std::accumulate(values.begin(), values.end(), 0.0L);
  return static_cast<Value>(reduction == Reduction::sum ? sum : sum / values.size());
}

template <class Feature>
void pool(const PoolProblem& problem, int query_row, const Cloud& cloud,
          const std::vector<int>& found) {
  const PoolParams& params = problem.params;
  const Rows& features = params.features;
  const auto* start = features.start_of<Feature>(cloud);
  auto* out = static_cast<Feature*>(params.values) + i64{query_row} * problem.channels;
  std::vector<Widened<Feature>> values(found.size());
  for (int channel = 0; channel < problem.channels; ++channel) {
    std::transform(found.begin(), found.end(), values.begin(), [&](int i) {
      return widen(start[i * features.row_stride + channel * features.column_stride]);
    });
    out[channel] = narrow<Feature>(reduce(values, problem.reduction));
  }
}

template <class Scalar>
void pool_all(const PoolProblem& problem) {
  const PoolParams& params = problem.params;
  const auto points = read_all<Scalar>(params.points, problem.coordinates.points);
  const auto queries = read_all<Scalar>(params.queries, problem.coordinates.queries);
  for (int row = 0; row < params.queries.batch.rows; ++row) {
    const Cloud cloud = params.points.batch.cloud(params.queries.batch.cloud_at(row).id);
    const std::vector<int> found = neighbours(params, points, cloud, queries[row]);
    with_stored(problem.feature_type, [&]<class T>(T) { pool<T>(problem, row, cloud, found); });
    if (params.counts != nullptr) params.counts[row] = static_cast<int>(found.size());
  }
}

}  // namespace

void ball_pool(const PoolProblem& problem) {
  problem.coordinates.scalar() == Type::float64 ? pool_all<double>(problem)
                                                : pool_all<float>(problem);
}

}  // namespace vicino::reference
