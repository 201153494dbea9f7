// Property tests of knn and farthest_points: every method against the reference.
#include "gpu/tree.hpp"
#include "cpu/tree_searches.hpp"
#include "ops/tree_searches.hpp"
#include "pool_case.hpp"

namespace vicino::test {
namespace {

// Calls `check(run)` for each method, where `run(problem)` is the operator.
template <class OnCpu, class Plan, class OnGpu, class Check>
void for_each_method(Device device, OnCpu on_cpu, Plan plan, OnGpu on_gpu, Check check) {
  if (!device.is_cuda()) {
    for (const cpu::VectorLoops* loops : cpu::supported_loops()) {
      SCOPED_TRACE(loops->name);
      check([&](const auto& problem) { on_cpu(problem, *loops); });
    }
    return;
  }
  for (const bool with_tree : {false, true}) {
    SCOPED_TRACE(testing::Message() << "with a tree: " << with_tree);
    check([&](const auto& problem) {
      const auto chosen = plan(problem, with_tree);
      Workspace workspace(device, chosen.size());
      on_gpu(problem, chosen, cuda::card(device), workspace.execution);
      workspace.memory.fetch();
    });
  }
}

struct Nearest {
  Tensor indices;
  Tensor distances;

  template <class Run>
  static Nearest of(PoolCase& call, int k, Device device, Run run) {
    const ops::CheckedPair pair(call.points.on(device), call.queries.on(device));
    Nearest result{blank_like(call.queries.xyz, DType::int32, {k}),
                   blank_like(call.queries.xyz, public_type(pair.types().scalar()), {k})};
    const KnnOutputs outputs{result.indices.on(device), result.distances.on(device)};
    run(ops::nearest_problem(pair, &outputs));
    return result;
  }
};

template <class Run>
Tensor samples_of(PoolCase& call, int count, const detail::SampleOptions& options, Device device,
                  Run run) {
  const Clouds points = call.points.on(device);
  std::vector<std::int64_t> shape{ops::check_points(points).clouds.batch.clouds, count};
  if (!points.offsets() && points.xyz().rank == 2) shape = {count};
  Tensor indices(DType::int32, shape);
  const TensorView out = indices.on(device);
  run(ops::sample_problem(points, &out, options));
  return indices;
}

void check_knn(PoolCase& call, int k, Device device) {
  const Nearest expected = Nearest::of(call, k, Device::cpu(), reference::knn);
  for_each_method(device, cpu::knn, plan::plan_nearest, gpu::knn, [&](auto run) {
    Nearest result = Nearest::of(call, k, device, run);
    expect_same_bits(result.indices, expected.indices);
    expect_same_bits(result.distances, expected.distances);
  });
}

void check_samples(PoolCase& call, int count, const detail::SampleOptions& options, Device device) {
  const Tensor expected =
      samples_of(call, count, options, Device::cpu(), reference::farthest_points);
  for_each_method(device, cpu::farthest_points, plan::plan_sample, gpu::farthest_points,
                  [&](auto run) {
                    Tensor result = samples_of(call, count, options, device, run);
                    expect_same_bits(result, expected);
                  });
}

class Tree : public OnDevice {};

TEST_P(Tree, KnnMatchesTheReference) {
  for (int trial = 0; trial < 12; ++trial) {
    SCOPED_TRACE(trial);
    PoolCase call = random_case(kind(), trial);
    check_knn(call, std::array{1, 3, 16, 32, 33, 257, 256}[(kind() + trial) % 7], device());
  }
}

TEST_P(Tree, FarthestPointsMatchTheReference) {
  for (int trial = 0; trial < 12; ++trial) {
    SCOPED_TRACE(trial);
    PoolCase call = random_case(kind(), trial);
    const int capacity = ops::check_points(call.points.on(Device::cpu())).clouds.batch.capacity;
    Random random(100 * kind() + trial);
    const detail::SampleOptions options{
        .start = random.one_of({0, random.below(std::max(capacity, 1))}),
        .ceiling = random.one_of<double>({INFINITY, INFINITY, 0.25}),
        .ends_at_duplicates = random.below(3) == 0};
    check_samples(call, random.one_of({1, 2, 50, 50, 100, 800}), options, device());
  }
}

VICINO_ON_EACH_DEVICE(Tree, 12);

class DeepTree : public OnDevice {};

// Large enough for three levels of boxes, and for a thread's stretch to hold several leaves.
TEST_P(DeepTree, MatchesTheReference) {
  PoolCase call = random_case(2 * kind(), kind(), 70'000);
  check_knn(call, 16, device());
  check_samples(call, 200, {}, device());
}

VICINO_ON_EACH_DEVICE(DeepTree, 4);

void expect_indices_below(Tensor& indices, std::int64_t bound) {
  indices.fetch();
  for (std::int64_t i = 0; i < indices.size(); ++i) {
    ASSERT_GE(indices.get(i), -1);
    ASSERT_LT(indices.get(i), bound);
  }
}

TEST(GpuBatch, WildLengthsAndOffsetsAreClampedInTrees) {
  VICINO_NEEDS_GPU();
  const Device card = Device::cuda();
  for (int trial = 0; trial < 20; ++trial) {
    PoolCase call = wild_case(trial);
    const std::int64_t rows = call.points.xyz.size() / 3;
    for_each_method(card, cpu::knn, plan::plan_nearest, gpu::knn, [&](auto run) {
      Nearest result = Nearest::of(call, 5, card, run);
      expect_indices_below(result.indices, rows);
    });
    for_each_method(card, cpu::farthest_points, plan::plan_sample, gpu::farthest_points,
                    [&](auto run) {
                      Tensor result = samples_of(call, 20, {}, card, run);
                      expect_indices_below(result, rows);
                    });
  }
}

}  // namespace
}  // namespace vicino::test
