// The autotuner. It verifies and times any prepared calls that should give the same outputs.
#pragma once

#include "call/prepared.hpp"
#include "cuda/stream.hpp"
#include "tune/measure.hpp"
#include "vicino/conv.hpp"
#include "vicino/device_buffer.hpp"

namespace vicino::tune {

struct Outcome {
  int candidate;
  ConvTrial::Verdict verdict = ConvTrial::Verdict::right;
  double microseconds = 0;
  std::string problem{};
};

// Candidates write to outputs of its own, which lie between guards.
class Bench {
 public:
  explicit Bench(const cuda::Gpu& gpu);

  // Returns the memory that the caller must fill with the right values. Each candidate's output
  // starts poisoned, or else as a copy of `start`.
  void* add_output(const TensorView& layout, Tolerance tolerance = {}, const void* start = nullptr);

  // Queues a kernel that loops over its work.
  void launch(cuda::KernelRef kernel, const void* params) const;

  // Prepares and compiles the candidates in parallel, verifies and times them, and returns the
  // right ones first, fastest first. `set_inputs(timing)` comes before each of those two kinds of
  // run.
  std::vector<Outcome> race(int candidates, const std::function<Prepared(int)>& prepare,
                            const std::function<void(bool)>& set_inputs,
                            const TuningProgress& progress) const;

 private:
  struct Output {
    kernels::Type type;
    std::size_t elements;
    Tolerance tolerance;
    const void* start;
    DeviceBuffer expected;
    DeviceBuffer result;

    void* inside(const DeviceBuffer& guarded) const;
  };

  // Returns what was wrong, or an empty string.
  std::string verify(const Prepared& call, const Buffers& buffers) const;
  double microseconds(const Prepared& call, const Buffers& buffers) const;

  const cuda::Gpu& gpu_;
  cuda::ContextScope scope_;
  cuda::Stream stream_;
  DeviceBuffer tally_;
  std::vector<Output> outputs_;
};

}  // namespace vicino::tune
