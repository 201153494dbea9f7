#include "gpu/lift.hpp"

#include "cuda/launch.hpp"
#include "gpu/point_programs.hpp"

namespace vicino::gpu {

using namespace kernels;

void lift(const LiftProblem& problem, const cuda::Card& card, void* stream) {
  const cuda::ContextScope scope(card);
  static cuda::KernelCache<Type> cache(lift_program);
  cuda::launch(cache.get(problem.type, card).front(),
               {ceil_div(problem.params.pixels, lift_threads), lift_threads}, &problem.params, card,
               stream);
}

}  // namespace vicino::gpu
