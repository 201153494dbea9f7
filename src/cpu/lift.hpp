#pragma once

#include "base/point_problems.hpp"
#include "cpu/parallel.hpp"

namespace vicino::cpu {

// There must be at least one pixel.
inline void lift(const LiftProblem& problem) {
  const kernels::LiftParams params = problem.params;
  with_any_stored(problem.type, [&]<class Depth>(Depth) {
    parallel_each(params.pixels / params.width, kernels::ceil_div(1 << 16, params.width),
                  [params](int line) {
                    for (int u = 0; u < params.width; ++u) params.lift<Depth>(line, u);
                  });
  });
}

}  // namespace vicino::cpu
