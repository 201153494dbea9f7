#include <thread>

#include "support.hpp"
#include "tune/measure.hpp"

namespace vicino::test {
namespace {

TEST(Timing, SamplesAreSummarized) {
  const tune::Times times = tune::summarize({7, 1, 1});
  EXPECT_EQ(times.least, 1);
  EXPECT_EQ(times.median, 1);
  EXPECT_EQ(times.mean, 3);
  EXPECT_DOUBLE_EQ(times.spread * times.spread, 12);
}

TEST(Timing, SamplingEndsAtTheBudgetWithinItsBounds) {
  const auto samples = [](double each) {
    return tune::sample_times([=] { return each; }, 2, 9, 4).samples;
  };
  EXPECT_EQ(samples(100), 2);
  EXPECT_EQ(samples(1), 4);
  EXPECT_EQ(samples(0), 9);
}

TEST(Timing, ACallIsTimedInSeconds) {
  const double time = tune::time_call(
      Device::cpu(), [] { std::this_thread::sleep_for(std::chrono::milliseconds(2)); });
  EXPECT_GE(time, 2e-3);
  EXPECT_LT(time, 1);
}

}  // namespace
}  // namespace vicino::test
