// The checks that conv2d and conv_transpose2d share, in the order in which they are made.
#pragma once

#include "ops/conv2d/conv2d.hpp"

namespace vicino::ops {

using Operands = Convolved<TensorView>;

void check_operands(const Operands& args, bool transposed);

// `height` and `width` are of the larger image, with its padding.
void check_totals(const Operands& args, std::int64_t height, std::int64_t width,
                  std::int64_t filters);

// Replaces `output` by the caller's, if there is one.
void check_epilogue(const Operands& args, TensorView& output);

// `layer` has only its axes, and how it is transposed. `before` is the padding at the top and left.
ConvProblem problem_for(kernels::Layer layer, const Operands& args, const TensorView& out,
                        std::array<std::int64_t, 2> before);

// One with the same result and less work, if there is any. `args` and `out` are the problem's.
std::optional<ConvProblem> simpler_problem(const ConvProblem& problem, const Operands& args,
                                           const TensorView& out);

// Every `step`-th row or column from `first`. The data may be null, and then becomes an offset.
void take_every(TensorView& image, int axis, std::int64_t first, std::int64_t step,
                std::int64_t count);

}  // namespace vicino::ops
