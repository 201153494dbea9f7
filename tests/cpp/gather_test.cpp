// Property tests of group, interpolate and their gradients against the reference.
#include "ops/gather.hpp"
#include "ops/clouds.hpp"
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

  detail::Gather on(Device device, Tensor& features) {
    detail::Gather gather{ops::in_batch_of(call.points.on(device), features.on(device)),
                          ops::in_batch_of(call.queries.on(device), indices.on(device))};
    if (weighting != Weighting::none) gather.weights = distances.on(device);
    gather.by_distance = weighting == Weighting::inverse_distance;
    return gather;
  }
};

class Gather : public OnDevice {};

TEST_P(Gather, ValuesAndGradientsMatchTheReference) {
  for (int trial = 0; trial < 8; ++trial) {
    SCOPED_TRACE(trial);
    GatherCase test(kind(), trial, static_cast<Weighting>(kind() % 3), 1 + trial);
    Tensor& features = test.call.features;
    const auto [problem, layout] = ops::check_gather(test.on({}, features));
    Tensor out = random_like(layout, 0);
    detail::gather(test.on(device(), features), out.on(device()), {});
    expect_sums(out, reference::gather(problem), test.scalar);

    Tensor gradient = random_like(layout, trial);
    Tensor result = random_like(features.on({}), 0);
    const bool deterministic = kind() >= 12;
    const detail::Gather backward = test.on(device(), result);
    const Workspace workspace(device(),
                              detail::gather_backward_workspace_size(backward, deterministic));
    detail::gather_backward(backward, gradient.on(device()), deterministic, workspace.execution);
    expect_sums(result, reference::gather_backward(problem, gradient.on({}).data), test.scalar);
  }
}

TEST_P(Gather, InterpolateMatchesTheReference) {
  for (int trial = 0; trial < 4; ++trial) {
    SCOPED_TRACE(trial);
    GatherCase test(kind(), trial, Weighting::inverse_distance, 3);
    PoolCase& call = test.call;
    const auto [problem, layout] = ops::check_gather(test.on({}, call.features));
    const Clouds points = call.points.on(device());
    const Clouds queries = call.queries.on(device());
    const TensorView features = call.features.on(device());
    const Workspace workspace(device(), interpolate_workspace_size(points, queries, features));
    Tensor out = random_like(layout, 0);
    interpolate(points, queries, features, out.on(device()), workspace.execution);
    expect_sums(out, reference::gather(problem), test.scalar);
  }
}

// Every feature type and weighting, with gradients in any order and reproducible ones.
VICINO_ON_EACH_DEVICE(Gather, 24);

}  // namespace
}  // namespace vicino::test
