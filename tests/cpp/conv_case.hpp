// Seeded calls of conv2d, and their comparison with the reference.
#pragma once

#include <optional>

#include "ops/conv2d/plan.hpp"
#include "support.hpp"

namespace vicino::test {

struct ConvSpec {
  DType dtype = DType::float16;
  int images = 2, channels = 16, height = 9, width = 11, filters = 16;
  std::array<int, 2> taps{3, 3};
  bool bias = false, residual = false;
  ConvOptions options{};
  Tensor::Layout x_layout = Tensor::Layout::channels_last;
  Tensor::Layout weight_layout = Tensor::Layout::channels_last;
  Tensor::Layout residual_layout = Tensor::Layout::channels_last;
  bool integers = true;  // inputs of -1, 0 and 1, for which results must be exact
  bool transposed = false;
  bool affine = false;  // the bias becomes the shifts of one
};

ConvSpec random_spec(int seed);
ConvSpec random_transposed_spec(int seed);

class ConvCase {
 public:
  explicit ConvCase(const ConvSpec& spec);

  // With a poisoned output.
  ops::Conv2d on(Device device);
  ConvProblem problem_on(Device device);
  ops::ConvTranspose2d transposed_on(Device device);
  testing::AssertionResult output_is_right();

  testing::AssertionResult is_right_with(const conv::ConvPlan& plan, const cuda::Gpu& gpu);

 private:
  ConvInputs inputs_on(Device device);
  ops::EngineOnly<TensorView> affine_on(Device device);
  void bind_poison(Operator& call);
  std::vector<double> transposed_by_definition(const TensorView& out) const;

  ConvSpec spec_;
  Tensor x_;
  Tensor weight_;
  std::optional<Tensor> bias_;
  std::optional<Tensor> affine_;  // in rows that are padded to 16 bytes
  std::optional<Tensor> residual_;
  std::optional<Tensor> output_;
  std::vector<double> expected_;
};

}  // namespace vicino::test
