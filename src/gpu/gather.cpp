#include "gpu/gather.hpp"

#include <algorithm>
#include <bit>

#include "cuda/launch.hpp"
#include "gpu/point_programs.hpp"
#include "gpu/scatter.hpp"

namespace vicino::gpu {
namespace {

using namespace kernels;

enum Direction { forward, backward };  // the order of the program's kernels

void launch(const GatherProblem& problem, GatherLaunch launch, const GatherConfig& config,
            Direction direction, const cuda::Card& card, void* stream) {
  const GatherParams& params = problem.params;
  const i64 rows = problem.output_rows();
  if (rows == 0) return;
  launch.lane_bits = std::min<int>(5, std::bit_width(params.channels / config.vector - 1U));
  static cuda::KernelCache<GatherConfig> cache(gather_program);
  const i64 blocks = ceil_div<i64>(rows << launch.lane_bits, gather_threads);
  cuda::launch(cache.get(config, card)[direction], {static_cast<int>(blocks), gather_threads},
               &launch, card, stream);
}

plan::ScatterPlan scatter_plan(const GatherProblem& problem, const Gradients& gradients) {
  const GatherParams& params = problem.params;
  return plan::plan_scatter({problem.type, gradients.deterministic},
                            i64{params.points.rows} * params.channels,
                            i64{params.queries.capacity} * params.width);
}

}  // namespace

GatherConfig gather_config(const GatherProblem& problem, const Gradients* gradients) {
  const GatherParams& params = problem.params;
  const bool back = gradients != nullptr;
  const Rows features =
      back ? Rows{gradients->of_features, 0, 0, params.channels, 1} : params.features;
  const int vector = plan::vector_width(features, problem.type, params.channels,
                                        {back ? gradients->of_output : params.rows});
  return {problem.type, problem.weighting, problem.weight_type, vector,
          back && gradients->deterministic};
}

void gather(const GatherProblem& problem, const cuda::Card& card, void* stream) {
  const cuda::ContextScope scope(card);
  launch(problem, {problem.params, 0, {}}, gather_config(problem, nullptr), forward, card, stream);
}

std::size_t workspace_size(const GatherProblem& problem, const Gradients& gradients) {
  return scatter_plan(problem, gradients).size;
}

void gather_backward(const GatherProblem& problem, const Gradients& gradients,
                     const cuda::Card& card, const Execution& execution) {
  const cuda::ContextScope scope(card);
  GatherParams params = problem.params;
  params.rows = const_cast<void*>(gradients.of_output);
  scatter(scatter_plan(problem, gradients), gradients.of_features, card, execution,
          [&](const ScatterParams& pass) {
            launch(problem, {params, 0, pass}, gather_config(problem, &gradients), backward, card,
                   execution.stream);
          });
}

}  // namespace vicino::gpu
