// Property tests of knn and farthest_points: every method against the reference.
#include "gpu/tree.hpp"

#include <algorithm>

#include "cpu/tree_searches.hpp"
#include "gpu/sample.hpp"
#include "ops/tree_searches.hpp"
#include "pool_case.hpp"

namespace vicino::test {
namespace {

// Calls `check(run)` for each method, where `run(problem)` is the operator.
template <class OnCpu, class Plan, class OnGpu, class Check>
void for_each_method(Device device, OnCpu on_cpu, std::initializer_list<Plan> planners,
                     OnGpu on_gpu, Check check) {
  if (!device.is_cuda()) {
    for (const cpu::VectorLoops* loops : cpu::supported_loops()) {
      SCOPED_TRACE(loops->name);
      check([&](const auto& problem) { on_cpu(problem, *loops); });
    }
    return;
  }
  for (const Plan& planner : planners) {
    SCOPED_TRACE(testing::Message() << "planner " << &planner - planners.begin());
    check([&](const auto& problem) {
      const auto chosen = planner(problem);
      Workspace workspace(device, chosen.size());
      on_gpu(problem, chosen, cuda::card(device), workspace.execution);
      workspace.memory.fetch();
    });
  }
}

template <class Check>
void for_each_knn(Device device, Check check) {
  const auto planner = [](bool with_tree) {
    return [=](const NearestProblem& problem) { return plan::plan_nearest(problem, with_tree); };
  };
  for_each_method(device, cpu::knn, {planner(false), planner(true)}, gpu::knn, check);
}

// The last plans have the fewest hands, and more blocks than any card runs at once.
template <class Check>
void for_each_sampler(Device device, Check check) {
  const auto planner = [](auto* make, int multiprocessors, int more_blocks = 0) {
    return [=](const SampleProblem& problem) {
      plan::SamplePlan chosen = make(problem, multiprocessors);
      chosen.blocks += more_blocks;
      return chosen;
    };
  };
  for_each_method(device, cpu::farthest_points,
                  {planner(plan::plan_sample, 132), planner(plan::plan_rounds, 40),
                   planner(plan::plan_rounds, 1), planner(plan::plan_rounds, 1, 3000)},
                  gpu::farthest_points, check);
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
  for_each_knn(device, [&](auto run) {
    Nearest result = Nearest::of(call, k, device, run);
    expect_same_bits(result.indices, expected.indices);
    expect_same_bits(result.distances, expected.distances);
  });
}

void check_samples(PoolCase& call, int count, const detail::SampleOptions& options, Device device) {
  const Tensor expected =
      samples_of(call, count, options, Device::cpu(), reference::farthest_points);
  for_each_sampler(device, [&](auto run) {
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

class LongSampling : public OnDevice {};

// Rounds use up their shortlists, and then the cloud. The lattice is nearly all ties.
TEST_P(LongSampling, MatchesTheReference) {
  for (int trial = 0; trial < 3; ++trial) {
    SCOPED_TRACE(trial);
    PoolCase call = random_case(kind(), 4 * trial + kind(), 4200);
    check_samples(call, 4300, {.start = 4199, .ends_at_duplicates = kind() == 1}, device());
  }
}

VICINO_ON_EACH_DEVICE(LongSampling, 4);

TEST(Deal, GivesEachPointAPlaceOfItsOwn) {
  for (const kernels::Deal deal : {kernels::Deal{4, 1025}, {7, 1025}, {7, 4096}, {5, 70'001}}) {
    std::vector<int> dealt;
    for (int hand = 0; hand < deal.hands(); ++hand) {
      for (int turn = 0; turn < deal.turns(); ++turn) {
        dealt.push_back(deal.index(hand, turn));
        ASSERT_EQ(deal.place_of(dealt.back()), std::ssize(dealt) - 1);
      }
    }
    EXPECT_LE(std::ssize(dealt), kernels::Deal::places(deal.size));
    EXPECT_EQ(std::ranges::count_if(dealt, [&](int i) { return i < deal.size; }), deal.size);
  }
}

class DeepTree : public OnDevice {};

// Large enough for three levels of boxes, and for many rounds of sampling.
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
    for_each_knn(card, [&](auto run) {
      Nearest result = Nearest::of(call, 5, card, run);
      expect_indices_below(result.indices, rows);
    });
    for_each_sampler(card, [&](auto run) {
      Tensor result = samples_of(call, 20, {}, card, run);
      expect_indices_below(result, rows);
    });
  }
}

}  // namespace
}  // namespace vicino::test
