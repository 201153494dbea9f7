// Property tests of group, interpolate and their gradients against the reference.
#include "ops/gather/gather.hpp"
#include "points/clouds.hpp"
#include "pool_case.hpp"

namespace vicino::test {
namespace {

using kernels::Weighting;

// Gathers each query's nearest points, of which some are missing in small clouds.
struct GatherCase {
  PoolCase call;
  Weighting weighting;
  DType scalar;
  Tensor indices;
  Tensor distances;

  GatherCase(int kind, int trial, Weighting weighting, int k)
      : call(random_case(kind, trial)),
        weighting(weighting),
        scalar(std::max(
            {call.points.xyz.on({}).dtype, call.queries.xyz.on({}).dtype, DType::float32})),
        indices(blank_like(call.queries.xyz, DType::int32, {k})),
        distances(blank_like(call.queries.xyz, scalar, {k})) {
    knn(call.points.on({}), call.queries.on({}), {indices.on({}), distances.on({})});
    if (weighting == Weighting::given) distances = random_like(distances.on({}), trial);
  }

  ops::Lookup<TensorView> lookup_on(Device device) {
    ops::Lookup lookup = ops::gather_of(call.points.on(device), call.queries.on(device)).lookup;
    lookup.indices = indices.on(device);
    if (weighting != Weighting::none) lookup.weights = distances.on(device);
    lookup.by_distance = weighting == Weighting::inverse_distance;
    return lookup;
  }

  ops::Gather on(Device device, const TensorView& features) {
    return ops::Gather({features, lookup_on(device)});
  }
};

class Gather : public OnDevice {};

TEST_P(Gather, ValuesAndGradientsMatchTheReference) {
  for (int trial = 0; trial < 8; ++trial) {
    SCOPED_TRACE(trial);
    GatherCase test(kind(), trial, static_cast<Weighting>(kind() % 3), 1 + trial);
    Tensor& features = test.call.features;
    const ops::Gather on_cpu = test.on({}, features.on({}));
    const GatherProblem& problem = on_cpu.problem;
    Tensor out = random_like(on_cpu.outputs[0], 0);
    run_plan(prepare(test.on(device(), features.on(device()))), {{out.on(device()).data}});
    expect_sums(out, reference::gather(problem), test.scalar);

    Tensor gradient = random_like(on_cpu.outputs[0], trial);
    Tensor result = random_like(features.on({}), 0);
    const TensorView of_features = result.on(device());
    const ops::GatherGradient backward(
        {gradient.on(device()),
         test.lookup_on(device()),
         {of_features.shape.begin(), of_features.shape.begin() + of_features.rank},
         {kind() >= 12}});
    run_plan(prepare(backward), {{of_features.data}});
    expect_sums(result, reference::gather_backward(problem, gradient.on({}).data), test.scalar);
  }
}

TEST_P(Gather, InterpolateMatchesTheReference) {
  for (int trial = 0; trial < 4; ++trial) {
    SCOPED_TRACE(trial);
    GatherCase test(kind(), trial, Weighting::inverse_distance, 3);
    PoolCase& call = test.call;
    const ops::Gather on_cpu = test.on({}, call.features.on({}));
    const Clouds points = call.points.on(device());
    const Clouds queries = call.queries.on(device());
    const TensorView features = call.features.on(device());
    const Workspace workspace(device(), interpolate_workspace_size(points, queries, features));
    Tensor out = random_like(on_cpu.outputs[0], 0);
    interpolate(points, queries, features, out.on(device()), workspace.execution);
    expect_sums(out, reference::gather(on_cpu.problem), test.scalar);
  }
}

// Every feature type and weighting, with gradients in any order and reproducible ones.
VICINO_ON_EACH_DEVICE(Gather, 24);

}  // namespace
}  // namespace vicino::test
