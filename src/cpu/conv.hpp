#pragma once

#include "base/conv_problem.hpp"
#include "cpu/vector_loops.hpp"

namespace vicino::cpu {

void conv2d(const ConvProblem& problem, const VectorLoops& loops = *supported_loops().front());

}  // namespace vicino::cpu
