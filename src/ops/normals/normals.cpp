#include "ops/normals/normals.hpp"

namespace vicino {

using namespace kernels;

ops::Normals::Normals(const Args<TensorView>& args) : viewpoint(args.viewpoint) {
  const CheckedPair pair(args.search, *this);
  if (pair.points.clouds.axes != 3) {
    fail_value("points has shape ", shape_of(pair.points.xyz), "; normals need 3 coordinates");
  }
  if (!args.radius && !args.k) {
    fail_value(
        "radius and k are both missing; give one or both, to say which points are neighbours");
  }
  if (viewpoint && !std::ranges::all_of(*viewpoint, [](double x) { return is_finite(x); })) {
    fail_value("viewpoint has a NaN or infinite coordinate; it must be a point");
  }
  if (args.radius) ball = search_problem(pair, *args.radius, true, {});
  nearest = nearest_problem(pair, args.k.value_or(1), args.radius.value_or(INFINITY));
  if (args.k) {
    ball.reset();
  } else {
    nearest.params.k = 0;
  }
  outputs = layouts(args);
}

NormalsParams ops::Normals::writing_to(const Buffers& buffers) const {
  const auto [x, y, z] = viewpoint.value_or(std::array<double, 3>{});
  return {nearest.params,    viewpoint.has_value(), {x, y, z},        buffers.output(0),
          buffers.output(1), buffers.output(2),     buffers.output(3)};
}

Prepared ops::Normals::plan_as(bool with_tree) const {
  Prepared call = blank();
  const TreeFor tree_for = with_tree ? tree_of(call, nearest) : nullptr;
  const NormalsConfig config{{nearest.coordinates, with_tree}, ball.has_value()};
  const int queries = nearest.params.queries.batch.rows;
  const int each = std::clamp(queries >> 14, 1, most_normals_per_warp);
  call.launch({instantiate("normals/normals.cuh", config, "NormalsParams",
                           {checking({"find_normals", 32 * tree_warps, ball ? 4 : 8})})},
              one_warp_each(ceil_div(queries, each)),
              [tree_for, each, *this](const Buffers& buffers) {
                NormalsParams params = writing_to(buffers);
                params.queries_per_warp = each;
                if (tree_for) params.search.tree = tree_for(buffers);
                return params;
              });
  return call;
}

std::size_t normals_workspace_size(const Points& points, const vicino::Clouds& queries) {
  return prepare(ops::Normals({.search = ops::search_of(points, queries), .k = 3})).workspace;
}

void normals(const Points& points, const vicino::Clouds& queries, const NormalsOutputs& outputs,
             const NormalsOptions& options, const Execution& execution) {
  ops::Normals call({.search = ops::search_of(points, queries),
                     .radius = options.radius,
                     .k = options.k,
                     .viewpoint = options.viewpoint,
                     .with_eigenvalues = outputs.eigenvalues.has_value()});
  call.bind(0, outputs.normals, "outputs.normals");
  if (outputs.curvature) call.bind(1, *outputs.curvature, "outputs.curvature");
  if (outputs.eigenvalues) call.bind(3, *outputs.eigenvalues, "outputs.eigenvalues");
  run(call, execution);
}

}  // namespace vicino
