// Property tests of knn, normals and farthest_points: every method against the reference.
#include <algorithm>

#include "ops/farthest_points/farthest_points.hpp"
#include "ops/knn/knn.hpp"
#include "ops/normals/normals.hpp"
#include "points/kept_trees.hpp"
#include "pool_case.hpp"

namespace vicino::test {
namespace {

// Calls `check(run)` for each method, where `run(call, buffers)` is the operator.
template <class OnCpu, class Plan, class Check>
void for_each_method(Device device, OnCpu on_cpu, int plans, Plan plan, Check check) {
  if (!device.is_cuda()) {
    for (const cpu::VectorLoops* loops : cpu::supported_loops()) {
      SCOPED_TRACE(loops->name);
      check([&](const auto& call, const Buffers& buffers) {
        on_cpu(call.writing_to(buffers), *loops);
      });
    }
    return;
  }
  for (int number = 0; number < plans; ++number) {
    SCOPED_TRACE(testing::Message() << "plan " << number);
    check([&](const auto& call, const Buffers& buffers) { run_plan(plan(call, number), buffers); });
  }
}

template <class Check>
void for_each_knn(Device device, Check check) {
  const auto plan = [](const ops::Knn& call, int number) {
    return call.plan_as(limits_of(gpu_as(0)), ops::Knn::every_choice.at(number));
  };
  for_each_method(device, cpu::knn, 3, plan, check);
}

// After the usual plan come lower limits for one block, with small and large cooperative groups.
template <class Check>
void for_each_sampler(Device device, Check check) {
  const auto plan = [](const ops::FarthestPoints& call, int number) {
    const Limits limits = limits_of(gpu_as(0));
    ops::FarthestPoints::Choice choice = call.choose(limits);
    const int rows = call.problem.params.points.batch.rows;
    const bool from_0 = call.problem.params.start == 0;
    if (number == 1) choice = {std::min(choice.small, 800), from_0, 2};
    if (number == 2) choice = {40, from_0, 3, true};
    if (number == 3) choice = {-1, false, std::min(limits.multiprocessors, rows > 4000 ? rows : 9)};
    return call.plan_as(limits, choice);
  };
  for (const bool in_rounds : {false, true}) {
    const auto on_cpu = [=](const SampleProblem& problem, const cpu::VectorLoops& loops) {
      cpu::farthest_points(problem, {loops, in_rounds});
    };
    for_each_method(device, on_cpu, in_rounds ? 0 : 4, plan, check);
  }
}

template <auto reference, class Call>
void plainly(const Call& call, const Buffers& buffers) {
  reference(call.writing_to(buffers));
}

struct Nearest {
  Tensor indices;
  Tensor distances;

