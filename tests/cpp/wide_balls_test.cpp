// The CPU's balls in many dimensions, where a matrix product picks the pairs to measure.
#include <algorithm>
#include <cmath>

#include "ops/knn/knn.hpp"
#include "points/cpu_balls.hpp"
#include "pool_case.hpp"

namespace vicino::test {
namespace {

struct Lists final : cpu::Collector {
  explicit Lists(int queries) : all(queries) {}

  void collect(const cpu::Ball& ball, int /*thread*/) override {
    std::ranges::sort(ball.indices);
    all[ball.query_row].assign(ball.indices.begin(), ball.indices.end());
  }

  std::vector<std::vector<int>> all;
};

// A typical query's nearest point is just so far, so that balls are small, and some points lie on
// their surfaces.
double typical_limit(PoolCase& call) {
  const ops::Knn nearest({call.pooling_on(Device::cpu()).search, 1});
  Tensor indices = blank_like(call.queries.xyz, DType::int32, {1});
  Tensor distances = blank_like(call.queries.xyz, nearest.outputs[1].dtype, {1});
  reference::knn(
      nearest.writing_to({{indices.on(Device::cpu()).data, distances.on(Device::cpu()).data}}));
  std::vector<double> finite;
  for (int row = 0; row < distances.size(); ++row) {
    if (std::isfinite(distances.get(row))) finite.push_back(distances.get(row));
  }
  std::ranges::sort(finite);
  return finite.empty() ? 0 : finite[finite.size() / 2];
}

// With kept slices, as an index has them, a few queries use the product too.
TEST(WideBalls, MatchTheReference) {
  for (int trial = 0; trial < 60; ++trial) {
    SCOPED_TRACE(trial);
    PoolCase call = random_case(trial % 12, trial, 900, std::array{17, 30, 70}[trial / 4 % 3]);
    SearchProblem problem = call.on(Device::cpu()).search;
    cpu::KeptSlices slices;
    problem.slices = &slices;
    problem.params.limit = typical_limit(call);
    if (trial % 3 == 2) problem.params.cap = 1 + trial % 2;
    const auto expected = reference::balls(problem);
    for (const cpu::VectorLoops* loops : cpu::supported_loops()) {
      SCOPED_TRACE(loops->name);
      const cpu::BallSearch search(problem, nullptr, *loops);
      Lists found(search.queries());
      search.run(found);
      ASSERT_EQ(found.all, expected);
    }
  }
}

}  // namespace
}  // namespace vicino::test
