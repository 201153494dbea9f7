// Evaluates the convolution's cost model with any constants, for fit_cost_model.py. It includes the
// planner's sources, so that the fit runs the product's own formulas and needs no built library.
#include <cstring>

// NOLINTBEGIN(bugprone-suspicious-include)
#include "base/tensor.cpp"
#include "call/limits.cpp"
#include "ops/conv2d/cost.cpp"
#include "ops/conv2d/few_plan.cpp"
#include "ops/conv2d/group_plan.cpp"
#include "ops/conv2d/hopper_plan.cpp"
#include "ops/conv2d/plan.cpp"
// NOLINTEND(bugprone-suspicious-include)

namespace {

using namespace vicino;
using namespace vicino::kernels;

// A channels-last layer with a square filter, and one configuration of it.
struct Case {
  int images, channels, height, width, filters, size, stride, dilation, groups, tf32;
  int block_m, block_n, block_k, stages, threads;
  const char* loop;
};

ConvProblem problem_of(const Case& c) {
  const Axis axis{.taps = c.size, .stride = c.stride, .dilation = c.dilation};
  const int padding = c.size / 2 * c.dilation;
  const auto outputs = [&](int side) { return (side + 2 * padding - axis.span(1)) / c.stride + 1; };
  ConvProblem problem{};
  problem.layer = {.type = c.tf32 != 0 ? Type::float32 : Type::float16,
                   .groups = c.groups,
                   .channels = c.channels / c.groups,
                   .filters = c.filters / c.groups,
                   .y = axis,
                   .x = axis,
                   .finish = {},
                   .outputs = Outputs::dense};
  problem.params.extent = {.images = c.images,
                           .height = c.height,
                           .width = c.width,
                           .out_height = outputs(c.height),
                           .out_width = outputs(c.width),
                           .pad_top = padding,
                           .pad_left = padding};
  problem.params.x.strides = Strides::channels_last(c.channels, c.height, c.width);
  problem.params.weight.strides = Strides::channels_last(problem.layer.channels, c.size, c.size);
  const bool needs_padding = problem.layer.channels % problem.layer.chunk_channels() != 0;
  problem.packing = {.x = needs_padding, .weight = needs_padding};
  problem.tf32 = c.tf32 != 0;
  return problem;
}

}  // namespace

#pragma GCC visibility push(default)

extern "C" const int constant_count = sizeof(conv::Costs) / sizeof(double);

// Writes each case's estimated cycles, or -1 if that GPU cannot run its configuration.
extern "C" void estimate(const Case* cases, int count, int arch, int multiprocessors,
                         const double* constants, double* cycles) {
  conv::Costs costs;
  std::memcpy(static_cast<void*>(&costs), constants, sizeof(costs));
  Limits limits = typical(arch);
  limits.multiprocessors = multiprocessors;
  for (const Case& c : std::span(cases, count)) {
    const auto loop = std::ranges::find(conv_loop_names, std::string_view(c.loop));
    const ConvProblem problem = problem_of(c);
    const conv::PlanOrReason result =
        conv::try_plan(problem,
                       {c.block_m, c.block_n, c.block_k, c.stages, c.threads,
                        static_cast<ConvLoop>(loop - conv_loop_names.begin())},
                       limits);
    const auto* plan = std::get_if<conv::ConvPlan>(&result);
    *cycles++ = plan != nullptr ? conv::cycles(problem, *plan, limits, costs) : -1;
  }
}

#pragma GCC visibility pop
