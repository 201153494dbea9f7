// The operators that return indices.
#include "clouds.hpp"
#include "operators.hpp"
#include "scalars.hpp"
#include "vicino/detail/training.hpp"

namespace vicino::python {
namespace {

using detail::Width;

nb::tuple query_balls(nb::handle points, nb::handle queries, nb::handle radius,
                      nb::handle max_neighbors, bool closed, const Tables& tables) {
  const SearchArguments search(points, queries, tables);
  const Array& like = search.queries.rows;
  const double reach = read_number(radius, "radius");
  const int width = check_width(read_integer(max_neighbors, "max_neighbors"), Width::max_neighbors);
  const std::size_t size =
      ball_search_workspace_size(search.points(), search.queries.clouds, reach, {closed});
  const Array indices = search.per_query(like, DType::int32, width);
  const Array counts = search.per_query(like, DType::int32);
  execute(like, size, [&](const Execution& execution) {
    ball_query(search.points(), search.queries.clouds, reach, {indices.view, counts.view}, {closed},
               execution);
  });
  return nb::make_tuple(indices.object, counts.object);
}

nb::tuple search_radius(nb::handle points, nb::handle queries, nb::handle radius, bool closed,
                        const Tables& tables) {
  const SearchArguments search(points, queries, tables);
  const Array& like = search.queries.rows;
  const double reach = read_number(radius, "radius");
  const std::size_t size =
      ball_search_workspace_size(search.points(), search.queries.clouds, reach, {closed});
  const std::int64_t rows = like.view.shape[0] * (like.view.rank == 3 ? like.view.shape[1] : 1);
  const Array offsets = new_array(like, DType::int64, std::array{rows + 1});
  nb::object indices;
  const auto allocate = [&](std::int64_t count) {
    const nb::gil_scoped_acquire locked;
    const Array array = new_array(like, DType::int32, std::array{count});
    indices = array.object;
    return static_cast<std::int32_t*>(array.view.data);
  };
  execute(like, size, [&](const Execution& execution) {
    radius_search(search.points(), search.queries.clouds, reach, {offsets.view, allocate}, {closed},
                  execution);
  });
  return nb::make_tuple(indices, offsets.object);
}

nb::tuple find_nearest(nb::handle points, nb::handle queries, nb::handle k, const Tables& tables) {
  const SearchArguments search(points, queries, tables);
  const Array& like = search.queries.rows;
  const int width = check_width(read_integer(k, "k"), Width::k);
  const std::size_t size = knn_workspace_size(search.points(), search.queries.clouds);
  const bool wide =
      like.view.dtype == DType::float64 || search.source.clouds().xyz().dtype == DType::float64;
  const Array indices = search.per_query(like, DType::int32, width);
  const Array distances = search.per_query(like, wide ? DType::float64 : DType::float32, width);
  execute(like, size, [&](const Execution& execution) {
    knn(search.points(), search.queries.clouds, {indices.view, distances.view}, execution);
  });
  return nb::make_tuple(indices.object, distances.object);
}

nb::object sample(nb::handle points, nb::handle count, nb::handle start, nb::handle starts,
                  double ceiling, bool ends_at_duplicates, const Tables& tables) {
  const PointsArgument source(points, tables);
  const int width = check_width(read_integer(count, "count"), Width::count);
  detail::SampleOptions options{read_integer(start, "start"), {}, ceiling, ends_at_duplicates};
  if (!starts.is_none()) options.starts = read_array(starts, "starts").view;
  const std::size_t size = farthest_points_workspace_size(source.points);

  const Clouds clouds = source.clouds();
  const auto& offsets = clouds.offsets();
  const std::array<std::int64_t, 2> shape{offsets ? offsets->shape[0] - 1 : clouds.xyz().shape[0],
                                          width};
  const Array indices = new_array(source.like, DType::int32,
                                  std::span(shape).last(offsets || clouds.xyz().rank == 3 ? 2 : 1));
  execute(source.like, size, [&](const Execution& execution) {
    sample_farthest(source.points, indices.view, options, execution);
  });
  return indices.object;
}

}  // namespace

void bind_searches(nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("ball_query", query_balls, any, any, any, any, any, any);
  module.def("radius_search", search_radius, any, any, any, any, any);
  module.def("knn", find_nearest, any, any, any, any);
  module.def("farthest_points", sample, any, any, any, any, any, any, any);
}

}  // namespace vicino::python
