#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>

#include "cuda/gpu.hpp"
#include "cuda/stream.hpp"
#include "tune/measure.hpp"

namespace vicino::tune {

Times summarize(std::vector<double> samples) {
  if (samples.empty()) fail_value("there are no times to summarize");
  std::ranges::sort(samples);
  const auto count = static_cast<int>(samples.size());
  const double mean = std::reduce(samples.begin(), samples.end()) / count;
  double squares = 0;
  for (const double sample : samples) squares += (sample - mean) * (sample - mean);
  return {samples.front(), mean, samples[count / 2], std::sqrt(squares / std::max(count - 1, 1)),
          count};
}

Times sample_times(const std::function<double()>& measure, int least, int most, double budget) {
  std::vector<double> samples;
  while (std::ssize(samples) < least || (std::ssize(samples) < most && budget > 0)) {
    budget -= samples.emplace_back(measure());
  }
  return summarize(std::move(samples));
}

double time_call(Device device, const std::function<void()>& call) {
  std::optional<cuda::ContextScope> scope;
  if (device.is_cuda()) scope.emplace(cuda::gpu(device));
  const auto when_idle = [&] {
    if (scope) cuda::check(cuda::driver().cuCtxSynchronize(), "waiting for the GPU");
    return std::chrono::steady_clock::now();
  };
  const auto start = when_idle();
  call();
  return std::chrono::duration<double>(when_idle() - start).count();
}

double time_replay(Device device, void* stream, const std::function<void()>& replay) {
  const cuda::ContextScope scope(cuda::gpu(device));
  return cuda::time_second_of_two(static_cast<CUstream>(stream), replay);
}

}  // namespace vicino::tune
