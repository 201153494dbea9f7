#include "ops/search.hpp"

#include "base/ball.hpp"
#include "base/fail.hpp"
#include "ops/point_index.hpp"

namespace vicino::ops {
namespace {

// A cap that no cloud can reach is no cap.
int check_cap(std::optional<std::int64_t> cap, const kernels::Batch& points) {
  if (!cap) return kernels::no_cap;
  if (*cap < 1) fail_value("max_neighbors is ", *cap, "; it must be 1 or more");
  return *cap < points.capacity ? static_cast<int>(*cap) : kernels::no_cap;
}

// A grid of floats is of no use to float64 queries, which search the snapshot instead.
template <class Grid>
const Grid* grid_of(const Points& points, const SearchProblem& problem) {
  const auto* index = std::get_if<PointIndex>(&points);
  const kernels::Type own = problem.coordinates.points;
  const bool usable = problem.coordinates.scalar() == kernels::CoordinateTypes{own, own}.scalar();
  return index != nullptr && usable ? &std::get<Grid>(index->data().grid) : nullptr;
}

}  // namespace

CheckedClouds check_points(const Points& points) {
  const auto* index = std::get_if<PointIndex>(&points);
  return index != nullptr ? index->data().points
                          : check_clouds(std::get<Clouds>(points), point_names);
}

CheckedPair::CheckedPair(const Points& points, const Clouds& queries)
    : points(check_points(points)), queries(check_clouds(queries, query_names)) {
  check_same_batch(this->points, this->queries);
}

kernels::CoordinateTypes CheckedPair::types() const {
  return {kernel_type(points.xyz.dtype), kernel_type(queries.xyz.dtype)};
}

TensorView CheckedPair::per_query(DType dtype, std::optional<std::int64_t> columns) const {
  const int rank = queries.xyz.rank;
  auto shape = queries.xyz.shape;
  shape[rank - 1] = columns.value_or(0);
  return {nullptr, dtype, std::span(shape).first(columns ? rank : rank - 1), queries.xyz.device};
}

SearchProblem search_problem(const Points& points, const CheckedPair& pair, double radius,
                             bool closed, std::optional<std::int64_t> max_neighbors) {
  check_radius(radius);
  if (const auto* index = std::get_if<PointIndex>(&points);
      index != nullptr && radius > index->radius()) {
    fail_value("radius is ", radius, ", but the PointIndex was built for at most ",
               index->radius());
  }
  return {{.points = pair.points.clouds,
           .queries = pair.queries.clouds,
           .limit = ball_limit(radius, closed, pair.types().scalar()),
           .cap = check_cap(max_neighbors, pair.points.clouds.batch)},
          pair.types(),
          pair.points.xyz.device};
}

cpu::BallSearch on_cpu(const SearchProblem& problem, const Points& points) {
  return {problem, grid_of<cpu::Grid>(points, problem)};
}

gpu::BallSearch on_gpu(const SearchProblem& problem, const Points& points,
                       const Execution& execution) {
  return {problem, cuda::card(problem.device), grid_of<gpu::Grid>(points, problem), execution};
}

}  // namespace vicino::ops
