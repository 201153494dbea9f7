// Property tests: every back end and method against the reference.
#include <cmath>

#include "base/ball.hpp"
#include "cpu/ball_pool.hpp"
#include "gpu/ball_pool.hpp"
#include "ops/ball_pool.hpp"
#include "pool_case.hpp"

namespace vicino::test {
namespace {

constexpr int kinds = 48;  // every feature type and reduction, with and without a cap
constexpr int trials = 12;

PoolProblem problem_on(Device device, PoolCase& call, PoolCase::Result& result) {
  const PoolOutputs outputs = result.on(device);
  return ops::pool_problem(call.points.on(device), call.queries.on(device),
                           call.features.on(device), call.radius, call.options, &outputs);
}

template <class Plan>
void run_plan(const PoolProblem& problem, const Plan& plan, PoolCase::Result& result) {
  const Workspace workspace(problem.device, plan::workspace_size(plan));
  gpu::ball_pool(problem, plan, nullptr, cuda::card(problem.device), workspace.execution);
  result.counts.fetch();
}

// Builds an index for a larger radius, destroys its inputs, and uses it through the public API.
void check_index(Device device, int kind, int trial) {
  PoolCase call = random_case(kind, trial);
  const Clouds queries = call.queries.on(device);
  std::optional<PoolCase> source = random_case(kind, trial);
  const Clouds points = source->points.on(device);
  const Workspace storage(device, PointIndex::storage_size(points));
  const PointIndex index(points, call.radius * (1 + trial % 3), storage.execution);
  const bool needs_wider_index =
      queries.xyz().dtype == DType::float64 && points.xyz().dtype != DType::float64;
  source->points.xyz.fetch();
  source.reset();

  PoolCase::Result result = call.blank_result();
  const PoolOutputs outputs = result.on(device);
  const TensorView features = call.features.on(device);
  const auto pool = [&] {
    const Workspace workspace(
        device, ball_pool_workspace_size(index, queries, features, call.radius, call.options));
    ball_pool(index, queries, features, call.radius, outputs, call.options, workspace.execution);
    call.expect_right(result);
  };
  if (needs_wider_index) {
    EXPECT_TRUE(fails_with(Error::Kind::type, "build it from float64", pool));
  } else {
    pool();
  }
}

class CpuPool : public testing::TestWithParam<int> {};

TEST_P(CpuPool, ScanAndGridAtEveryVectorLevelMatchTheReference) {
  for (int trial = 0; trial < trials; ++trial) {
    PoolCase call = random_case(GetParam(), trial);
    for (const cpu::VectorLoops* loops : cpu::supported_loops()) {
      for (const bool scan : {false, true}) {
        SCOPED_TRACE(testing::Message() << loops->name << ", trial " << trial << ", scan " << scan);
        PoolCase::Result result = call.blank_result();
        const PoolProblem problem = problem_on(Device::cpu(), call, result);
        const kernels::PoolParams& params = problem.params;
        std::optional shape = grid_shape(params.limit, problem.coordinates.scalar(),
                                         params.points.batch.rows, params.queries.batch.rows);
        if (scan) shape.reset();
        const cpu::Grid grid = cpu::build_grid(params.points, problem.coordinates, shape);
        cpu::ball_pool(problem, &grid, *loops);
        call.expect_right(result);
      }
    }
  }
}

TEST_P(CpuPool, IndexMatchesTheReference) {
  for (int trial = 0; trial < 4; ++trial) check_index(Device::cpu(), GetParam(), trial);
}

INSTANTIATE_TEST_SUITE_P(Kinds, CpuPool, testing::Range(0, kinds));

class GpuPool : public testing::TestWithParam<int> {
 protected:
  void SetUp() override { VICINO_NEEDS_GPU(); }

  // Planning for a card of one multiprocessor gives small problems the plans of large ones.
  template <class Plan>
  static void check_trials(Plan plan) {
    for (int trial = 0; trial < trials; ++trial) {
      PoolCase call = random_case(GetParam(), trial);
      for (const int multiprocessors : {1, 132}) {
        SCOPED_TRACE(testing::Message() << "trial " << trial << " on " << multiprocessors);
        PoolCase::Result result = call.blank_result();
        const PoolProblem problem = problem_on(Device::cuda(), call, result);
        run_plan(problem, plan(problem, multiprocessors), result);
        call.expect_right(result);
      }
    }
  }
};

TEST_P(GpuPool, ScanMatchesTheReference) {
  check_trials([](const PoolProblem& problem, int multiprocessors) -> plan::PoolPlan {
    if (std::isinf(problem.params.limit)) return plan::plan_pool(problem, nullptr, multiprocessors);
    return plan::plan_scan(problem, multiprocessors);
  });
}

TEST_P(GpuPool, GridMatchesTheReference) {
  check_trials([](const PoolProblem& problem, int multiprocessors) {
    return plan::plan_grid(problem, nullptr, multiprocessors);
  });
}

TEST_P(GpuPool, IndexMatchesTheReference) {
  for (int trial = 0; trial < 4; ++trial) check_index(Device::cuda(), GetParam(), trial);
}

INSTANTIATE_TEST_SUITE_P(Kinds, GpuPool, testing::Range(0, kinds));

// Lengths and offsets on a card cannot be checked. Whatever they hold, every output is written,
// and compute-sanitizer sees no access outside the tensors.
TEST(GpuBatch, WildLengthsAndOffsetsAreClamped) {
  VICINO_NEEDS_GPU();
  for (int trial = 2; trial < 40; trial += trial % 2 == 0 ? 1 : 3) {
    PoolCase call = random_case(2, trial);
    call.radius = 0.5;
    for (Tensor* table : {&call.points.table.value(), &call.queries.table.value()}) {
      for (int i = 0; i < table->size(); ++i) {
        table->set(i, std::array{2e9, 17.0, -5.0, 3.0, 200.0, -2e9, 0.0}[(i + trial) % 7]);
      }
    }
    for (const bool scan : {true, false}) {
      PoolCase::Result result = call.blank_result();
      const PoolProblem problem = problem_on(Device::cuda(), call, result);
      scan ? run_plan(problem, plan::plan_scan(problem, 1), result)
           : run_plan(problem, plan::plan_grid(problem, nullptr, 1), result);
      for (int i = 0; i < result.counts.size(); ++i) {
        ASSERT_GE(result.counts.get(i), 0);
        ASSERT_LE(result.counts.get(i), problem.params.points.batch.capacity);
      }
    }
  }
}

}  // namespace
}  // namespace vicino::test
