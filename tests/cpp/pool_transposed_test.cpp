// Channels-first features that are large enough for ball_pool to transpose them first.
#include "pool_case.hpp"

namespace vicino::test {
namespace {

class PoolOfChannelsFirst : public OnDevice {};

TEST_P(PoolOfChannelsFirst, MatchesTheReference) {
  constexpr int points = 3801, queries = 40, channels = 70;
  const auto cloud = [](int size) {
    return PoolCase::Side{random_like({nullptr, DType::float32, {size, 3}}, size), {}, false};
  };
  Random random(kind());
  PoolCase call{cloud(points),
                cloud(queries),
                random_signs(random, static_cast<DType>(kind()), {points, channels},
                             Tensor::Layout::columns_first),
                0.4,
                {.reduce = Reduce::sum}};
  const Prepared plan = prepare(call.on(device()));
  ASSERT_TRUE(plan.launches().front()->kernel.module.program.source.starts_with(
      "#include \"gather/transpose.cuh\""));
  PoolCase::Result result = call.blank_result();
  run_plan(plan, result.on(device()));
  call.expect_right(result);
}

VICINO_ON_GPU(PoolOfChannelsFirst, 4);

}  // namespace
}  // namespace vicino::test
