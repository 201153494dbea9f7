// Comparing and timing, for the autotuner, the benchmarks and `vicino check`.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "vicino/tensor.hpp"

namespace vicino::tune {

// An element may be off by `relative * |expected|`, plus the greater of `absolute` and its own
// margin. Integers must be equal.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
  const double* margins = nullptr;  // one for each element
};

struct Comparison {
  std::int64_t mismatches = 0;
  std::optional<std::int64_t> first{};  // of them, in row-major order
  double max_error = 0;                 // infinite where only one side is finite
  double mean_error = 0;
  double max_relative_error = 0;  // over the elements that are not expected to be 0
};

// Both are contiguous, on the CPU, and of one type and shape. A NaN matches only a NaN.
Comparison compare(const TensorView& result, const TensorView& expected, Tolerance tolerance);

// The size of a tensor's ordinary values: the upper quartile of its distinct magnitudes. Neither
// zeros nor a huge value that masks many elements can move it.
double typical_size(const TensorView& tensor);

// In seconds.
struct Times {
  double least;
  double mean;
  double median;
  double spread;  // the standard deviation
  int samples;
};

Times summarize(std::vector<double> samples);

// Calls `measure` at least `least` times, and then until there are `most` samples or they add up
// to `budget` seconds.
Times sample_times(const std::function<double()>& measure, int least, int most, double budget);

// The wall time of a call, and of all that it starts on any of the device's streams.
double time_call(Device device, const std::function<void()>& call);

// The device time of the graph that `replay` launches on `stream`. The host's share is left out.
double time_replay(Device device, void* stream, const std::function<void()>& replay);

}  // namespace vicino::tune
