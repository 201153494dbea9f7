// Property tests of the operators that search balls: every method against the reference.
#include "ball_methods.hpp"
#include "ops/ball_lists/ball_lists.hpp"
#include "ops/ball_pool/cpu_crowded.hpp"
#include "pool_case.hpp"

namespace vicino::test {
namespace {

constexpr int trials = 12;

void pool(const ops::BallPool& call, const Buffers& buffers, const Method& method) {
  method.on_cpu != nullptr ? cpu::ball_pool(call.problem(buffers), *method.on_cpu)
                           : method.run(call, buffers);
}

void check_pool(PoolCase& call, Device device) {
  const ops::BallPool checked = call.on(device);
  for_each_method(checked, [&](const Method& method) {
    PoolCase::Result result = call.blank_result();
    pool(checked, result.on(device), method);
    call.expect_right(result);
  });
}

class Pool : public OnDevice {};

TEST_P(Pool, EveryMethodMatchesTheReference) {
  for (int trial = 0; trial < trials; ++trial) {
    SCOPED_TRACE(trial);
    PoolCase call = random_case(kind(), trial);
    check_pool(call, device());
  }
}

// Builds an index for a larger radius or for any, destroys its inputs, and uses it through the
// public API.
TEST_P(Pool, AnIndexMatchesTheReference) {
  for (int trial = 0; trial < 4; ++trial) {
    PoolCase call = random_case(kind(), trial);
    const Clouds queries = call.queries.on(device());
    std::optional<PoolCase> source = random_case(kind(), trial);
    const Clouds points = source->points.on(device());
    const Workspace storage(device(), PointIndex::storage_size(points));
    const PointIndex index =
        (kind() + trial) % 4 == 3
            ? PointIndex(points, storage.execution)
            : PointIndex(points, call.radius * (1 + trial % 3), storage.execution);
    source->points.xyz.fetch();
    source.reset();

    PoolCase::Result result = call.blank_result();
    const TensorView features = call.features.on(device());
    const Workspace workspace(
        device(), ball_pool_workspace_size(index, queries, features, call.radius, call.options));
    ball_pool(index, queries, features, call.radius,
              {result.values.on(device()), result.counts.on(device())}, call.options,
              workspace.execution);
    call.expect_right(result);
  }
}

// Every feature type and reduction, with and without a cap.
VICINO_ON_EACH_DEVICE(Pool, 48);

class CrowdedPool : public OnDevice {};

// Every type and reduction. The CPU takes up to 33 channels and 16 dimensions, and a GPU 3 of each.
TEST_P(CrowdedPool, MatchesTheReference) {
  const bool on_gpu = device().is_cuda();
  for (int trial = 0; trial < 6; ++trial) {
    SCOPED_TRACE(trial);
    int like = kind() + (on_gpu ? 0 : 16 * trial);
    const int widest = on_gpu ? (kind() % 4 == 3 ? 0 : 1) : 3;
    while (like % 3 == 1 || like % 11 > widest) like += 16;  // no cap, and few channels
    const int axes = std::array{3, 2, 3, 1, 6, 3, 16}[(kind() + trial) % (on_gpu ? 4 : 7)];
    const auto points = trial == 5 ? std::optional(on_gpu ? 35'000 : 5000) : std::nullopt;
    PoolCase call = random_case(like, kind() + trial, points, axes);
    call.radius *= std::sqrt(axes);
    const ops::BallPool checked = call.on(device());
    if (!on_gpu) {
      for (const cpu::VectorLoops* loops : cpu::supported_loops()) {
        PoolCase::Result result = call.blank_result();
        cpu::pool_crowded(checked.problem(result.on(device())), *loops);
        call.expect_right(result);
      }
      continue;
    }
    ASSERT_TRUE(checked.can_use_tree());
    const BallChoice grid{.scan = false, .many = true, .cap = kernels::no_cap};
    const auto plan = [&](float size) {
      return checked.plan_with_tree(limits_of(gpu_as(0)), grid, size);
    };
    PoolCase::Result result = call.blank_result();
    run_plan(plan(trial == 1 ? INFINITY : 0), result.on(device()));
    call.expect_right(result);
    // Without counts, a maximum skips nodes. This time, the sample picks the way.
    PoolCase::Result uncounted = call.blank_result();
    run_plan(plan(trial % 2 == 0 ? 0 : 100), {{uncounted.values.on(device()).data}});
    uncounted.counts = std::move(result.counts);
    call.expect_right(uncounted);
  }
}

VICINO_ON_EACH_DEVICE(CrowdedPool, 16);

TEST(CrowdedPoolPlan, NeedsAtMost64BytesARow) {
  for (const DType dtype : {DType::float32, DType::float64}) {
    const TensorView points = described({3'000'000, 3}, dtype);
    const TensorView queries = described({40'000, 3}, dtype);
    const ops::BallPool call(
        {ops::pooling_of(points, queries, 1, {}), described({3'000'000, 4}, DType::float32)});
    const Prepared plan = call.plan(limits_of(90));
    EXPECT_GT(plan.steps.size(),
              call.plan_as(limits_of(90), choose_method(call.search, limits_of(90))).steps.size());
    EXPECT_LE(plan.workspace, 64 * 3'040'000 + (1 << 20)) << dtype;
  }
}

class PoolGradient : public OnDevice {};

// Both passes, as training runs them. Calls `check(forward, gradient)` for each method and way of
// delivering the gradient.
template <class Check>
void train(PoolCase& call, Tensor& of_output, bool deterministic, Device device, Check check) {
  const bool sums = call.options.reduce >= Reduce::sum;
  ops::Pooling pooling = call.pooling_on(device);
  const ops::BallPool checked({pooling, call.features.on(device), true, !sums});
  pooling.deterministic = {deterministic};
  for_each_method(checked, [&](const Method& method) {
    PoolCase::Result forward = call.blank_result();
    Tensor winners = blank_like(call.queries.xyz, DType::int32, {checked.channels});
    const TensorView counts = forward.counts.on(device);
    const TensorView rows = winners.on(device);
    pool(checked, {{forward.values.on(device).data, counts.data, sums ? nullptr : rows.data}},
         method);
    for (const bool fetched : {false, true}) {
      SCOPED_TRACE(fetched ? "fetched" : "sent");
      Tensor result =
          blank_like(call.features, public_type(checked.feature_type), {checked.channels});
      const TensorView of_features = result.on(device);
      const ops::PoolGradient backward({pooling, of_output.on(device), counts, rows});
      if (fetched && !(device.is_cuda() && backward.can_fetch(checked.search.params.cap))) continue;
      const Gradients gradients{backward.problem.tensors.values, of_features.data, deterministic};
      if (device.is_cuda()) {
        run_plan(fetched ? backward.plan_fetching(method.limits, method.choice(backward.reversed))
                         : backward.plan_sending(method.limits, method.choice(checked.search)),
                 {{of_features.data}});
      } else if (sums) {
        cpu::send_shares(backward.problem, gradients, *method.on_cpu);
      } else {
        cpu::send_to_winners(backward.problem, gradients);
      }
      result.fetch();
      check(forward, result);
    }
  });
}

TEST_P(PoolGradient, EveryMethodMatchesTheReference) {
  for (int trial = 0; trial < 6; ++trial) {
    SCOPED_TRACE(trial);
    PoolCase call = random_case(kind(), trial);
    const bool deterministic = kind() / 16 % 2 == 1;
    Tensor gradient = random_like(call.blank_result().values.on(Device::cpu()), trial);
    const auto expected = reference::ball_pool_backward(call.on(Device::cpu()).problem({}),
                                                        gradient.on(Device::cpu()).data);

    std::optional<Tensor> first;
    train(call, gradient, deterministic, device(), [&](PoolCase::Result& forward, Tensor& result) {
      expect_sums(result, expected, static_cast<DType>(kind() % 4));
      // On a GPU, the methods add in different orders, as two runs of one method may.
      if (first && deterministic && device().is_cuda()) expect_same_bits(result, *first);
      first = std::move(result);
      call.expect_right(forward);
    });
  }
}

VICINO_ON_EACH_DEVICE(PoolGradient, 32);

class PoolInOtherDimensions : public OnDevice {};

TEST_P(PoolInOtherDimensions, BothPassesMatchTheReference) {
  for (int trial = 0; trial < 5; ++trial) {
    SCOPED_TRACE(trial);
    PoolCase call = other_dimension(kind() + 6 * (kind() % 2), trial);
    Tensor gradient = random_like(call.blank_result().values.on(Device::cpu()), trial);
    const ops::BallPool plain = call.on(Device::cpu());
    const auto expected =
        reference::ball_pool_backward(plain.problem({}), gradient.on(Device::cpu()).data);
    train(call, gradient, false, device(), [&](PoolCase::Result& forward, Tensor& result) {
      expect_sums(result, expected, public_type(plain.feature_type));
      call.expect_right(forward);
    });
  }
}

VICINO_ON_EACH_DEVICE(PoolInOtherDimensions, 6);

class PoolInOrder : public OnDevice {};

TEST_P(PoolInOrder, SumsHaveTheSameBitsOnEveryRun) {
  for (int trial = 0; trial < 6; ++trial) {
    SCOPED_TRACE(trial);
    PoolCase call = random_case(8 + kind(), trial);
    call.options.deterministic = true;
    const ops::BallPool checked = call.on(device());
    for_each_method(checked, [&](const Method& method) {
      std::array results{call.blank_result(), call.blank_result()};
      for (PoolCase::Result& result : results) pool(checked, result.on(device()), method);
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

void check_ball_query(PoolCase& call, int width, Device device) {
  call.options.max_neighbors = width;
  const auto expected = reference::balls(call.on(Device::cpu()).search);
  const ops::BallQuery checked(
      {call.pooling_on(device).search, call.radius, width, call.options.closed});
  for_each_method(checked, [&](const Method& method) {
    Tensor indices = blank_like(call.queries.xyz, DType::int32, {width});
    Tensor counts = blank_like(call.queries.xyz, DType::int32, {});
    const Buffers buffers{{indices.on(device).data, counts.on(device).data}};
    const kernels::ListTensors lists{buffers.output<int>(0), width, buffers.output<int>(1),
                                     nullptr};
    method.on_cpu != nullptr ? cpu::ball_query(lists, *method.on_cpu)
                             : method.run(checked, buffers);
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

void check_radius_search(PoolCase& call, Device device) {
  call.options.max_neighbors.reset();
  const auto expected = reference::balls(call.on(Device::cpu()).search);
  const ops::RadiusSearch checked(
      {call.pooling_on(device).search, call.radius, call.options.closed});
  for_each_method(checked, [&](const Method& method) {
    Tensor offsets(DType::int64, {std::ssize(expected) + 1});
    Tensor indices(DType::int32, {0});
    Buffers buffers{{nullptr, offsets.on(device).data}};
    buffers.allocate = [&](std::int64_t count) {
      indices = Tensor(DType::int32, {count});
      return indices.on(device).data;
    };
    method.on_cpu != nullptr ? cpu::radius_search(buffers, *method.on_cpu)
                             : method.run(checked, buffers);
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

TEST_P(BallLists, BallQueryMatchesTheReference) {
  for (int trial = 0; trial < trials; ++trial) {
    SCOPED_TRACE(trial);
    PoolCase call = kind() < 10 ? random_case(kind(), trial) : other_dimension(kind() - 10, trial);
    const int width = std::array{1, 7, 32, 128, 129, 300, 2600}[(kind() + trial) % 7];
    check_ball_query(call, width, device());
  }
}

TEST_P(BallLists, RadiusSearchMatchesTheReference) {
  for (int trial = 0; trial < trials; ++trial) {
    SCOPED_TRACE(trial);
    PoolCase call = kind() < 10 ? random_case(kind(), trial) : other_dimension(kind() - 10, trial);
    check_radius_search(call, device());
  }
}

VICINO_ON_EACH_DEVICE(BallLists, 12);

class Crowds : public OnDevice {};

// Thousands of points share a cell, first or last in the cloud, and lists span several windows of
// a block's bitmap. The last kind is small enough for the sanitizers.
TEST_P(Crowds, ListsAndPoolsMatchTheReference) {
  const int size = std::array{12'000, 12'000, 12'000, 300'000, 2200}[kind()];
  PoolCase call = random_case(0, 0);
  call.points = {Tensor(kind() == 1 ? DType::float64 : DType::float32, {size, 3}), std::nullopt,
                 false};
  call.queries = {Tensor(DType::float32, {kind() == 3 ? 6 : 270, 3}), std::nullopt, false};
  call.features = Tensor(DType::float32, {size, 1});
  call.radius = 0.2;
  Random random(kind());
  for (Tensor* xyz : {&call.points.xyz, &call.queries.xyz}) {
    for (std::int64_t i = 0; i < xyz->size(); i += 3) {
      const bool rare = kind() == 4 && xyz == &call.queries.xyz;
      const bool crowded =
          kind() % 2 == 0 && !rare ? i > xyz->size() / 2 : random.below(rare ? 50 : 3) == 0;
      const double spread = crowded ? std::array{0.0, 0.01, 0.1, 0.3, 0.0}[kind()] : 2;
      for (int axis = 0; axis < 3; ++axis) xyz->set(i + axis, random.uniform() * spread);
    }
  }
  for (const int width : {32, 200, 700}) check_ball_query(call, width, device());
  check_radius_search(call, device());

  call.options = {};
  for (std::int64_t i = 0; i < size; ++i) call.features.set(i, random.uniform());
  check_pool(call, device());
}

VICINO_ON_EACH_DEVICE(Crowds, 5);

// Whatever a GPU's lengths and offsets hold, every output is written before they are refused,
// and compute-sanitizer sees no access outside the tensors.
TEST(GpuBatch, WildLengthsAndOffsetsAreClampedInBalls) {
  VICINO_NEEDS_GPU();
  for (int trial = 0; trial < 20; ++trial) {
    PoolCase call = wild_case(trial);
    if (trial % 4 >= 2) call.options.reduce = Reduce::mean;
    Tensor gradient = random_like(call.blank_result().values.on(Device::cpu()), trial);
    const int capacity = call.on(Device::cuda()).search.params.points.batch.capacity;
    train(call, gradient, false, Device::cuda(), [&](PoolCase::Result& result, Tensor&) {
      result.counts.fetch();
      for (int i = 0; i < result.counts.size(); ++i) {
        ASSERT_GE(result.counts.get(i), 0);
        ASSERT_LE(result.counts.get(i), capacity);
      }
    });
  }
}

}  // namespace
}  // namespace vicino::test
