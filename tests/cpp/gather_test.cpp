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

class Labels : public OnDevice {};

// Rows of many sizes, which the CPU copies in different ways.
TEST_P(Labels, AreCopiedBitForBit) {
  using enum Tensor::Layout;
  const DType dtype = std::array{DType::int8, DType::int64, DType::int32, DType::float16}[kind()];
  Random random(kind());
  const std::vector<std::int64_t> widths =
      device().is_cuda() ? std::vector<std::int64_t>{1, 16}
                         : std::vector<std::int64_t>{1, 2, 3, 4, 5, 8, 9, 16, 17, 33, 65, 129};
  for (const std::int64_t channels : widths) {
    SCOPED_TRACE(channels);
    Tensor labels(dtype, {2, 9, channels},
                  device().is_cuda() ? dense : random.one_of({dense, padded_rows, columns_first}));
    for (std::int64_t i = 0; i < labels.size(); ++i) labels.set(i, 1 + random.below(127));
    Tensor indices(random.one_of({DType::int32, DType::int64}), {2, 7, 5},
                   random.one_of({dense, padded_rows, columns_first}));
    for (std::int64_t i = 0; i < indices.size(); ++i) indices.set(i, random.below(10) - 1);
    Tensor out(dtype, {2, 7, 5, channels});
    group(labels.on(device()), indices.on(device()), out.on(device()));
    out.fetch();
    for (std::int64_t i = 0; i < out.size(); ++i) {
      const auto index = static_cast<std::int64_t>(indices.get(i / channels));
      const std::int64_t row = i / channels / 35 * 9 + index;
      ASSERT_EQ(out.bits(i), index < 0 ? 0 : labels.bits(row * channels + i % channels));
    }
  }
}

VICINO_ON_EACH_DEVICE(Labels, 4);

// Every feature type and weighting, with gradients in any order and reproducible ones.
VICINO_ON_EACH_DEVICE(Gather, 24);

}  // namespace
}  // namespace vicino::test
