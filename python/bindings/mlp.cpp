// The fused MLP, and the searches before it in PointNet++'s layers.
#include <nanobind/stl/vector.h>

#include "clouds.hpp"
#include "operators.hpp"
#include "ops/ball_lists/ball_lists.hpp"
#include "ops/farthest_points/farthest_points.hpp"
#include "ops/gather/gather.hpp"
#include "ops/grouped_mlp/grouped_mlp.hpp"
#include "scalars.hpp"
#include "traced.hpp"

namespace vicino::python {
namespace {

using Any = nb::handle;

// The arguments of torch.ops.vicino.grouped_mlp, in their order.
struct MlpArguments {
  explicit MlpArguments(const nb::args& all)
      : parameters(all[0]),
        features(all[1]),
        query_features(all[2]),
        points(all[3]),
        queries(all[4]),
        indices(all[5]),
        position_scale(read_number(all[10], "position_scale")),
        dtype(torch::dtype_from(all[11], "dtype")) {
    const auto widths = nb::cast<std::vector<std::int64_t>>(all[6]);
    const auto slopes = nb::cast<std::vector<double>>(all[7]);
    const auto epsilons = nb::cast<std::vector<double>>(all[8]);
    const auto takes_batch = nb::cast<std::vector<bool>>(all[9]);
    ops::check_size(std::ssize(widths), "the number of layers", 1, kernels::max_layers);
    for (std::size_t l = 0; l < widths.size(); ++l) {
      layers.push_back({widths[l], slopes.at(l), epsilons.at(l)});
      batch |= (takes_batch.at(l) ? 1U : 0U) << l;
    }
  }

  ops::GroupedMlp checked(Arrays& arrays, ops::MlpResults results,
                          const std::optional<GatherProblem>& nearest = {}) const {
    const bool tf32 =
        dtype == DType::float32 && arrays.first.view.device.is_cuda() && torch::allows_tf32();
    return {{.indices = arrays.read_any(indices, "indices"),
             .features = arrays.read_any(features, "features"),
             .points = arrays.read_any(points, "points"),
             .queries = arrays.read_any(queries, "queries"),
             .query_features = arrays.read_any(query_features, "query_features"),
             .position_scale = position_scale},
            {layers, arrays.first.view, dtype, tf32},
            results,
            batch,
            nearest};
  }

  template <class Layouts>
  nb::object fake_with(Layouts layouts) const {
    std::deque<Traced> owned;
    const auto view = [&](Any tensor, const char* name) {
      return tensor.is_none() ? nullptr : &owned.emplace_back(tensor, name);
    };
    const ops::MlpViews<Traced> views{view(indices, "indices"), view(features, "features"),
                                      view(points, "points"), view(queries, "queries"),
                                      view(query_features, "query_features")};
    if (views.of_points() == nullptr)
      fail_value("features and points are both missing; give one or both");
    return fake(layouts(views));
  }

  Any parameters, features, query_features, points, queries, indices;
  double position_scale;
  DType dtype;
  std::vector<MlpLayer> layers;
  kernels::u32 batch = 0;
};

// The farthest points, which are NaN once a cloud is used up, and their balls of each radius.
nb::object sample_balls(Any points, Any count, const std::vector<double>& radii,
                        const std::vector<std::int64_t>& caps) {
  const Array cloud = read_array(points, "points");
  Array centres = cloud;
  if (!count.is_none()) {
    const Array samples = read_array(
        execute(prepare(ops::FarthestPoints(cloud.view, read_integer(count, "count"), {})), cloud),
        "the samples");
    ops::Gather gather(cloud.view, samples.view);
    gather.problem.params.marks_missing = true;
    centres = read_array(execute(prepare(gather), cloud), "the centres");
  }
  nb::list balls;
  for (std::size_t i = 0; i < radii.size(); ++i) {
    balls.append(execute(
        prepare(ops::BallQuery(cloud.view, centres.view, radii[i], caps.at(i), true)), cloud)[0]);
  }
  return nb::make_tuple(centres.object, balls);
}

}  // namespace

void bind_mlp(nb::module_& module) {
  module.attr("max_mlp_layers") = kernels::max_layers;
  define(module, "sample_balls", sample_balls);

  // `results` numbers an MlpResults.
  module.def("grouped_mlp", [](int results, const nb::args& all) {
    const MlpArguments given(all);
    Arrays arrays(given.parameters, "parameters");
    return execute(prepare(given.checked(arrays, ops::MlpResults{results})), arrays.first);
  });
  // Its values, on the features that each query interpolates. Those are never stored.
  module.def(
      "interpolated_mlp", [](Any points, Any queries, const Tables& tables, const nb::args& all) {
        const MlpArguments given(all);
        const SearchArguments search(points, queries, tables);
        ops::Interpolate rows({search.points(), search.queries()},
                              search.read(given.features, "features").view);
        const nb::object found = execute(prepare(rows.nearest), search.centres.rows);
        rows.problem.params.indices.data = read_array(found[0], "the nearest points").view.data;
        rows.problem.params.weights = read_array(found[1], "their distances").view.data;
        Arrays arrays(given.parameters, "parameters");
        return execute(prepare(given.checked(arrays, ops::MlpResults::values, rows.problem)),
                       arrays.first);
      });
  module.def("fake_grouped_mlp", [](int results, const nb::args& all) {
    const MlpArguments given(all);
    return given.fake_with([&](const auto& views) {
      return ops::GroupedMlp::layouts(views, given.layers, given.dtype, ops::MlpResults{results});
    });
  });

  // `results` are those of grouped_mlp, with the values' gradient in place of the values.
  module.def("grouped_mlp_gradient", [](const nb::tuple& results, bool of_features,
                                        bool of_coordinates, const nb::args& all) {
    const MlpArguments given(all);
    Arrays arrays(given.parameters, "parameters");
    ops::GroupedMlp forward = given.checked(arrays, ops::MlpResults::winners);
    for (int i = 0; i < 3; ++i) forward.bind(i, arrays.read(results[i], "a result"), "a result");
    return execute(prepare(ops::GroupedMlpGradient(forward, {of_features, of_coordinates},
                                                   torch::wants_determinism(arrays.first))),
                   arrays.first);
  });
  module.def("fake_grouped_mlp_gradient",
             [](bool of_features, bool of_coordinates, const nb::args& all) {
               const MlpArguments given(all);
               return given.fake_with([&](const auto& views) {
                 return ops::GroupedMlpGradient::layouts(
                     views, Traced(given.parameters, "parameters"), {of_features, of_coordinates});
               });
             });
}

}  // namespace vicino::python
