#pragma once

#include "base/point_problems.hpp"
#include "vicino/detail/training.hpp"

namespace vicino::ops {

struct CheckedGather {
  GatherProblem problem;  // without its rows
  TensorView output;      // without its data
};

CheckedGather check_gather(const detail::Gather& call);

void gather(const GatherProblem& problem, void* stream);

}  // namespace vicino::ops
