// The autotuner against candidates that are broken on purpose.
#include <algorithm>
#include <bit>

#include "conv_case.hpp"

namespace vicino::test {
namespace {

using Verdict = ConvTrial::Verdict;

TEST(GpuTuner, NeverChoosesAWrongCandidate) {
  VICINO_NEEDS_GPU();
  const TemporaryFolder cache;
  const Setting setting("VICINO_CACHE_DIR", cache.path);
  const cuda::Gpu& gpu = gpu_as(0);
  ConvCase call({.dtype = DType::int8,
                 .images = 128,
                 .height = 18,
                 .width = 18,
                 .filters = 32,
                 .bias = true});
  const ops::Conv2d checked = call.on(Device::cuda());
  const ConvProblem& problem = checked.problem;
  std::vector<conv::ConvPlan> plans;
  for (int stages = 1; stages <= 6; ++stages) {
    plans.push_back(conv::plan_conv(problem, {256, 32, 32, stages, 128}, limits_of(gpu)));
  }

  // The one right candidate runs first, so its results are in the buffer, and it is the slowest.
  const auto launch = [&](const conv::ConvPlan& plan, ConvProblem copy) {
    const int stages = plan.config.stages;
    if (stages == 2) --copy.params.extent.images;  // one image is one tile
    Prepared prepared{copy.device};
    for (int run = 0; run < (stages == 1 ? 5 : 1); ++run)
      prepared = plan.launches(copy, limits_of(gpu), prepared);
    prepared.steps.emplace_back([=](const Buffers& buffers) {
      if (stages == 6) fail_runtime("the launch failed");
      if (stages < 3) return;
      const int* at = buffers.output<int>(0) + std::array{777'777, 1 << 20, -1}.at(stages - 3);
      cuda::driver().cuMemsetD8Async(std::bit_cast<CUdeviceptr>(at) + 1, 2, 1,
                                     static_cast<CUstream>(buffers.execution.stream));
    });
    return prepared;
  };
  const ConvTuning tuning = conv::tune_plans(checked, plans, gpu, launch, {});

  const std::vector<std::pair<Verdict, std::string>> expected{
      {Verdict::right, ""},
      {Verdict::wrong,
       "8192 wrong of 1048576 elements, the first at element 1040384 in memory order"},
      {Verdict::wrong, "1 wrong of 1048576 elements, the first at element 777777 in memory order"},
      {Verdict::wrong, "1 wrong of 1048576 elements, the first past the output's end"},
      {Verdict::wrong, "1 wrong of 1048576 elements, the first before the output"},
      {Verdict::failed, "the launch failed"}};
  ASSERT_EQ(tuning.trials.size(), expected.size());
  for (const ConvTrial& trial : tuning.trials) {
    EXPECT_EQ(std::pair(trial.verdict, trial.problem), expected.at(trial.config.stages - 1));
  }
  EXPECT_TRUE(tuning.stored);
  EXPECT_EQ(conv::chosen_plan(problem, limits_of(gpu)).config.stages, 1);
  EXPECT_TRUE(fails_with(Error::Kind::runtime, "no candidate was right", [&] {
    conv::tune_plans(checked, std::span(plans).subspan(1), gpu, launch, {});
  }));
}

}  // namespace
}  // namespace vicino::test
