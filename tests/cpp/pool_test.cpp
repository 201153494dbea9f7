// Property tests of the operators that search balls: every method against the reference.
#include "ball_methods.hpp"
#include "cpu/ball_lists.hpp"
#include "cpu/ball_pool.hpp"
#include "cpu/pool_gradient.hpp"
#include "gpu/pool_gradient.hpp"
#include "ops/ball_pool.hpp"
#include "pool_case.hpp"

namespace vicino::test {
namespace {

constexpr int trials = 12;

// Without outputs.
PoolProblem problem_on(Device device, PoolCase& call) {
  return ops::pool_problem(call.points.on(device), call.queries.on(device),
                           call.features.on(device), call.radius, call.options, nullptr);
}

PoolProblem writing_to(PoolCase::Result& result, PoolProblem problem) {
  const PoolOutputs outputs = result.on(problem.search.device);
  problem.job.values = outputs.values.data;
  problem.job.counts = static_cast<int*>(outputs.counts.value().data);
  return problem;
}

class Pool : public OnDevice {};

TEST_P(Pool, EveryMethodMatchesTheReference) {
  for (int trial = 0; trial < trials; ++trial) {
    SCOPED_TRACE(trial);
    PoolCase call = random_case(kind(), trial);
    const PoolProblem problem = problem_on(device(), call);
    for_each_method(problem.search, [&](const auto& search) {
      PoolCase::Result result = call.blank_result();
      ball_pool(writing_to(result, problem), search);
      call.expect_right(result);
    });
  }
}

// Builds an index for a larger radius, destroys its inputs, and uses it through the public API.
TEST_P(Pool, AnIndexMatchesTheReference) {
  for (int trial = 0; trial < 4; ++trial) {
    PoolCase call = random_case(kind(), trial);
    const Clouds queries = call.queries.on(device());
    std::optional<PoolCase> source = random_case(kind(), trial);
    const Clouds points = source->points.on(device());
    const Workspace storage(device(), PointIndex::storage_size(points));
    const PointIndex index(points, call.radius * (1 + trial % 3), storage.execution);
    source->points.xyz.fetch();
    source.reset();

    PoolCase::Result result = call.blank_result();
    const TensorView features = call.features.on(device());
    const Workspace workspace(
        device(), ball_pool_workspace_size(index, queries, features, call.radius, call.options));
    ball_pool(index, queries, features, call.radius, result.on(device()), call.options,
              workspace.execution);
    call.expect_right(result);
  }
}

// Every feature type and reduction, with and without a cap.
VICINO_ON_EACH_DEVICE(Pool, 48);

class PoolGradient : public OnDevice {};

// Both passes, as training runs them. Calls `check(result)` for each way of delivering the
// gradient.
template <class Search, class Check>
void train(PoolCase& call, PoolProblem problem, Tensor& of_output, bool deterministic,
           const Search& search, PoolCase::Result& forward, Check check) {
  const Device device = problem.search.device;
  Tensor winners = blank_like(call.queries.xyz, DType::int32, {problem.channels});
  if (!adds(problem.reduction)) problem.job.winners = static_cast<int*>(winners.on(device).data);
  problem = writing_to(forward, problem);
  ball_pool(problem, search);
  for (const plan::Delivery delivery : {plan::Delivery::sent, plan::Delivery::fetched}) {
    Tensor result =
        blank_like(call.features, public_type(problem.feature_type), {problem.channels});
    const Gradients gradients{of_output.on(device).data, result.on(device).data, deterministic};
    const bool fetched = delivery == plan::Delivery::fetched;
    if (fetched && !(device.is_cuda() && plan::can_fetch(problem, gradients))) continue;
    SCOPED_TRACE(fetched ? "fetched" : "sent");
    if constexpr (std::is_same_v<Search, gpu::BallSearch>) {
      gpu::ball_pool_backward(problem, gradients, search, delivery);
    } else if (adds(problem.reduction)) {
      cpu::send_shares(problem, gradients, search);
    } else {
      cpu::send_to_winners(problem, gradients);
    }
    result.fetch();
    check(result);
  }
  winners.fetch();
}

// For sums, or for the reversed search.
std::size_t gradient_workspace(PoolCase& call) { return 32 * call.features.size() + (1 << 20); }

TEST_P(PoolGradient, EveryMethodMatchesTheReference) {
  for (int trial = 0; trial < 6; ++trial) {
    SCOPED_TRACE(trial);
    PoolCase call = random_case(kind(), trial);
    const bool deterministic = kind() / 16 % 2 == 1;
    Tensor gradient = random_like(call.blank_result().values.on(Device::cpu()), trial);
    const auto expected = reference::ball_pool_backward(problem_on(Device::cpu(), call),
                                                        gradient.on(Device::cpu()).data);

    const PoolProblem problem = problem_on(device(), call);
    std::optional<Tensor> first;
    const auto check = [&](const auto& search) {
      PoolCase::Result forward = call.blank_result();
      train(call, problem, gradient, deterministic, search, forward, [&](Tensor& result) {
        expect_sums(result, expected, public_type(problem.feature_type));
        // On a card, the methods add in different orders, as two runs of one method may.
        if (first && deterministic && device().is_cuda()) expect_same_bits(result, *first);
        first = std::move(result);
      });
      call.expect_right(forward);
    };
    for_each_method(problem.search, check, gradient_workspace(call));
  }
}

VICINO_ON_EACH_DEVICE(PoolGradient, 32);

class PoolInOrder : public OnDevice {};

TEST_P(PoolInOrder, SumsHaveTheSameBitsOnEveryRun) {
  for (int trial = 0; trial < 6; ++trial) {
    SCOPED_TRACE(trial);
    PoolCase call = random_case(8 + kind(), trial);
    call.options.deterministic = true;
    const PoolProblem problem = problem_on(device(), call);
    for_each_method(problem.search, [&](const auto& search) {
      std::array results{call.blank_result(), call.blank_result()};
      for (PoolCase::Result& result : results) ball_pool(writing_to(result, problem), search);
      call.expect_right(results[0]);
      expect_same_bits(results[1].values, results[0].values);
    });
  }
}

VICINO_ON_EACH_DEVICE(PoolInOrder, 8);

class BallLists : public OnDevice {};

std::vector<int> slice(const Tensor& indices, std::int64_t begin, std::int64_t end) {
  std::vector<int> list;
  for (std::int64_t i = begin; i < end; ++i) list.push_back(static_cast<int>(indices.get(i)));
  return list;
}

TEST_P(BallLists, BallQueryMatchesTheReference) {
  for (int trial = 0; trial < trials; ++trial) {
    SCOPED_TRACE(trial);
    PoolCase call = random_case(kind(), trial);
    const int width = std::array{1, 7, 32, 128, 129, 300, 2600}[(kind() + trial) % 7];
    call.options.max_neighbors = width;
    const auto expected = reference::balls(problem_on(Device::cpu(), call).search);
    for_each_method(problem_on(device(), call).search, [&](const auto& search) {
      Tensor indices = blank_like(call.queries.xyz, DType::int32, {width});
      Tensor counts = blank_like(call.queries.xyz, DType::int32, {});
      ball_query(kernels::ListJob{static_cast<int*>(indices.on(device()).data), width,
                                  static_cast<int*>(counts.on(device()).data), nullptr},
                 search);
      indices.fetch();
      counts.fetch();
      for (std::int64_t row = 0; row < counts.size(); ++row) {
        std::vector<int> list = expected[row];
        ASSERT_EQ(counts.get(row), list.size()) << "query " << row;
        list.resize(width, -1);
        ASSERT_EQ(slice(indices, row * width, (row + 1) * width), list) << "query " << row;
      }
    });
  }
}

TEST_P(BallLists, RadiusSearchMatchesTheReference) {
  for (int trial = 0; trial < trials; ++trial) {
    SCOPED_TRACE(trial);
    PoolCase call = random_case(kind(), trial);
    call.options.max_neighbors.reset();
    const auto expected = reference::balls(problem_on(Device::cpu(), call).search);
    for_each_method(problem_on(device(), call).search, [&](const auto& search) {
      Tensor offsets(DType::int64, {std::ssize(expected) + 1});
      Tensor indices(DType::int32, {0});
      const Allocate allocate = [&](std::int64_t count) {
        indices = Tensor(DType::int32, {count});
        return static_cast<int*>(indices.on(device()).data);
      };
      radius_search(static_cast<kernels::i64*>(offsets.on(device()).data), allocate, search);
      offsets.fetch();
      indices.fetch();
      ASSERT_EQ(offsets.bits(0), 0U);
      ASSERT_EQ(offsets.get(std::ssize(expected)), indices.size());
      for (int row = 0; row < std::ssize(expected); ++row) {
        ASSERT_EQ(slice(indices, offsets.bits(row), offsets.bits(row + 1)), expected[row])
            << "query " << row;
      }
    });
  }
}

VICINO_ON_EACH_DEVICE(BallLists, 10);

// Lengths and offsets on a card cannot be checked. Whatever they hold, every output is written,
// and compute-sanitizer sees no access outside the tensors.
TEST(GpuBatch, WildLengthsAndOffsetsAreClampedInBalls) {
  VICINO_NEEDS_GPU();
  for (int trial = 0; trial < 20; ++trial) {
    PoolCase call = wild_case(trial);
    if (trial % 4 >= 2) call.options.reduce = Reduce::mean;
    const PoolProblem problem = problem_on(Device::cuda(), call);
    const auto check = [&](const gpu::BallSearch& search) {
      PoolCase::Result result = call.blank_result();
      Tensor gradient = random_like(result.values.on(Device::cpu()), trial);
      train(call, problem, gradient, false, search, result, [](Tensor&) {});
      result.counts.fetch();
      for (int i = 0; i < result.counts.size(); ++i) {
        ASSERT_GE(result.counts.get(i), 0);
        ASSERT_LE(result.counts.get(i), problem.search.params.points.batch.capacity);
      }
    };
    for_each_gpu_method(problem.search, check, gradient_workspace(call));
  }
}

}  // namespace
}  // namespace vicino::test
