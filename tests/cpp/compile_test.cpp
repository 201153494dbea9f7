// Every kernel family and type compiles for every architecture. Needs NVRTC, but no GPU.
#include <algorithm>

#include "cuda/compiler.hpp"
#include "gpu/programs.hpp"
#include "ops/ball_pool.hpp"
#include "plan/pool_plan.hpp"
#include "support.hpp"

namespace vicino::test {
namespace {

using Instance = std::tuple<int, DType>;

class Compile : public testing::TestWithParam<Instance> {};

TEST_P(Compile, PointKernels) {
  const auto [arch, dtype] = GetParam();
  if (!std::ranges::binary_search(cuda::compiler_info().archs, arch)) {
    GTEST_SKIP() << "this NVRTC does not know sm_" << arch;
  }
  // Over the types and architectures, every reduction and way of capping comes up.
  const int variant = static_cast<int>(dtype) + arch;
  PoolOptions options{.reduce = static_cast<Reduce>(variant % 4)};
  if (variant % 3 > 0) options.max_neighbors = variant % 3 == 1 ? 32 : 500;
  Tensor xyz(dtype, {1000, 3});
  Tensor features(dtype, {1000, 40});
  const TensorView points = xyz.on(Device::cpu());
  const PoolProblem problem =
      ops::pool_problem(points, points, features.on(Device::cpu()), 1, options, nullptr);

  for (const cuda::Program& program :
       {gpu::sort_program(problem.coordinates), gpu::scan_pool_program(plan::plan_scan(problem, 1)),
        gpu::grid_pool_program(plan::plan_grid(problem, nullptr, 1).config)}) {
    const std::string cubin = cuda::compile(program, {arch, false});
    EXPECT_TRUE(cubin.starts_with("\177ELF"));
    for (const std::string& kernel : program.kernels) {
      EXPECT_NE(cubin.find(kernel), std::string::npos);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Architectures, Compile,
                         testing::Combine(testing::Values(75, 80, 86, 89, 90, 100, 120),
                                          testing::Values(DType::float16, DType::bfloat16,
                                                          DType::float32, DType::float64)),
                         [](const testing::TestParamInfo<Instance>& info) {
                           return (testing::Message() << "sm_" << std::get<0>(info.param) << '_'
                                                      << std::get<1>(info.param))
                               .GetString();
                         });

}  // namespace
}  // namespace vicino::test