  template <class Run>
  static Nearest of(PoolCase& call, int k, Device device, Run run, double reach = INFINITY,
                    bool manhattan = false) {
    const ops::Knn checked(
        {ops::search_of(call.points.on(device), call.queries.on(device)), k, reach, manhattan});
    Nearest result{blank_like(call.queries.xyz, DType::int32, {k}),
                   blank_like(call.queries.xyz, checked.outputs[1].dtype, {k})};
    run(checked, Buffers{{result.indices.on(device).data, result.distances.on(device).data}});
    return result;
  }
};

struct SampleOptions {
  std::int64_t start = 0;
  double ceiling = INFINITY;
  bool ends_at_duplicates = false;
};

template <class Run>
Tensor samples_of(PoolCase& call, int count, const SampleOptions& options, Device device, Run run) {
  const ops::FarthestPoints checked({ops::searched(call.points.on(device)),
                                     count,
                                     options.start,
                                     {},
                                     options.ceiling,
                                     options.ends_at_duplicates});
  Tensor indices(DType::int32, {element_count(checked.outputs[0])});
  run(checked, Buffers{{indices.on(device).data}});
  return indices;
}

void check_knn(PoolCase& call, int k, Device device, double reach = INFINITY,
               bool manhattan = false) {
  const Nearest expected =
      Nearest::of(call, k, Device::cpu(), plainly<reference::knn, ops::Knn>, reach, manhattan);
  for_each_knn(device, [&](auto run) {
    Nearest result = Nearest::of(call, k, device, run, reach, manhattan);
    expect_same_bits(result.indices, expected.indices);
    expect_same_bits(result.distances, expected.distances);
  });
}

void check_samples(PoolCase& call, int count, const SampleOptions& options, Device device) {
  const Tensor expected = samples_of(call, count, options, Device::cpu(),
                                     plainly<reference::farthest_points, ops::FarthestPoints>);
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

TEST_P(Tree, KnnWithinADistanceMatchesTheReference) {
  for (int trial = 0; trial < 6; ++trial) {
    SCOPED_TRACE(trial);
    PoolCase call = random_case(kind(), trial);
    check_knn(call, std::array{1, 16, 40}[(kind() + trial) % 3], device(), call.radius);
  }
}

TEST_P(Tree, KnnByTheL1NormMatchesTheReference) {
  for (const int k : {1, 40}) {
    PoolCase call = random_case(kind(), k);
    check_knn(call, k, device(), INFINITY, true);
  }
}

TEST_P(Tree, FarthestPointsMatchTheReference) {
  for (int trial = 0; trial < 12; ++trial) {
    SCOPED_TRACE(trial);
    PoolCase call = random_case(kind(), trial);
    const int capacity =
        ops::check_clouds(call.points.on(Device::cpu()), ops::point_names).clouds.batch.capacity;
    Random random(100 * kind() + trial);
    const SampleOptions options{.start = random.one_of({0, random.below(std::max(capacity, 1))}),
                                .ceiling = random.one_of<double>({INFINITY, INFINITY, 0.25}),
                                .ends_at_duplicates = random.below(3) == 0};
    check_samples(call, random.one_of({1, 2, 50, 50, 100, 800}), options, device());
  }
}

VICINO_ON_EACH_DEVICE(Tree, 12);

class TreeInOtherDimensions : public OnDevice {};

TEST_P(TreeInOtherDimensions, MatchesTheReference) {
  for (int trial = 0; trial < 5; ++trial) {
    SCOPED_TRACE(trial);
    PoolCase call = other_dimension(kind(), trial);
    check_knn(call, std::array{1, 20, 40}[(kind() + trial) % 3], device(),
              trial % 2 == 0 ? INFINITY : call.radius);
    const int capacity =
        ops::check_clouds(call.points.on(Device::cpu()), ops::point_names).clouds.batch.capacity;
    check_samples(call, 60, {.start = capacity / 2, .ends_at_duplicates = trial == 4}, device());
  }
}

VICINO_ON_EACH_DEVICE(TreeInOtherDimensions, 6);

class WideKnn : public OnDevice {};

// On a GPU: further axes on the tree, with both kinds of list, and shortlists. Lattices are full of
// ties, which no shortlist can settle.
TEST_P(WideKnn, MatchesTheReference) {
  for (int trial = 0; trial < 8; ++trial) {
    SCOPED_TRACE(trial);
    const int axes = std::array{4, 7, 16, 17, 30, 70}[(kind() % 2 * 3) + trial % 3];
    PoolCase call = random_case(kind(), trial + kind(), {}, axes);
    const int k = std::array{1, 5, 28, axes > 16 && trial < 4 ? 20 : 300}[(trial + trial / 4) % 4];
    check_knn(call, k, device(), trial % 5 == 2 ? call.radius * std::sqrt(axes) : INFINITY);
  }
}

VICINO_ON_EACH_DEVICE(WideKnn, 8);

class LongWideKnn : public OnDevice {};

// A GPU's two longest lists, of which the second takes two passes for the greatest k.
TEST_P(LongWideKnn, MatchesTheReference) {
  for (const int k : {500, 700, 1100}) {
    SCOPED_TRACE(k);
    PoolCase call = random_case(kind(), k / 100 + kind(), 2300, 17 + 6 * kind());
    check_knn(call, k, device(), k == 700 ? call.radius * 4 : INFINITY);
  }
}

VICINO_ON_EACH_DEVICE(LongWideKnn, 8);

// The CPU's trees of wide points, kept as an index keeps them, so that a few queries use them too.
TEST(WideTree, MatchesTheReference) {
  const auto on_trees = [](const cpu::VectorLoops& loops) {
    return [&](const ops::Knn& call, const Buffers& buffers) {
      NearestProblem problem = call.writing_to(buffers);
      problem.trees =
          std::make_shared<KeptTrees>(problem.params.points, problem.coordinates.points);
      cpu::knn(problem, loops);
    };
  };
  const Device cpu = Device::cpu();
  for (int trial = 0; trial < 35; ++trial) {
    SCOPED_TRACE(trial);
    const int axes = std::array{4, 5, 6, 7, 8, 11, 16}[trial % 7];
    PoolCase call = random_case(11 * trial, trial, {}, axes);
    const int k = std::array{1, 7, 1, 30, 150, 2}[trial % 6];
    const double reach = trial % 4 == 1 ? call.radius * std::sqrt(axes) : INFINITY;
    const Nearest expected = Nearest::of(call, k, cpu, plainly<reference::knn, ops::Knn>, reach);
    for (const cpu::VectorLoops* loops : cpu::supported_loops()) {
      Nearest result = Nearest::of(call, k, cpu, on_trees(*loops), reach);
      expect_same_bits(result.indices, expected.indices);
      expect_same_bits(result.distances, expected.distances);
    }
    check_samples(call, trial % 2 == 0 ? 10 : 100, {.ends_at_duplicates = trial % 3 == 1}, cpu);
  }
}

// It is 0 on a line, where any direction across is right.
long double least_gap(const reference::Plane& plane) {
  const auto [least, middle, most] = plane.eigenvalues;
  return most > 0 ? (middle - least) / most : 0;
}

class Normals : public OnDevice {};

TEST_P(Normals, MatchTheReference) {
  for (int trial = 0; trial < 6; ++trial) {
    SCOPED_TRACE(trial);
    PoolCase call = random_case(kind(), trial);
    NormalsOptions options;
    if (trial % 3 != 0) options.radius = std::min(call.radius, 1e3);
    if (trial % 3 != 1) options.k = kind() % 2 == 0 ? 16 : 40;
    const auto on = [&](Device where) {
      return ops::Normals({ops::search_of(call.points.on(where), call.queries.on(where)),
                           options.radius,
                           options.k,
                           {},
                           false,
                           true});
    };
    const std::vector expected = reference::normals(on(Device::cpu()));
    const ops::Normals checked = on(device());
    for (int plan = 0; plan < (device().is_cuda() ? 2 : 1); ++plan) {
      Tensor normals = blank_like(call.queries.xyz, checked.outputs[0].dtype, {3});
      Tensor curvature = blank_like(call.queries.xyz, checked.outputs[0].dtype, {});
      Tensor spreads = blank_like(call.queries.xyz, checked.outputs[0].dtype, {3});
      run_plan(device().is_cuda() ? checked.plan_as(plan == 1) : prepare(checked),
               {{normals.on(device()).data, curvature.on(device()).data, nullptr,
                 spreads.on(device()).data}});
      spreads.fetch();
      normals.fetch();
      curvature.fetch();
      for (int row = 0; row < std::ssize(expected); ++row) {
        const auto& [count, values, normal] = expected[row];
        ASSERT_EQ(std::isnan(curvature.get(row)), count < 3) << row;
        ASSERT_EQ(std::isnan(normals.get(3 * row)), count < 3) << row;
        ASSERT_EQ(std::isnan(spreads.get(3 * row)), count < 3) << row;
        if (count < 3) continue;
        const long double total = values[0] + values[1] + values[2];
        ASSERT_NEAR(curvature.get(row), total > 0 ? values[0] / total : 0, 1e-7) << row;
        for (int i = 0; i < 3 && total < 1e38; ++i)
          ASSERT_NEAR(spreads.get(3 * row + i), values[i] / count, 1e-7 * total / count + 1e-44)
              << row;
        ASSERT_GE(normals.get(3 * row + 2), 0) << row;
        long double cosine = 0;
        for (int axis = 0; axis < 3; ++axis) cosine += normal[axis] * normals.get(3 * row + axis);
        ASSERT_NEAR(std::abs(cosine), 1, least_gap(expected[row]) > 1e-8 ? 1e-6 : 1) << row;
      }
    }
  }
}

VICINO_ON_EACH_DEVICE(Normals, 6);

class Index : public OnDevice {};

// Through the public API, once the index's source is gone.
TEST_P(Index, ServesTheSearchesWithoutARadius) {
  for (int trial = 0; trial < 4; ++trial) {
    SCOPED_TRACE(trial);
    const auto make = [&] {
      return kind() < 4 ? random_case(2 * kind(), trial, 5000) : other_dimension(kind() - 4, trial);
    };
    PoolCase call = make();
    std::optional source = make();
    const Clouds points = source->points.on(device());
    const Workspace storage(device(), PointIndex::storage_size(points));
    const PointIndex index = trial == 1 ? PointIndex(points, 0.1, storage.execution)
                                        : PointIndex(points, storage.execution);
    source->points.xyz.fetch();
    source.reset();

    const Clouds queries = call.queries.on(device());
    const Workspace workspace(device(), std::max(knn_workspace_size(index, queries),
                                                 farthest_points_workspace_size(index)));
    const Nearest expected =
        Nearest::of(call, 9, Device::cpu(), plainly<reference::knn, ops::Knn>, call.radius);
    Nearest result = Nearest::of(call, 9, Device::cpu(), [](const auto&...) {});
    knn(index, queries, call.radius, {result.indices.on(device()), result.distances.on(device())},
        workspace.execution);
    expect_same_bits(result.indices, expected.indices);
    expect_same_bits(result.distances, expected.distances);

    const TensorView layout = ops::FarthestPoints({ops::searched(index), 30}).outputs[0];
    Tensor samples(DType::int32, {layout.shape.begin(), layout.shape.begin() + layout.rank});
    farthest_points(index, samples.on(device()), 0, workspace.execution);
    expect_same_bits(samples, samples_of(call, 30, {}, Device::cpu(),
                                         plainly<reference::farthest_points, ops::FarthestPoints>));
  }
}

VICINO_ON_EACH_DEVICE(Index, 6);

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

class FullBlock : public OnDevice {};

// The largest cloud that one block samples, whose rounds take the most shared memory.
TEST_P(FullBlock, IsSampledExactly) {
  const DType dtype = kind() == 0 ? DType::float32 : DType::float64;
  const TensorView layout(nullptr, dtype, {kernels::small_cloud(kernel_type(dtype)), 3});
  PoolCase call = random_case(0, 0);
  call.points = {random_like(layout, kind()), std::nullopt, false};
  check_samples(call, 200, {}, device());
}

VICINO_ON_EACH_DEVICE(FullBlock, 2);

class SampledCloud : public OnDevice {};

// A sample is in order already, unless two of its points have changed places. The last kind
// is short enough for the sanitizers.
TEST_P(SampledCloud, IsSampledAgainExactly) {
  Random random(kind());
  Tensor xyz(kind() % 2 == 0 ? DType::float32 : DType::float64, {1000, 3});
  for (std::int64_t i = 0; i < xyz.size(); ++i) {
    xyz.set(i, kind() < 2 ? random.uniform() : random.below(8));
  }
  PoolCase call = random_case(0, 0);
  call.points = {std::move(xyz), std::nullopt, false};
  const Tensor order = samples_of(call, 700, {}, Device::cpu(),
                                  plainly<reference::farthest_points, ops::FarthestPoints>);
  PoolCase sample = random_case(0, 0);
  for (const int swapped : {0, 1, 33, 299, 600}) {
    SCOPED_TRACE(swapped);
    sample.points = {Tensor(call.points.xyz.on(Device::cpu()).dtype, {700, 3}), std::nullopt,
                     false};
    for (int i = 0; i < 700; ++i) {
      const int from = swapped > 0 && (i == swapped || i == swapped + 1) ? 2 * swapped + 1 - i : i;
      for (int axis = 0; axis < 3; ++axis) {
        sample.points.xyz.set(3 * i + axis, call.points.xyz.get(3 * order.bits(from) + axis));
      }
    }
    if (kind() == 4) {
      check_samples(sample, 40, {}, device());
      return check_samples(sample, 140, {.start = 1}, device());
    }
    check_samples(sample, 300, {}, device());
    check_samples(sample, 750, {.ends_at_duplicates = swapped == 0}, device());
  }
}

VICINO_ON_EACH_DEVICE(SampledCloud, 5);

class DeepTree : public OnDevice {};

// Large enough for three levels of boxes, and for many rounds of sampling.
TEST_P(DeepTree, MatchesTheReference) {
  PoolCase call = random_case(2 * kind(), kind(), 70'000);
  check_knn(call, 16, device());
  check_samples(call, 200, {}, device());
}

VICINO_ON_EACH_DEVICE(DeepTree, 4);

TEST(Searches, NeedAtMost64BytesARow) {
  for (const DType dtype : {DType::float32, DType::float64}) {
    for (const std::int64_t rows : {5000, 300'000, 3'000'000}) {
      const TensorView points = described({rows, 3}, dtype);
      const TensorView queries = described({100, 3}, dtype);
      for (const std::size_t size :
           {knn_workspace_size(points, queries), normals_workspace_size(points, queries),
            farthest_points_workspace_size(points),
            ball_search_workspace_size(points, queries, 1)}) {
        EXPECT_LE(size, 64 * (rows + 100) + (1 << 20)) << dtype << rows;
      }
    }
  }
}

void expect_indices_below(Tensor& indices, std::int64_t bound) {
  indices.fetch();
  for (std::int64_t i = 0; i < indices.size(); ++i) {
    ASSERT_GE(indices.get(i), -1);
    ASSERT_LT(indices.get(i), bound);
  }
}

TEST(GpuBatch, WildLengthsAndOffsetsAreClampedInTrees) {
  VICINO_NEEDS_GPU();
  const Device gpu = Device::cuda();
  for (int trial = 0; trial < 20; ++trial) {
    PoolCase call = wild_case(trial);
    const std::int64_t rows = call.points.xyz.size() / 3;
    for_each_knn(gpu, [&](auto run) {
      Nearest result = Nearest::of(call, 5, gpu, run);
      expect_indices_below(result.indices, rows);
    });
    for_each_sampler(gpu, [&](auto run) {
      Tensor result = samples_of(call, 20, {}, gpu, run);
      expect_indices_below(result, rows);
    });
  }
}

}  // namespace
}  // namespace vicino::test
