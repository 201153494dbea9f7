#include "gpu/sample.hpp"

#include "cuda/launch.hpp"
#include "cuda/stream.hpp"
#include "gpu/point_programs.hpp"

namespace vicino::gpu {

using namespace kernels;

void farthest_points(const SampleProblem& problem, const plan::SamplePlan& plan,
                     const cuda::Card& card, const Execution& execution) {
  const cuda::ContextScope scope(card);
  SampleParams params = problem.params;
  if (plan.config.in_rounds) {
    auto* memory = static_cast<char*>(execution.workspace);
    params.rounds = {plan.hand_bits, plan.listed, reinterpret_cast<Progress*>(memory),
                     memory + plan.candidates, memory + plan.shortlists};
    cuda::fill(memory, 0, plan.candidates, execution.stream);
  }
  static cuda::KernelCache<SampleConfig> cache(sample_program);
  cuda::launch(cache.get(plan.config, card).front(), {plan.blocks, plan.config.threads()}, &params,
               card, execution.stream);
}

}  // namespace vicino::gpu
