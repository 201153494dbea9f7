// Runs a kernel that adds to scattered sums. The card's context must be current.
#pragma once

#include <functional>

#include "cuda/card.hpp"
#include "plan/scatter_plan.hpp"

namespace vicino::gpu {

// Clears the sums, calls `add_terms` once (twice for reproducible sums), and writes `out`.
void scatter(const plan::ScatterPlan& plan, void* out, const cuda::Card& card,
             const Execution& execution,
             const std::function<void(const kernels::ScatterParams&)>& add_terms);

}  // namespace vicino::gpu
