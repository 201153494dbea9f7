#include "cpu/parallel.hpp"

#include <gtest/gtest.h>

#include <stdexcept>
#include <thread>
#include <vector>

namespace vicino::cpu {
namespace {

TEST(Threads, EachTaskRunsOnce) {
  for (const int threads : {1, 2, 3, 16}) {
    for (const int tasks : {0, 1, 2, 15, 1000}) {
      std::vector<std::atomic<int>> runs(tasks);
      parallel_for(tasks, threads, [&](int task, int thread) {
        EXPECT_LT(thread, threads);
        ++runs[task];
      });
      for (const auto& count : runs) ASSERT_EQ(count, 1) << tasks << " on " << threads;
    }
  }
}

TEST(Threads, OthersTakeOverFromOneThatIsBusy) {
  constexpr int tasks = 100;
  std::atomic<int> done = 0;
  parallel_for(tasks, 2, [&](int task, int) {
    const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(10);
    while (task == 0 && done < tasks - 1 && std::chrono::steady_clock::now() < end) {
      std::this_thread::yield();
    }
    if (task == 0) {
      EXPECT_EQ(done, tasks - 1);
    }
    ++done;
  });
}

TEST(Threads, AFailureEndsEveryShare) {
  constexpr int tasks = 10'000;
  std::atomic<int> started = 0;
  const auto task = [&](int, int) {
    if (++started == 1) throw std::runtime_error("the first");
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  };
  EXPECT_THROW(parallel_for(tasks, 4, task), std::runtime_error);
  EXPECT_LT(started, tasks / 4);
}

}  // namespace
}  // namespace vicino::cpu
