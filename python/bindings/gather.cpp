// The operators that gather feature rows.
#include "clouds.hpp"
#include "operators.hpp"
#include "torch_api.hpp"
#include "vicino/detail/training.hpp"

namespace vicino::python {
namespace {

using detail::Role;

// A PointIndex in place of the features gives its coordinates. Weights are contiguous.
struct GatherArguments {
  GatherArguments(nb::handle features, nb::handle indices, nb::handle weights, bool by_distance,
                  const Tables& tables)
      : source(features, tables, Role::features),
        members(indices, tables, Role::indices),
        call{source.clouds(), members.clouds, {}, by_distance} {
    check_same_kind(members.rows.kind, "indices", source.like.kind, "features");
    if (!weights.is_none()) call.weights = read_array(weights, "weights").view;
  }

  PointsArgument source;
  CloudsArgument members;
  detail::Gather call;
};

nb::object gather(nb::handle features, nb::handle indices, nb::handle weights, bool by_distance,
                  const Tables& tables) {
  const GatherArguments arguments(features, indices, weights, by_distance, tables);
  const TensorView layout = gather_output(arguments.call);
  const Array out = new_array(arguments.source.like, layout.dtype, shape_of(layout));
  execute(out, 0, [&](const Execution& execution) { gather(arguments.call, out.view, execution); });
  return out.object;
}

// Writes the features' gradient to `result`. Both gradients are contiguous.
void gather_backward(nb::handle result, nb::handle gradient, nb::handle indices, nb::handle weights,
                     bool by_distance, const Tables& tables) {
  const GatherArguments arguments(result, indices, weights, by_distance, tables);
  const Array of_output = read_array(gradient, "the gradient");
  const bool deterministic = torch::wants_determinism(of_output);
  execute(of_output, gather_backward_workspace_size(arguments.call, deterministic),
          [&](const Execution& execution) {
            gather_backward(arguments.call, of_output.view, deterministic, execution);
          });
}

nb::object interpolate_features(nb::handle points, nb::handle queries, nb::handle given,
                                const Tables& tables) {
  const SearchArguments search(points, queries, tables);
  const Array features = search.read(given, "features");
  const Clouds& clouds = search.queries.clouds;
  const std::size_t size = interpolate_workspace_size(search.points(), clouds, features.view);
  const Array out = search.per_query(features, features.view.dtype, shape_of(features.view).back());
  execute(features, size, [&](const Execution& execution) {
    interpolate(search.points(), clouds, features.view, out.view, execution);
  });
  return out.object;
}

}  // namespace

void bind_gather(nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("gather", gather, any, any, any, any, any);
  module.def("gather_backward", gather_backward, any, any, any, any, any, any);
  module.def("interpolate", interpolate_features, any, any, any, any);
}

}  // namespace vicino::python
