// Every kernel family and type compiles for every architecture. Needs NVRTC, but no GPU.
#include <algorithm>
#include <set>

#include "conv_case.hpp"
#include "cuda/compiler.hpp"
#include "gpu/conv_programs.hpp"
#include "gpu/point_programs.hpp"
#include "ops/ball_pool.hpp"
#include "ops/tree_searches.hpp"
#include "plan/ball_plan.hpp"
#include "plan/sample_plan.hpp"
#include "primitives.hpp"
#include "support.hpp"

namespace vicino::test {
namespace {

using Instance = std::tuple<int, DType>;

class Compile : public testing::TestWithParam<Instance> {
 protected:
  void SetUp() override {
    if (!std::ranges::binary_search(cuda::compiler_info().archs, std::get<0>(GetParam()))) {
      GTEST_SKIP() << "this NVRTC does not know the architecture";
    }
  }

  static void expect_compiles(const cuda::Program& program) {
    const std::string cubin = cuda::compile(program, {std::get<0>(GetParam()), false});
    EXPECT_TRUE(cubin.starts_with("\177ELF"));
    // Such a symbol is a template's argument that the kernel reads at run time; see `constant`.
    EXPECT_EQ(cubin.find("_ZTAX"), std::string::npos) << program.source;
    for (const std::string& kernel : program.kernels) {
      EXPECT_NE(cubin.find(kernel), std::string::npos);
    }
  }
};

TEST_P(Compile, PointKernels) {
  const auto [arch, dtype] = GetParam();
  // Over the types and architectures, every reduction and way of capping comes up.
  const int variant = static_cast<int>(dtype) + arch;
  PoolOptions options{.reduce = static_cast<Reduce>(variant % 4)};
  if (variant % 3 > 0) options.max_neighbors = variant % 3 == 1 ? 32 : 500;
  Tensor xyz(dtype, {1000, 3});
  Tensor features(dtype, {1000, 40});
  const TensorView points = xyz.on(Device::cpu());
  const PoolProblem problem =
      ops::pool_problem(points, points, features.on(Device::cpu()), 1, options, nullptr);

  const Gradients gradients{nullptr, nullptr, variant % 2 == 0};
  PoolProblem training = problem;
  int winner = 0;
  training.job.winners = &winner;
  const bool sums = adds(problem.reduction);
  const plan::BallWork other =
      sums ? plan::sending_work(problem, gradients) : plan::pool_work(training);
  for (const plan::BallWork& work :
       {plan::pool_work(problem),
        plan::can_fetch(problem, {}) ? plan::fetching_work(problem.search, problem, gradients)
                                     : other,
        plan::list_work(problem.search)}) {
    expect_compiles(gpu::scan_program(plan::plan_scan(work, 1)));
    expect_compiles(gpu::grid_program(plan::plan_grid(work, nullptr, 1).config));
  }
  const kernels::Type type = kernel_type(dtype);
  const kernels::CoordinateTypes types{type, type};
  const auto weighting = static_cast<kernels::Weighting>(variant % 3);
  const bool with_tree = variant % 2 == 1;
  for (const cuda::Program& program :
       {gpu::sort_program({types, with_tree}), gpu::tree_program(types),
        gpu::lift_program(with_tree ? type : kernels::Type::uint16),
        gpu::nearest_program({types, with_tree}),
        gpu::sample_program((with_tree ? plan::plan_rounds : plan::plan_sample)(
                                ops::sample_problem(points, nullptr, {}), 1)
                                .config),
        gpu::gather_program({type, weighting, types.scalar(), 2, gradients.deterministic}),
        gpu::winners_program({type, gradients.deterministic}),
        gpu::finish_program({type, gradients.deterministic}),
        gpu::offsets_program(kernels::offset_warps)}) {
    expect_compiles(program);
  }
}

// Convolution has int8 where the points have float64.
TEST_P(Compile, ConvolutionKernels) {
  const auto [arch, dtype] = GetParam();
  ConvCase call({.dtype = dtype == DType::float64 ? DType::int8 : dtype,
                 .channels = 8,
                 .filters = 24,
                 .bias = true,
                 .options = {.activation = Activation::relu}});
  const ConvProblem problem = call.problem_on(Device::cpu());
  std::set<ConvLoop> seen;
  for (const plan::ConvPlan& plan : plan::ranked_plans(problem, plan::limits_of(arch))) {
    if (seen.insert(plan.config.loop).second) expect_compiles(gpu::conv_program(plan.kernel));
  }
  if (seen.contains(ConvLoop::halo)) {
    ConvCase deep({.dtype = dtype, .channels = 192, .bias = true, .residual = true});
    const plan::ConvPlan split =
        plan::plan_conv(deep.problem_on(Device::cpu()), {64, 64, 192, 4, 320, ConvLoop::halo},
                        plan::limits_of(arch));
    expect_compiles(gpu::conv_program(split.kernel));
  }
  expect_compiles(gpu::pack_program(problem.layer));
  expect_compiles(gpu::verify_program(problem.layer));
  expect_compiles(primitives_program());
}

INSTANTIATE_TEST_SUITE_P(Architectures, Compile,
                         testing::Combine(testing::Values(75, 80, 86, 89, 90, 100, 110, 120),
                                          testing::Values(DType::float16, DType::bfloat16,
                                                          DType::float32, DType::float64)),
                         [](const testing::TestParamInfo<Instance>& info) {
                           return (testing::Message() << "sm_" << std::get<0>(info.param) << '_'
                                                      << std::get<1>(info.param))
                               .GetString();
                         });

}  // namespace
}  // namespace vicino::test
