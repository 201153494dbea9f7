// Simplified layers, and the GPU's main loops and usual tiles, against the reference.
#include <cmath>
#include <map>

#include "conv_case.hpp"

namespace vicino::test {
namespace {

// Taps that only read padding, on both axes and on one, and patches that tile an image.
const std::array simpler_specs{
    ConvSpec{.channels = 256, .options = {.padding = {12, 12}, .dilation = {12, 12}}},
    ConvSpec{.height = 1, .taps = {7, 3}, .options = {.stride = {1, 2}, .padding = {3, 1}}},
    ConvSpec{.channels = 3,
             .height = 48,
             .width = 64,
             .filters = 72,
             .taps = {16, 16},
             .bias = true,
             .residual = true,
             .options = {.stride = {16, 16}}}};

class SimplerConv : public OnDevice {};

TEST_P(SimplerConv, HasTheSameResult) {
  ConvCase call(simpler_specs.at(kind()));
  ops::Conv2d conv = call.on(device());
  ASSERT_TRUE(conv.simpler.has_value());
  EXPECT_EQ(conv.simpler->layer.taps(), (std::array{1, 3, 16}.at(kind())));
  conv.problem = conv.simpler.value();
  run_plan(prepare(conv), {{conv.outputs[0].data}});
  EXPECT_TRUE(call.output_is_right());
}

VICINO_ON_EACH_DEVICE(SimplerConv, 3);

// Windows on images that are smaller than they are.
TEST(SimplerConvs, DropOnlyTapsThatReadNothing) {
  int simplified = 0;
  for (int seed = 0; seed < 200; ++seed) {
    Random random(seed);
    ConvSpec spec{.images = 1,
                  .channels = 2,
                  .height = 1 + random.below(4),
                  .width = 1 + random.below(4),
                  .filters = 2};
    for (int axis = 0; axis < 2; ++axis) {
      spec.taps[axis] = 1 + random.below(5);
      spec.options.stride[axis] = 1 + random.below(4);
      spec.options.dilation[axis] = 1 + random.below(5);
      spec.options.padding[axis] =
          ((spec.taps[axis] - 1) * spec.options.dilation[axis] + 1) / 2 + random.below(2);
    }
    ConvCase call(spec);
    ops::Conv2d conv = call.on(Device::cpu());
    if (!conv.simpler) continue;
    ++simplified;
    conv.problem = *conv.simpler;
    run(conv, {});
    ASSERT_TRUE(call.output_is_right()) << "seed " << seed;
  }
  EXPECT_GT(simplified, 50);
}

class GpuConv : public testing::TestWithParam<int> {};

// A random valid plan of each main loop.
TEST_P(GpuConv, EveryLoopMatchesTheReference) {
  VICINO_NEEDS_GPU();
  ConvCase call(random_spec(GetParam()));
  const cuda::Gpu& gpu = gpu_as(0, 3);
  const ConvProblem problem = call.problem_on(Device::cpu());
  std::map<ConvLoop, std::vector<conv::ConvPlan>> by_loop;
  for (const conv::ConvPlan& plan : conv::ranked_plans(problem, limits_of(gpu))) {
    by_loop[plan.config.loop].push_back(plan);
  }
  by_loop[ConvLoop::fma].push_back(
      conv::plan_conv(problem, {64, 32, 32, 2, 64, ConvLoop::fma}, limits_of(gpu)));
  Random random(GetParam());
  for (const auto& [loop, plans] : by_loop) {
    EXPECT_TRUE(call.is_right_with(plans[random.below(plans.size())], gpu));
  }
}

TEST_P(GpuConv, TransposedIsExact) {
  VICINO_NEEDS_GPU();
  ConvCase call(random_transposed_spec(GetParam()));
  const cuda::Gpu& gpu = gpu_as(0, 3);
  const Limits limits = limits_of(gpu);
  Random random(GetParam());
  for (const bool chosen : {true, false}) {
    const ops::ConvTranspose2d transposed = call.transposed_on(Device::cuda());
    Prepared plan = chosen ? transposed.plan(limits) : Prepared{transposed.device};
    for (const ConvProblem& part : chosen ? std::vector<ConvProblem>{} : transposed.parts(true)) {
      const std::vector<conv::ConvPlan> plans = conv::ranked_plans(part, limits);
      plan = plans[random.below(plans.size())].launches(part, limits, std::move(plan));
    }
    run_plan(plan, {{transposed.outputs[0].data}}, &gpu);
    EXPECT_TRUE(call.output_is_right()) << (chosen ? "as chosen" : "on random loops");
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, GpuConv, testing::Range(0, 80));

// Ragged in every direction, whatever the tile: 429 pixels, 264 filters and 360 terms.
const ConvSpec ragged{.images = 3,
                      .channels = 40,
                      .height = 11,
                      .width = 13,
                      .filters = 264,
                      .options = {.padding = {1, 1}}};

class GpuTiles : public testing::TestWithParam<std::tuple<int, int, int>> {};

TEST_P(GpuTiles, AreExactOrRefused) {
  const auto [arch, m, n] = GetParam();
  VICINO_NEEDS_PATH(arch);
  ConvSpec tiny = ragged;
  tiny.images = tiny.height = 1;
  std::array calls{ConvCase(ragged), ConvCase(tiny)};
  const int shared = std::map<int, int>{{75, 65536}, {80, 166912}, {86, 101376}}.at(arch);
  for (const int k : {32, 64}) {
    for (int stages = 1; stages <= 4; ++stages) {
      for (const int threads : {128, 256}) {
        for (ConvCase& call : calls) {
          const auto result = conv::try_plan(call.problem_on(Device::cpu()),
                                             {m, n, k, stages, threads}, limits_of(gpu_as(arch)));
          const auto* plan = std::get_if<conv::ConvPlan>(&result);
          EXPECT_EQ(plan != nullptr, 2 * (m + n) * k * stages <= shared && m * n / threads <= 255);
          if (plan == nullptr) continue;
          EXPECT_TRUE(call.is_right_with(*plan, gpu_as(arch)));
        }
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Sweep, GpuTiles,
                         testing::Combine(testing::Values(75, 80, 86),
                                          testing::Values(64, 128, 256),
                                          testing::Values(64, 128, 256)));

// The extremes of what a user may ask for, beyond the planner's own list.
TEST(GpuConvConfig, UnusualOnesAreExact) {
  VICINO_NEEDS_GPU();
  const cuda::Gpu& gpu = gpu_as(0);
  for (const auto& [dtype, config] : std::initializer_list<std::pair<DType, ConvConfig>>{
           {DType::float16, {16, 32, 128, 5, 32}},
           {DType::float16, {128, 64, 16, 10, 512}},
           {DType::float16, {16, 256, 16, 2, 256}},
           {DType::int8, {32, 64, 256, 2, 64}},
           {DType::float32, {256, 32, 8, 3, 512}}}) {
    ConvSpec spec = ragged;
    spec.dtype = dtype;
    ConvCase call(spec);
    const ConvProblem problem = call.problem_on(Device::cpu());
    EXPECT_TRUE(call.is_right_with(conv::plan_conv(problem, config, limits_of(gpu)), gpu));
  }
}

// Resident and streamed weights, stacked images, strides, dilation, and each way of loading.
const std::array hopper_specs{
    ConvSpec{.images = 5,
             .channels = 72,
             .height = 6,
             .width = 13,
             .filters = 200,
             .bias = true,
             .residual = true,
             .options = {.padding = {1, 1}, .activation = Activation::relu},
             .affine = true},
    ConvSpec{.dtype = DType::bfloat16,
             .images = 2,
             .channels = 24,
             .height = 41,
             .width = 19,
             .filters = 40,
             .taps = {2, 3},
             .options = {.stride = {2, 1}, .padding = {0, 3}, .dilation = {1, 2}}},
    ConvSpec{
        .images = 3, .channels = 136, .height = 15, .width = 17, .filters = 72, .taps = {1, 1}}};

// One part in 48 of those that split their sums, or of the others. Three layers share the parts, so
// that each size of tile is compiled once.
void expect_listed_tiles_exact(const ConvSpec& spec, bool split, int part) {
  ConvCase call(spec);
  const ConvProblem problem = call.problem_on(Device::cpu());
  // On three multiprocessors, persistent blocks take many tiles each.
  const cuda::Gpu& gpu = gpu_as(90, split ? 0 : 3);
  const Limits limits = limits_of(gpu);
  std::vector<ConvConfig> configs = conv::hopper_configs(problem, limits);
  std::erase_if(configs, [&](const ConvConfig& config) { return (config.block_k > 64) != split; });
  ASSERT_GT(configs.size(), 64U);
  for (std::size_t i = part; i < configs.size(); i += 48) {
    ConvConfig config = configs[i];
    if (i % 5 == 0) config.stages = 2;
    EXPECT_TRUE(call.is_right_with(conv::plan_conv(problem, config, limits), gpu));
  }
}

class GpuHopper : public testing::TestWithParam<std::tuple<int, int>> {};

TEST_P(GpuHopper, EveryListedTileIsExact) {
  VICINO_NEEDS_PATH(90);
  const auto [spec, part] = GetParam();
  expect_listed_tiles_exact(hopper_specs.at(spec), false, 3 * part + spec);
}

INSTANTIATE_TEST_SUITE_P(Sweep, GpuHopper,
                         testing::Combine(testing::Range(0, 3), testing::Range(0, 16)));

class GpuHopperExact : public testing::TestWithParam<std::tuple<DType, int>> {};

// The types that Hopper's tensor cores take without rounding. In float32, noise has low parts.
TEST_P(GpuHopperExact, ListedTilesMatchTheReference) {
  VICINO_NEEDS_PATH(90);
  const auto [dtype, part] = GetParam();
  ConvSpec spec = hopper_specs.at(part % 3);
  spec.dtype = dtype;
  spec.integers = dtype == DType::int8;
  if (dtype == DType::int8) spec.residual = spec.affine = false;
  ConvCase call(spec);
  const ConvProblem problem = call.problem_on(Device::cpu());
  const cuda::Gpu& gpu = gpu_as(90, 3);
  const std::vector<ConvConfig> configs = conv::hopper_configs(problem, limits_of(gpu));
  ASSERT_GT(configs.size(), 16U);
  for (std::size_t i = part; i < configs.size(); i += 9)
    EXPECT_TRUE(call.is_right_with(conv::plan_conv(problem, configs[i], limits_of(gpu)), gpu));
}

INSTANTIATE_TEST_SUITE_P(Sweep, GpuHopperExact,
                         testing::Combine(testing::Values(DType::int8, DType::float32),
                                          testing::Range(0, 9)));

// Clusters of 2 to 8 blocks, whose last has a part of its channels, or finishes no pixel.
const std::array split_specs{
    ConvSpec{.images = 3,
             .channels = 456,
             .height = 3,
             .width = 10,
             .filters = 136,
             .bias = true,
             .residual = true,
             .options = {.padding = {1, 1}, .activation = Activation::relu},
             .affine = true},
    ConvSpec{.dtype = DType::bfloat16,
             .images = 1,
             .channels = 328,
             .height = 21,
             .width = 11,
             .filters = 40,
             .taps = {2, 3},
             .options = {.stride = {2, 1}, .padding = {0, 3}, .dilation = {1, 2}}},
    ConvSpec{.images = 1,
             .channels = 2240,
             .height = 9,
             .width = 13,
             .filters = 72,
             .taps = {1, 1},
             .bias = true}};

class GpuHopperSplit : public testing::TestWithParam<std::tuple<int, int>> {};

TEST_P(GpuHopperSplit, EveryListedTileIsExact) {
  VICINO_NEEDS_PATH(90);
  const auto [spec, part] = GetParam();
  expect_listed_tiles_exact(split_specs.at(spec), true, 3 * part + spec);
}

INSTANTIATE_TEST_SUITE_P(Sweep, GpuHopperSplit,
                         testing::Combine(testing::Range(0, 3), testing::Range(0, 16)));

using Layout = Tensor::Layout;

ConvSpec grouped(int groups, int width, std::array<int, 2> taps, ConvOptions options,
                 DType dtype = DType::float16, Layout layout = Layout::channels_last) {
  options.groups = groups;
  options.activation = Activation::relu6;
  return {.dtype = dtype,
          .channels = groups * width,
          .height = 19,
          .width = 13,
          .filters = groups * width,
          .taps = taps,
          .bias = true,
          .residual = taps[0] != 3 || groups == 144,
          .options = options,
          .x_layout = layout,
          .weight_layout = groups > 8 ? layout : Layout::dense,
          .affine = groups % 9 == 0};
}

ConvSpec wide(DType dtype, std::array<int, 2> taps, const ConvOptions& options, Layout layout,
              int channels = 88) {
  return {.dtype = dtype,
          .channels = channels,
          .height = 13,
          .width = 22,
          .filters = 76,
          .taps = taps,
          .bias = true,
          .residual = channels == 88,
          .options = options,
          .x_layout = layout,
          .residual_layout = layout,
          .affine = taps[0] != 2};
}

// Groups of 32 channels, with a few filters each.
ConvSpec heads(int groups, int filters, std::array<int, 2> taps, ConvOptions options) {
  options.groups = groups;
  return {.channels = 32 * groups,
          .height = 19,
          .width = 21,
          .filters = groups * filters,
          .taps = taps,
          .bias = true,
          .residual = filters == 2,
          .options = options,
          .affine = filters == 2};
}

// A 1x1 layer on 18 pixels.
ConvSpec pointwise(DType dtype, int channels, Layout layout) {
  return {.dtype = dtype,
          .channels = channels,
          .height = 5,
          .width = 3,
          .filters = 43,
          .taps = {1, 1},
          .bias = true,
          .residual = true,
          .options = {.stride = {2, 1}},
          .x_layout = layout,
          .affine = layout == Layout::dense};
}

struct LoopCase {
  ConvLoop loop;
  ConvSpec spec;
};

// Narrow groups, TF32, torch's default layout, the phases of strided windows, and thin layers.
std::vector<LoopCase> loop_cases() {
  return {{ConvLoop::depthwise, grouped(144, 1, {3, 3}, {.padding = {1, 1}})},
          {ConvLoop::depthwise,
           grouped(74, 1, {7, 5}, {.stride = {2, 2}, .padding = {3, 2}}, DType::bfloat16)},
          {ConvLoop::depthwise,
           grouped(24, 1, {3, 2}, {.stride = {3, 1}, .dilation = {2, 3}}, DType::float32)},
          {ConvLoop::depthwise,
           grouped(5, 1, {3, 3}, {.padding = {1, 2}}, DType::float16, Layout::dense)},
          {ConvLoop::grouped, grouped(18, 4, {3, 3}, {.padding = {1, 1}})},
          {ConvLoop::grouped, grouped(4, 4, {2, 1}, {.stride = {1, 3}})},
          {ConvLoop::grouped, grouped(9, 8, {3, 3}, {.stride = {2, 2}, .padding = {1, 1}})},
          {ConvLoop::grouped,
           grouped(5, 16, {2, 3}, {.dilation = {2, 1}}, DType::float16, Layout::dense)},
          {ConvLoop::grouped, grouped(3, 32, {1, 3}, {.padding = {0, 1}})},
          {ConvLoop::mma, wide(DType::float32, {3, 3}, {.tf32 = true}, Layout::channels_last)},
          {ConvLoop::halo,
           wide(DType::float32, {3, 3}, {.padding = {1, 1}, .tf32 = true}, Layout::channels_last)},
          {ConvLoop::im2col,
           wide(DType::float32, {2, 1}, {.stride = {1, 2}, .tf32 = true}, Layout::dense)},
          {ConvLoop::halo, wide(DType::float16, {3, 3}, {.padding = {1, 1}}, Layout::dense)},
          {ConvLoop::im2col, wide(DType::bfloat16, {1, 1}, {}, Layout::dense, 128)},
          {ConvLoop::halo, wide(DType::float16, {5, 5}, {.stride = {2, 2}, .padding = {2, 2}},
                                Layout::channels_last)},
          {ConvLoop::halo,
           wide(DType::float16, {4, 7}, {.stride = {4, 3}, .padding = {3, 0}, .dilation = {2, 2}},
                Layout::dense, 24)},
          {ConvLoop::few_filters, heads(3, 3, {3, 3}, {.padding = {1, 1}})},
          {ConvLoop::few_filters,
           heads(1, 2, {2, 3}, {.stride = {2, 1}, .padding = {0, 2}, .dilation = {3, 2}})},
          {ConvLoop::few_pixels, pointwise(DType::float16, 328, Layout::channels_last)},
          {ConvLoop::few_pixels, pointwise(DType::bfloat16, 203, Layout::dense)},
          {ConvLoop::few_pixels, pointwise(DType::float32, 1100, Layout::channels_last)},
          {ConvLoop::tf32x3, wide(DType::float32, {3, 3}, {}, Layout::channels_last)}};
}

class GpuLoops : public testing::TestWithParam<int> {};

TEST_P(GpuLoops, ListedTilesAreExact) {
  VICINO_NEEDS_GPU();
  const auto [loop, spec] = loop_cases().at(GetParam());
  const bool on_hopper = loop == ConvLoop::halo || loop == ConvLoop::im2col;
  // With more multiprocessors, tiles are few enough to be split.
  const cuda::Gpu& gpu = gpu_as(0, GetParam() % 2 == 0 ? 30 : 3);
  const Limits limits = limits_of(gpu);
  const bool splits =
      limits.exact_multiplier(kernels::Type::float32) == kernels::Multiplier::tf32x3;
  if ((on_hopper && !limits.has_wgmma()) || (spec.options.tf32 && !limits.has_tf32()) ||
      (loop == ConvLoop::tf32x3 && !splits))
    GTEST_SKIP() << "this architecture lacks the loop";
  ConvCase call(spec);
  std::vector<conv::ConvPlan> plans = conv::ranked_plans(call.problem_on(Device::cpu()), limits);
  std::erase_if(plans, [wanted = loop](const auto& plan) { return plan.config.loop != wanted; });
  ASSERT_GE(plans.size(), 3U);
  for (std::size_t i = 0; i < plans.size(); i += plans.size() / 8 + 1)
    EXPECT_TRUE(call.is_right_with(plans[i], gpu));
}

INSTANTIATE_TEST_SUITE_P(Sweep, GpuLoops, testing::Range(0, static_cast<int>(loop_cases().size())));

class GpuStem : public testing::TestWithParam<int> {};

TEST_P(GpuStem, EveryListedTileIsExact) {
  VICINO_NEEDS_GPU();
  const int channels = GetParam();
  ConvCase call({.channels = channels,
                 .height = 37,
                 .width = 41,
                 .filters = 72,
                 .taps = {3, channels == 3 ? 7 : 3},
                 .bias = true,
                 .options = {.stride = {2, channels < 8 ? 2 : 1}, .padding = {1, 3}},
                 .affine = channels == 3});
  const cuda::Gpu& gpu = gpu_as(0, 2);
  int tiles = 0;
  for (const auto& plan : conv::ranked_plans(call.problem_on(Device::cpu()), limits_of(gpu))) {
    if (plan.config.loop != ConvLoop::stem) continue;
    EXPECT_TRUE(call.is_right_with(plan, gpu));
    ++tiles;
  }
  EXPECT_GT(tiles, 10);
}

INSTANTIATE_TEST_SUITE_P(Sweep, GpuStem, testing::Values(3, 4, 8));

}  // namespace
}  // namespace vicino::test
