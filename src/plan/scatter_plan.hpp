// The memory in which a GPU adds up a gradient.
#pragma once

#include <bit>

#include "plan/memory.hpp"
#include "points/scatter.hpp"

namespace vicino::plan {

struct ScatterPlan {
  kernels::ScatterConfig config;
  kernels::i64 elements;
  int headroom;
  bool in_place;          // the result holds its own sums; otherwise the workspace starts with them
  std::size_t exponents;  // a byte offset
  std::size_t size;
};

// No sum has more than `terms` terms.
inline ScatterPlan plan_scatter(kernels::ScatterConfig config, kernels::i64 elements,
                                kernels::i64 terms) {
  ScatterPlan plan{.config = config,
                   .elements = elements,
                   .headroom = static_cast<int>(std::bit_width(kernels::u64(terms | 1))) + 1,
                   .in_place = !config.reproducible && kernels::size_of(config.type) >= 4,
                   .exponents = 0,
                   .size = 0};
  if (plan.in_place) return plan;
  append(plan.size, elements,
         config.reproducible ? sizeof(double) * config.parts() : sizeof(float));
  plan.exponents = append(plan.size, config.reproducible ? elements : 0, sizeof(int));
  return plan;
}

}  // namespace vicino::plan
