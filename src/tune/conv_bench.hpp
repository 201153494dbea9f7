// A private copy of a convolution problem, on which candidates are verified and timed.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cuda/launch.hpp"
#include "cuda/stream.hpp"
#include "plan/conv_plan.hpp"
#include "vicino/device_buffer.hpp"

namespace vicino::tune {

// Its inputs have the problem's strides and alignment. To verify, they hold -1, 0 and 1, whose sums
// are exact in any order, so a right candidate gives the plain kernel's result on every element.
// To time, they hold noise: small integers draw less power, and would favour wasteful kernels.
class ConvBench {
 public:
  using Candidate = std::function<void(const ConvProblem&, const Execution&)>;

  // The problem's own memory is never touched.
  ConvBench(const ConvProblem& like, const cuda::Card& card, std::size_t workspace_size);

  // Runs on a poisoned output and workspace. Returns what was wrong, or an empty string.
  std::string verify(const Candidate& candidate);
  double microseconds(const Candidate& candidate);

 private:
  enum Kernel { fill_input, fill_addend, plain_conv, compare };

  struct Input {
    DeviceBuffer buffer;
    Kernel filler;
    std::size_t size;
  };

  void run(Kernel kernel, void* buffer, std::size_t size, unsigned seed = 0);
  void fill_inputs(bool noise);
  void replace(kernels::Image& image, std::array<int, 4> sizes, Kernel filler);
  std::string describe(std::size_t element) const;
  Execution execution() const { return {stream_.get(), workspace_.data(), workspace_.size()}; }

  const cuda::Card& card_;
  cuda::ContextScope scope_;
  const cuda::Kernels& kernels_;
  ConvProblem problem_;
  std::size_t outputs_;
  cuda::Stream stream_;
  std::vector<Input> inputs_;
  std::optional<bool> noise_;
  DeviceBuffer workspace_;
  DeviceBuffer expected_;  // both have a guard before and after the output
  DeviceBuffer result_;
  DeviceBuffer differences_;
};

}  // namespace vicino::tune
