#pragma once

#include "base/conv_problem.hpp"

namespace vicino::ops {

struct CheckedConv {
  ConvProblem problem;  // its output has strides, but no data yet
  TensorView output;

  bool is_empty() const { return problem.params.extent.images == 0; }
};

CheckedConv check_conv(const ConvInputs& inputs, const ConvOptions& options);

// Checks `out` against the description, and makes it the problem's output.
void set_output(CheckedConv& conv, const TensorView& out);

}  // namespace vicino::ops
