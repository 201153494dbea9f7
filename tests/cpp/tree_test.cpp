// Property tests of knn and farthest_points: every method against the reference.
#include <algorithm>

#include "ops/farthest_points/farthest_points.hpp"
#include "ops/knn/knn.hpp"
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
  const auto plan = [](const ops::Knn& call, int number) { return call.plan_as(number == 1); };
  for_each_method(device, cpu::knn, 2, plan, check);
}

// The last plans have the fewest stripes, and more blocks than any card runs at once.
template <class Check>
void for_each_sampler(Device device, Check check) {
  const auto plan = [](const ops::FarthestPoints& call, int number) {
    const int clouds = call.problem.params.points.batch.clouds;
    if (number == 0) return call.plan(limits_of(90));
    return number == 1 ? call.plan_rounds(32, 32 * clouds)
                       : call.plan_rounds(16, clouds * (number == 2 ? 2 : 3000));
  };
  for_each_method(device, cpu::farthest_points, 4, plan, check);
}

template <auto reference, class Call>
void plainly(const Call& call, const Buffers& buffers) {
  reference(call.writing_to(buffers));
}

struct Nearest {
  Tensor indices;
  Tensor distances;

  template <class Run>
  static Nearest of(PoolCase& call, int k, Device device, Run run) {
    const ops::Knn checked({call.points.on(device), call.queries.on(device)}, k);
    Nearest result{blank_like(call.queries.xyz, DType::int32, {k}),
                   blank_like(call.queries.xyz, checked.outputs[1].dtype, {k})};
    run(checked, Buffers{{result.indices.on(device).data, result.distances.on(device).data}});
    return result;
  }
};

template <class Run>
Tensor samples_of(PoolCase& call, int count, const ops::SampleOptions& options, Device device,
                  Run run) {
  const ops::FarthestPoints checked(call.points.on(device), count, options);
  Tensor indices(DType::int32, {element_count(checked.outputs[0])});
  run(checked, Buffers{{indices.on(device).data}});
  return indices;
}

void check_knn(PoolCase& call, int k, Device device) {
  const Nearest expected = Nearest::of(call, k, Device::cpu(), plainly<reference::knn, ops::Knn>);
  for_each_knn(device, [&](auto run) {
    Nearest result = Nearest::of(call, k, device, run);
    expect_same_bits(result.indices, expected.indices);
    expect_same_bits(result.distances, expected.distances);
  });
}

void check_samples(PoolCase& call, int count, const ops::SampleOptions& options, Device device) {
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

TEST_P(Tree, FarthestPointsMatchTheReference) {
  for (int trial = 0; trial < 12; ++trial) {
    SCOPED_TRACE(trial);
    PoolCase call = random_case(kind(), trial);
    const int capacity = ops::check_points(call.points.on(Device::cpu())).clouds.batch.capacity;
    Random random(100 * kind() + trial);
    const ops::SampleOptions options{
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

TEST(Stripes, GivesEachPointAPlaceOfItsOwn) {
  for (const kernels::Stripes stripes :
       {kernels::Stripes{4, 1025}, {7, 1025}, {7, 4096}, {5, 70'001}}) {
    std::vector<int> dealt;
    for (int stripe = 0; stripe < stripes.count(); ++stripe) {
      for (int turn = 0; turn < stripes.turns(); ++turn) {
        dealt.push_back(stripes.index(stripe, turn));
        ASSERT_EQ(stripes.place_of(dealt.back()), std::ssize(dealt) - 1);
      }
    }
    EXPECT_LE(std::ssize(dealt), kernels::Stripes::places(stripes.size));
    EXPECT_EQ(std::ranges::count_if(dealt, [&](int i) { return i < stripes.size; }), stripes.size);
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
