#include "gpu/conv.hpp"

#include "cuda/launch.hpp"
#include "cuda/tensor_map.hpp"
#include "gpu/conv_programs.hpp"

namespace vicino::gpu {
namespace {

using namespace kernels;

CUfunction conv_kernel(const plan::ConvPlan& plan, const cuda::Card& card) {
  static cuda::KernelCache<plan::ConvKernel> cache(conv_program);
  return cache.get(plan.kernel, card).front();
}

CUfunction pack_kernel(const plan::ConvPlan& plan, const cuda::Card& card) {
  static cuda::KernelCache<Layer> cache(pack_program);
  return cache.get(plan.layer(), card).front();
}

}  // namespace

void prepare(const plan::ConvPlan& plan, const cuda::Card& card) {
  const cuda::ContextScope scope(card);
  conv_kernel(plan, card);
  if (plan.packs()) pack_kernel(plan, card);
}

void conv2d(const ConvProblem& problem, const plan::ConvPlan& plan, const cuda::Card& card,
            const Execution& execution) {
  const cuda::ContextScope scope(card);
  const Packed packed =
      plan_packing(problem.layer, plan.packing, problem.params, execution.workspace);
  if (plan.packs()) {
    cuda::launch(pack_kernel(plan, card), {static_cast<int>(packed.pack.blocks()), pack_threads},
                 &packed.pack, card, execution.stream);
  }
  std::visit(
      [&](const auto& config) {
        const cuda::LaunchShape shape{
            .blocks = static_cast<int>(config.blocks(packed.conv.extent, card.multiprocessors)),
            .threads = config.block_threads(),
            .shared_bytes = config.shared_bytes()};
        const auto params = kernel_params(config, packed.conv, cuda::encode);
        cuda::launch(conv_kernel(plan, card), shape, &params, card, execution.stream);
      },
      plan.kernel);
}

}  // namespace vicino::gpu
