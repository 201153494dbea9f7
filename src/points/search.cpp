#include "points/search.hpp"

#include "base/fail.hpp"
#include "points/ball.hpp"

namespace vicino::ops {

CheckedClouds check_points(const Points& points) {
  const auto* index = std::get_if<PointIndex>(&points);
  return index != nullptr ? index->data().points
                          : check_clouds(std::get<Clouds>(points), point_names);
}

Clouds clouds_of(const Points& points) {
  if (const auto* clouds = std::get_if<Clouds>(&points)) return *clouds;
  const auto& [clouds, xyz, trees] = std::get<PointIndex>(points).data().points;
  const kernels::Batch& batch = clouds.batch;
  if (batch.table == nullptr) return xyz;
  TensorView table(batch.table, batch.wide_table ? DType::int64 : DType::int32,
                   {batch.table_size()}, xyz.device);
  table.strides[0] = batch.table_stride;
  return batch.packed ? Clouds::packed(xyz, table) : Clouds::padded(xyz, table);
}

CheckedPair::CheckedPair(const Points& points, const Clouds& queries)
    : points(check_points(points)), queries(check_clouds(queries, query_names)) {
  check_same_batch(this->points, this->queries);
}

kernels::CoordinateTypes CheckedPair::types() const {
  return {kernel_type(points.xyz.dtype), kernel_type(queries.xyz.dtype)};
}

SearchProblem search_problem(const Points& points, const CheckedPair& pair, double radius,
                             bool closed, std::optional<std::int64_t> max_neighbors) {
  check_radius(radius);
  const auto* index = std::get_if<PointIndex>(&points);
  if (index != nullptr && radius > index->radius()) {
    fail_value("radius is ", radius, ", but the PointIndex was built for at most ",
               index->radius());
  }
  const std::int64_t wanted = max_neighbors.value_or(kernels::no_cap);
  if (wanted < 1) fail_value("max_neighbors is ", wanted, "; it must be 1 or more");
  const auto cap = static_cast<int>(std::min<std::int64_t>(wanted, kernels::no_cap));
  // A grid of floats is of no use to float64 queries, which search the snapshot or its trees.
  const kernels::Type scalar = pair.types().scalar();
  const bool serves = index != nullptr && index->data().grid &&
                      scalar_of(pair.points.xyz.dtype) == public_type(scalar);
  return {.params = {.points = pair.points.clouds,
                     .queries = pair.queries.clouds,
                     .limit = ball_limit(radius, closed, scalar),
                     .cap = cap < pair.points.clouds.batch.capacity ? cap : kernels::no_cap},
          .coordinates = pair.types(),
          .wanted_cap = cap,
          .index = serves ? std::optional(*index) : std::nullopt,
          .trees = pair.points.trees};
}

NearestProblem nearest_problem(const CheckedPair& pair, std::int64_t k, double max_distance) {
  // On a GPU, the time grows with the square of k.
  constexpr std::int64_t max_k = 1 << 16;
  check_radius(max_distance, "max_distance");
  NearestProblem problem{{}, pair.types(), pair.points.trees};
  problem.params.points = pair.points.clouds;
  problem.params.queries = pair.queries.clouds;
  problem.params.k = check_size(k, "k", 1, max_k);
  problem.params.limit = ball_limit(max_distance, true, pair.types().scalar());
  return problem;
}

}  // namespace vicino::ops
