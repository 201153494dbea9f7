// The point operators but ball_pool. Each has a `fake`, which takes traced tensors.
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>

#include "clouds.hpp"
#include "operators.hpp"
#include "ops/ball_lists/ball_lists.hpp"
#include "ops/farthest_points/farthest_points.hpp"
#include "ops/gather/gather.hpp"
#include "ops/lift/lift.hpp"
#include "ops/normals/normals.hpp"
#include "scalars.hpp"
#include "traced.hpp"

namespace vicino::python {
namespace {

using Any = nb::handle;

template <bool with_reaches>
nb::object normals(Any points, Any queries, Any radius, Any k,
                   std::optional<std::array<double, 3>> viewpoint, const Tables& tables) {
  const SearchArguments search(points, queries, tables);
  NormalsOptions options{.viewpoint = viewpoint};
  if (!radius.is_none()) options.radius = read_number(radius, "radius");
  if (!k.is_none()) options.k = read_integer(k, "k");
  ops::Normals call(search.points(), search.queries(), options);
  if (with_reaches) call.outputs.push_back(call.outputs[1]);
  return execute(prepare(call), search.centres.rows);
}

void bind_searches(nb::module_& module) {
  define(module, "ball_query",
         [](Any points, Any queries, Any radius, Any width, bool closed, const Tables& tables) {
           const SearchArguments search(points, queries, tables);
           return execute(prepare(ops::BallQuery(search.points(), search.queries(),
                                                 read_number(radius, "radius"),
                                                 read_integer(width, "max_neighbors"), closed)),
                          search.centres.rows);
         });
  define(module, "fake_ball_query", [](Any queries, nb::object width) {
    return fake(ops::BallQuery::layouts<Traced>({queries, "queries"}, Symbol(std::move(width))));
  });

  define(module, "radius_search",
         [](Any points, Any queries, Any radius, bool closed, const Tables& tables) {
           const SearchArguments search(points, queries, tables);
           return execute(prepare(ops::RadiusSearch(search.points(), search.queries(),
                                                    read_number(radius, "radius"), closed)),
                          search.centres.rows);
         });
  define(module, "fake_radius_search", [](Any queries, nb::object total) {
    return fake(ops::RadiusSearch::layouts<Traced>({queries, "queries"}, Symbol(std::move(total))));
  });

  define(module, "knn", [](Any points, Any queries, Any k, Any max_distance, const Tables& tables) {
    const SearchArguments search(points, queries, tables);
    const double reach =
        max_distance.is_none() ? INFINITY : read_number(max_distance, "max_distance");
    return execute(
        prepare(ops::Knn({search.points(), search.queries()}, read_integer(k, "k"), reach)),
        search.centres.rows);
  });
  define(module, "manhattan_knn", [](Any points, Any queries, Any k, const Tables& tables) {
    const SearchArguments search(points, queries, tables);
    ops::Knn call({search.points(), search.queries()}, read_integer(k, "k"));
    call.problem.manhattan = true;
    return execute(prepare(call), search.centres.rows);
  });
  define(module, "fake_knn", [](Any points, Any queries, nb::object k) {
    return fake(
        ops::Knn::layouts<Traced>({points, "points"}, {queries, "queries"}, Symbol(std::move(k))));
  });

  define(module, "normals", normals<false>);
  define(module, "normals_and_reaches", normals<true>);
  define(module, "fake_normals", [](Any points, Any queries) {
    return fake(ops::Normals::layouts<Traced>({points, "points"}, {queries, "queries"}));
  });

  define(module, "farthest_points",
         [](Any points, Any count, Any start, Any starts, double ceiling, bool ends_at_duplicates,
            const Tables& tables) {
           const PointsArgument source(points, tables);
           ops::SampleOptions options{
               read_integer(start, "start"), {}, ceiling, ends_at_duplicates};
           if (!starts.is_none()) options.starts = read_array(starts, "starts").view;
           return execute(
               prepare(ops::FarthestPoints(source.points, read_integer(count, "count"), options)),
               source.like);
         });
  define(module, "fake_farthest_points", [](Any points, Any offsets, nb::object count) {
    const Traced table = offsets.is_none() ? Traced() : Traced(offsets, "point_offsets");
    return fake(ops::FarthestPoints::layouts<Traced>(
        {points, "points"}, offsets.is_none() ? nullptr : &table, Symbol(std::move(count))));
  });
}

// Weights are contiguous.
struct GatherArguments {
  GatherArguments(Any features, Any indices, const Tables& tables)
      : source(features, tables, ops::feature_names), members(indices, tables, ops::index_names) {
    check_same_kind(members.rows.kind, "indices", source.rows.kind, "features");
  }

  ops::Gather call(Any weights, bool by_distance) const {
    return {source.clouds, members.clouds,
            weights.is_none() ? std::nullopt : std::optional(read_array(weights, "weights").view),
            by_distance};
  }

  CloudsArgument source;
  CloudsArgument members;
};

void bind_gathers(nb::module_& module) {
  define(module, "gather",
         [](Any features, Any indices, Any weights, bool by_distance, const Tables& tables) {
           const GatherArguments given(features, indices, tables);
           return execute(prepare(given.call(weights, by_distance)), given.source.rows);
         });
  define(module, "fake_gather", [](Any features, Any indices, bool weighted) {
    return fake(
        ops::Gather::layouts<Traced>({features, "features"}, {indices, "indices"}, weighted));
  });

  // Writes the features' gradient to `result`. Both gradients are contiguous.
  define(module, "gather_backward",
         [](Any result, Any gradient, Any indices, Any weights, bool by_distance,
            const Tables& tables) {
           const GatherArguments given(result, indices, tables);
           const Array& of_features = given.source.rows;
           ops::GatherGradient call(given.call(weights, by_distance), of_features.view,
                                    read_array(gradient, "the gradient").view,
                                    torch::wants_determinism(of_features));
           call.bind(0, of_features.view, "the result");
           execute(prepare(call), of_features);
         });

  define(module, "interpolate", [](Any points, Any queries, Any given, const Tables& tables) {
    const SearchArguments search(points, queries, tables);
    const Array features = search.read(given, "features");
    return execute(prepare(ops::Interpolate({search.points(), search.queries()}, features.view)),
                   features);
  });
}

}  // namespace

void bind_points(nb::module_& module) {
  bind_searches(module);
  bind_gathers(module);
  define(module, "lift", [](Any given, double fx, double fy, double cx, double cy, Any scale) {
    const Array depth = read_array(given, "depth");
    return execute(prepare(ops::Lift(depth.view, {fx, fy, cx, cy}, read_number(scale, "scale"))),
                   depth);
  });
  define(module, "fake_lift",
         [](Any depth) { return fake(ops::Lift::layouts<Traced>({depth, "depth"})); });
}

}  // namespace vicino::python
