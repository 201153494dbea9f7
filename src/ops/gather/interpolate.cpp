// A search for the 3 nearest points, and a weighted gather of their features.
#include "ops/gather/gather.hpp"

namespace vicino {

using namespace kernels;

ops::Interpolate::Interpolate(const Args<TensorView>& args)
    : nearest({.search = args.search, .k = 3}) {
  const CheckedPair pair(args.search, *this);
  const TensorView& features = args.features;
  const int channels = check_features(features, pair.points.xyz);
  const bool packed = pair.points.clouds.batch.packed;
  problem = {.params = {.points = pair.points.clouds.batch,
                        .queries = pair.queries.clouds.batch,
                        .features = rows_of(features, packed),
                        .indices = rows_of(nearest.outputs[0], packed),
                        .wide_indices = false,
                        .width = 3,
                        .weights = nullptr,
                        .channels = channels,
                        .rows = nullptr,
                        .marks_missing = false},
             .type = kernel_type(features.dtype),
             .weighting = Weighting::inverse_distance,
             .weight_type = pair.types().scalar()};
  outputs = layouts(args);
}

static void connect(GatherParams& params, const Buffers& of_nearest, void* out) {
  params.indices.data = of_nearest.output(0);
  params.weights = of_nearest.output(1);
  params.rows = out;
}

void ops::Interpolate::on_cpu(Buffers& buffers) const {
  const std::size_t neighbours = element_count(nearest.outputs[0]);
  const cpu::Buffer<int> indices(neighbours);
  const cpu::Buffer<char> distances(neighbours * size_of(problem.weight_type));
  Buffers found{{indices.data(), distances.data()}};
  nearest.on_cpu(found);
  GatherProblem bound = problem;
  connect(bound.params, found, buffers.output(0));
  cpu::gather(bound);
}

Prepared ops::Interpolate::plan_as(const Limits& limits, Knn::Choice choice) const {
  Prepared call = blank();
  const std::size_t neighbours = element_count(nearest.outputs[0]);
  const std::size_t indices = call.reserve(neighbours, sizeof(int));
  const std::size_t distances = call.reserve(neighbours, size_of(problem.weight_type));
  const auto found = [=](const Buffers& buffers) {
    return Buffers{{buffers.scratch(indices), buffers.scratch(distances)}};
  };
  nearest.add_launches(call, limits, choice, found);
  add_gather(call, problem, outputs[0].data, [=](const Buffers& buffers, GatherParams& params) {
    connect(params, found(buffers), buffers.output(0));
  });
  return call;
}

std::size_t interpolate_workspace_size(const Points& points, const vicino::Clouds& queries,
                                       const TensorView& features) {
  return prepare(ops::Interpolate({ops::search_of(points, queries), features})).workspace;
}

void interpolate(const Points& points, const vicino::Clouds& queries, const TensorView& features,
                 const TensorView& out, const Execution& execution) {
  ops::Interpolate call({ops::search_of(points, queries), features});
  call.bind(0, out, "out");
  run(call, execution);
}

}  // namespace vicino
