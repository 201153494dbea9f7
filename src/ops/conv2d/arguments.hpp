// The checks that conv2d and conv_transpose2d share, in the order in which they are made.
#pragma once

#include "ops/conv2d/conv2d.hpp"

namespace vicino::ops {

void check_operands(const ConvInputs& inputs, const ConvOptions& options, bool transposed);

// `height` and `width` are of the larger image, with its padding.
void check_totals(const ConvInputs& inputs, std::int64_t height, std::int64_t width,
                  std::int64_t filters);

// Replaces `output` by `into`, if there is one.
void check_epilogue(const ConvInputs& inputs, const ConvOptions& options, TensorView& output,
                    const std::optional<TensorView>& into);

// `layer` has only its axes, and how it is transposed. `before` is the padding at the top and left.
ConvProblem problem_for(kernels::Layer layer, const ConvInputs& inputs, const TensorView& out,
                        const ConvOptions& options, std::array<std::int64_t, 2> before);

}  // namespace vicino::ops
