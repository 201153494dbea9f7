// A pointwise expression, and its text. docs/internals/general-operators.md has the grammar.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "general/pointwise.hpp"
#include "vicino/tensor.hpp"

namespace vicino::ops {

using kernels::max_instructions;
using kernels::max_numbers;
using kernels::max_operands;
using kernels::max_sizes;

struct Instruction {
  kernels::Code code;
  DType type;                             // of its result
  std::array<int, 3> inputs{-1, -1, -1};  // earlier instructions
  int which = 0;                          // the operand, the size or the axis
  double number = 0;

  bool operator==(const Instruction&) const = default;
};

// The last instruction is the result.
using Expression = std::vector<Instruction>;

// It also checks the types of each instruction, and the limits above.
Expression parse_expression(std::string_view text);

std::string text_of(const Expression& expression);

}  // namespace vicino::ops
