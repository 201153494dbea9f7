#include "points/search.hpp"

#include "base/fail.hpp"
#include "points/ball.hpp"

namespace vicino::ops {

Searched<TensorView> searched(const Points& points) {
  const auto* index = std::get_if<PointIndex>(&points);
  const Clouds clouds = index != nullptr ? index->points() : std::get<Clouds>(points);
  return {.points = clouds.xyz(),
          .point_lengths = clouds.lengths(),
          .point_offsets = clouds.offsets(),
          .index = index != nullptr ? std::optional(*index) : std::nullopt};
}

Search<TensorView> search_of(const Points& points, const Clouds& queries) {
  return {searched(points), queries.xyz(), queries.lengths(), queries.offsets()};
}

CheckedClouds check_points(const Searched<TensorView>& args, Operator& call) {
  const TensorView& xyz = args.points;
  if (!args.may_have_three_points && !args.index && !args.point_offsets && xyz.rank >= 2 &&
      size_from_end(xyz, 2) == 3 && size_from_end(xyz, 1) > 16) {
    fail_value("points has shape ", shape_of(xyz),
               ", which looks like clouds with their coordinates first; ",
               "coordinates are the last axis, so transpose it. For three points in ",
               size_from_end(xyz, 1), " dimensions, pass them as a packed batch");
  }
  call.device = xyz.device;
  const CheckedClouds points =
      check_clouds(in_batch(args.points, args.point_lengths, args.point_offsets, point_names),
                   point_names, &call);
  return args.index ? args.index->data().points : points;
}

// A single query (3) is checked as (1,3). Outputs are laid out by the query as it came.
static CheckedClouds check_queries(const Clouds& queries, const CheckedClouds& points,
                                   Operator* call) {
  const TensorView& xyz = queries.xyz();
  const bool is_single = xyz.rank == 1 && points.xyz.rank == 2 &&
                         xyz.shape[0] == points.clouds.axes && !queries.lengths() &&
                         !queries.offsets();
  if (!is_single) return check_clouds(queries, query_names, call);
  TensorView row = xyz;
  row.rank = 2;
  row.shape = {1, xyz.shape[0]};
  row.strides = {0, xyz.strides[0]};
  return check_clouds(row, query_names, call);
}

CheckedPair::CheckedPair(const Search<TensorView>& args, Operator& call)
    : points(check_points(args.among, call)),
      queries(
          check_queries(in_batch(args.queries, args.query_lengths, args.query_offsets, query_names),
                        points, &call)),
      index(args.among.index) {
  check_same_batch(points, queries);
}

CheckedPair::CheckedPair(const PointIndex& among, const TensorView& asked)
    : points(among.data().points), queries(check_queries(asked, points, nullptr)), index(among) {
  check_same_batch(points, queries);
}

kernels::CoordinateTypes CheckedPair::types() const {
  return {kernel_type(points.xyz.dtype), kernel_type(queries.xyz.dtype)};
}

SearchProblem search_problem(const CheckedPair& pair, double radius, bool closed,
                             std::optional<std::int64_t> max_neighbors) {
  check_radius(radius);
  const std::optional<PointIndex>& index = pair.index;
  if (index && radius > index->radius()) {
    fail_value("radius is ", radius, ", but the PointIndex was built for at most ",
               index->radius());
  }
  const std::int64_t wanted = max_neighbors.value_or(kernels::no_cap);
  if (wanted < 1) fail_value("max_neighbors is ", wanted, "; it must be 1 or more");
  const auto cap = static_cast<int>(std::min<std::int64_t>(wanted, kernels::no_cap));
  // A grid of floats is of no use to float64 queries, which search the snapshot or its trees.
  const kernels::Type scalar = pair.types().scalar();
  const bool serves =
      index && index->data().grid && scalar_of(pair.points.xyz.dtype) == public_type(scalar);
  return {.params = {.points = pair.points.clouds,
                     .queries = pair.queries.clouds,
                     .limit = ball_limit(radius, closed, scalar),
                     .cap = cap < pair.points.clouds.batch.capacity ? cap : kernels::no_cap},
          .coordinates = pair.types(),
          .wanted_cap = cap,
          .index = serves ? index : std::nullopt,
          .trees = pair.points.trees,
          .slices = index ? &index->data().slices : nullptr};
}

NearestProblem nearest_problem(const CheckedPair& pair, std::int64_t k, double max_distance) {
  check_radius(max_distance, "max_distance");
  NearestProblem problem{{}, pair.types(), pair.points.trees};
  if (pair.index) problem.slices = &pair.index->data().slices;
  problem.params.points = pair.points.clouds;
  problem.params.queries = pair.queries.clouds;
  problem.params.k = check_size(k, "k", 1, max_k);
  problem.params.limit = ball_limit(max_distance, true, pair.types().scalar());
  return problem;
}

}  // namespace vicino::ops
