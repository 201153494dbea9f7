// The autotuner against candidates that are broken on purpose.
#include "tune/conv_tuner.hpp"

#include <algorithm>
#include <bit>

#include "base/environment.hpp"
#include "conv_case.hpp"
#include "gpu/conv.hpp"
#include "tune/records.hpp"

namespace vicino::test {
namespace {

using Verdict = ConvTrial::Verdict;

// Sets an environment variable for a while. Vicino takes an empty one as unset.
struct Setting {
  const char* name;
  std::string before = environment(name);

  Setting(const char* name, const std::string& value) : name(name) {
    setenv(name, value.c_str(), 1);
  }
  ~Setting() { setenv(name, before.c_str(), 1); }
};

TEST(GpuTuner, NeverChoosesAWrongCandidate) {
  VICINO_NEEDS_GPU();
  const TemporaryFolder cache;
  const Setting setting("VICINO_CACHE_DIR", cache.path);
  const cuda::Card& card = card_as(0);
  ConvCase call({.dtype = DType::int8,
                 .images = 128,
                 .height = 18,
                 .width = 18,
                 .filters = 32,
                 .bias = true});
  const ConvProblem problem = call.problem_on(Device::cuda());
  std::vector<plan::ConvPlan> plans;
  for (int stages = 1; stages <= 6; ++stages) {
    plans.push_back(plan::plan_conv(problem, {256, 32, 32, stages, 128}, plan::limits_of(card)));
  }

  // The one right candidate runs first, so its results are in the buffer, and it is the slowest.
  const auto launch = [](ConvProblem copy, const plan::ConvPlan& plan, const cuda::Card& on,
                         const Execution& execution) {
    const int stages = plan.config.stages;
    if (stages == 2) --copy.params.extent.images;  // one image is one tile
    if (stages == 6) fail_runtime("the launch failed");
    for (int run = 0; run < (stages == 1 ? 5 : 1); ++run) gpu::conv2d(copy, plan, on, execution);
    const auto spoil = [&](std::ptrdiff_t element) {
      int* at = static_cast<int*>(copy.params.out.data) + element;
      cuda::driver().cuMemsetD8Async(std::bit_cast<CUdeviceptr>(at) + 1, 2, 1,
                                     static_cast<CUstream>(execution.stream));
    };
    if (stages == 3) spoil(777'777);
    if (stages == 4) spoil(1 << 20);
    if (stages == 5) spoil(-1);
  };
  const ConvTuning tuning = tune::tune_conv(problem, plans, card, launch, {});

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
  EXPECT_EQ(tune::chosen_plan(problem, card).config.stages, 1);
  EXPECT_TRUE(fails_with(Error::Kind::runtime, "no candidate was right", [&] {
    tune::tune_conv(problem, std::span(plans).subspan(1), card, launch, {});
  }));
}

}  // namespace
}  // namespace vicino::test
