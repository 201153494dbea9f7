#include "gpu/scatter.hpp"

#include <algorithm>

#include "cuda/launch.hpp"
#include "cuda/stream.hpp"
#include "gpu/point_programs.hpp"

namespace vicino::gpu {

using namespace kernels;

void scatter(const plan::ScatterPlan& plan, void* out, const cuda::Card& card,
             const Execution& execution,
             const std::function<void(const ScatterParams&)>& add_terms) {
  if (plan.elements == 0) return;
  auto* memory = static_cast<char*>(execution.workspace);
  ScatterParams params{.sums = plan.in_place ? out : memory,
                       .exponents = reinterpret_cast<int*>(memory + plan.exponents),
                       .headroom = plan.headroom,
                       .measuring = plan.config.reproducible,
                       .out = out,
                       .elements = plan.elements};
  cuda::fill(params.sums, 0, plan.in_place ? plan.elements * size_of(plan.config.type) : plan.size,
             execution.stream);
  if (params.measuring) add_terms(params);
  params.measuring = false;
  add_terms(params);
  if (plan.in_place) return;

  static cuda::KernelCache<ScatterConfig> cache(finish_program);
  const i64 blocks = std::min(ceil_div<i64>(plan.elements, finish_threads), i64{1} << 16);
  cuda::launch(cache.get(plan.config, card).front(), {static_cast<int>(blocks), finish_threads},
               &params, card, execution.stream);
}

}  // namespace vicino::gpu
