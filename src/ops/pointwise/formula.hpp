// An expression in the form that both back ends run.
#pragma once

#include <memory>

#include "ops/pointwise/expression.hpp"

namespace vicino::ops {

struct Formula {
  std::vector<kernels::Step> steps;
  std::vector<Instruction> leaves;    // the operands and coordinates of tracks 1 and up
  std::vector<kernels::u64> numbers;  // as PointwiseParams holds them
  int sizes = 0;                      // how many of the call's it needs
};

// Parses each distinct text once.
std::shared_ptr<const Formula> formula_of(const std::string& text);

}  // namespace vicino::ops
