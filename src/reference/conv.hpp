#pragma once

#include "base/conv_problem.hpp"

namespace vicino::reference {

// One output at a time, summed in double.
void conv2d(const ConvProblem& problem);

}  // namespace vicino::reference
