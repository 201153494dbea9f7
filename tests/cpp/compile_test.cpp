// Every kernel family and type compiles for every architecture. Needs NVRTC, but no GPU.
#include <algorithm>
#include <set>

#include "compile.hpp"
#include "conv_case.hpp"
#include "ops/ball_lists/ball_lists.hpp"
#include "ops/ball_pool/ball_pool.hpp"
#include "ops/chamfer/chamfer.hpp"
#include "ops/farthest_points/farthest_points.hpp"
#include "ops/gather/gather.hpp"
#include "ops/grouped_mlp/grouped_mlp.hpp"
#include "ops/lift/lift.hpp"
#include "ops/merge_sites/merge_sites.hpp"
#include "ops/normals/normals.hpp"
#include "ops/packed/packed.hpp"
#include "ops/point_index/point_index.hpp"
#include "ops/sparse_block/sparse_block.hpp"
#include "ops/sparse_map/sparse_map.hpp"
#include "ops/to_dense/to_dense.hpp"
#include "ops/voxel_lookup/voxel_lookup.hpp"
#include "ops/voxel_pool/voxel_pool.hpp"
#include "ops/voxelize/voxelize.hpp"
#include "primitives.hpp"

namespace vicino::test {
namespace {

TEST_P(Compile, PointKernels) {
  const auto [arch, dtype] = GetParam();
  // Over the types and architectures, every reduction and way of capping comes up.
  const int variant = static_cast<int>(dtype) + arch;
  PoolOptions options{.reduce = static_cast<Reduce>(variant % 4)};
  if (variant % 3 > 0) options.max_neighbors = variant % 3 == 1 ? 32 : 500;
  options.deterministic = variant % 2 == 0;
  const Limits limits = limits_of(arch);
  const TensorView points = described({1000, 3}, dtype);
  const TensorView features = described({1000, 40}, dtype);
  const bool sums = options.reduce >= Reduce::sum;
  const ops::Search search = ops::search_of(points, points);
  const ops::Pooling pooling = ops::pooling_of(points, points, 1, options);
  const ops::BallPool pool({pooling, features, true, !sums && variant % 3 != 2});
  const ops::PoolGradient gradient(
      {pooling, features, described({1000}, DType::int32), described({1000, 40}, DType::int32)});
  for (const bool scan : {false, true}) {
    BallChoice choice = choose_method(pool.search, limits, scan);
    choice.sieve = scan && variant / 2 % 2 == 0;
    expect_compiles(pool.plan_as(limits, choice));
    expect_compiles(gradient.can_fetch(choice.cap) ? gradient.plan_fetching(limits, choice)
                                                   : gradient.plan_sending(limits, choice));
    expect_compiles(ops::BallQuery({search, 1, 32}).plan_as(limits, choice));
  }
  if (variant % 3 == 0)
    expect_compiles(pool.plan_as(limits, {false, false, kernels::no_cap, true}));
  if (variant % 3 == 1) {
    const ops::BallPool narrow({pooling, described({1000, 2}, dtype)});
    expect_compiles(narrow.plan_with_tree(limits, {false, true, kernels::no_cap}, 0));
  }
  Prepared copy{};
  ops::add_transposition(copy, pool.search.params.points.batch, pool.features, 40,
                         pool.feature_type);
  expect_compiles(copy);
  const bool with_tree = variant % 2 == 1;
  if (variant % 4 == 0) expect_compiles(ops::RadiusSearch({search, 1}).plan(limits));
  expect_compiles(
      ops::Knn({search, variant % 3 == 0 ? 100 : 3}).plan_as(limits, ops::Knn::Choice{with_tree}));
  if (variant % 4 == 1)
    expect_compiles(ops::Chamfer({points, points}).plan_as(limits, ops::Knn::Choice{with_tree}));
  expect_compiles(ops::Lift({described({4, 4}, with_tree ? dtype : DType::uint16)}).plan(limits));
  const ops::FarthestPoints samples({{points}, 9});
  expect_compiles(samples.plan_as(limits, {with_tree ? -1 : 1000, variant % 4 == 2, 1}));
  const auto k = variant / 2 % 2 == 0 ? std::optional<std::int64_t>(9) : std::nullopt;
  expect_compiles(ops::Normals({search, 1.0, k}).plan_as(with_tree));
  // One kind of kernel for wide points in each test.
  const TensorView wide = described({9000, variant % 3 == 0 ? 6 : 40}, dtype);
  if (const int turn = (static_cast<int>(dtype) + arch / 5) % 4; turn == 0) {
    const ops::Knn nearest(
        {.search = ops::search_of(wide, wide), .k = 3, .manhattan = arch == 86 || arch == 110});
    expect_compiles(nearest.plan(limits));
  } else if (turn == 1) {
    expect_compiles(ops::FarthestPoints({{wide}, 9}).plan(limits));
  } else if (turn == 2) {
    expect_compiles(ops::BallQuery({ops::search_of(wide, wide), 1, 32}).plan(limits));
  } else {
    expect_compiles(ops::BuildIndex({.source = {wide}, .copies = true}).plan(limits));
  }
  if (dtype == DType::float64) {  // whose tiles and lists take the most shared memory
    const TensorView widest = described({500, 40}, dtype);
    const ops::Search few = ops::search_of(widest, widest);
    for (const int k : {3, 1000}) expect_compiles(ops::Knn({few, k}).plan_as(limits, {true, true}));
    expect_compiles(ops::BallQuery({few, 1, 32}).plan(limits));
    expect_compiles(
        samples.plan_as(limits, {kernels::small_cloud(kernels::Type::float64), false, 1}));
  }
  const auto weights =
      variant % 3 > 0 ? std::optional(described({9, 3}, ops::scalar_of(dtype))) : std::nullopt;
  const ops::Lookup<TensorView> lookup{described({9, 3}, DType::int32), weights, variant % 3 == 2};
  const TensorView of_output = ops::stand_in(ops::Gather({features, lookup}).outputs[0]);
  expect_compiles(
      ops::GatherGradient({of_output, lookup, {1000, 40}, {options.deterministic}}).plan(limits));
  if (dtype != DType::float32 && dtype != DType::float64) return;
  const TensorView labels =
      described({1000, 4}, dtype == DType::float32 ? DType::boolean : DType::int64);
  expect_compiles(ops::Gather({labels, {lookup.indices}}).plan(limits));
}

TEST_P(Compile, VoxelKernels) {
  const auto [arch, dtype] = GetParam();
  const int variant = static_cast<int>(dtype) + arch;
  const Limits limits = limits_of(arch);
  const TensorView features = described({1000, 20}, dtype);
  expect_compiles(ops::VoxelPool({features,
                                  described({1000}, DType::int32),
                                  9,
                                  static_cast<Reduce>(variant % 4),
                                  {variant % 3 > 0}})
                      .plan(limits));
  expect_compiles(
      ops::ToDense({features, described({1000, 4}, DType::int32), {4, 4, 4}}).plan(limits));
  // Convolution has no float64, and the kernels for sites have no type.
  if (dtype == DType::float64) {
    const TensorView sites = described({1000, 4}, DType::int32);
    expect_compiles(ops::Voxelize({.source = {described({1000, 3})}, .capacity = 9}).plan(limits));
    expect_compiles(ops::MergeSites({.sites = sites, .capacity = 9}).plan(limits));
    expect_compiles(ops::VoxelLookup({sites, {described({1000, 3})}}).plan(limits));
    const TensorView numbers = described({1001}, DType::int64);
    expect_compiles(ops::CloudOffsets({numbers, numbers}).plan(limits));
    expect_compiles(ops::SizeOffsets({numbers, numbers, true}).plan(limits));
    expect_compiles(ops::FillBalls({sites, {sites}, true}).plan(limits));
    expect_compiles(ops::BatchRows({sites, {}, numbers, numbers, 1000}).plan(limits));
    expect_compiles(ops::WindowSites({.window = {sites, {3, 3, 3}}, .capacity = {}}).plan(limits));
    expect_compiles(ops::SitePairs({{sites, {3, 3, 3}, {2, 2, 1}}, sites}).plan(limits));
    return;
  }
  const TensorView table = described({kernels::Schedule::lines_for(27), 1000}, DType::int32);
  const ops::SparseConv layer({features,
                               described({20, 27, 20}, dtype),
                               described({20}, dtype),
                               features,
                               {table, table},
                               Activation{variant % 7}});
  const std::vector<kernels::Tile> tiles = ops::sparse_tiles(layer.layer, limits, false);
  for (const kernels::Tile& tile : {tiles.front(), tiles.back()})
    expect_compiles(layer.plan_as(tile, limits));
  expect_compiles(ops::SparseWeightGradient({features, features, {table, table}}).plan(limits));
  const ops::SparseNormArgs<TensorView> norm{
      .x = features, .norm = {.takes_batch = true, .activation = Activation{variant % 7}}};
  expect_compiles(ops::SparseNorm(norm).plan(limits));
  expect_compiles(ops::SparseNormGradient({features, norm, described({2, 20})}).plan(limits));
}

// It has TF32 where the points have float64.
TEST_P(Compile, MlpKernels) {
  const auto [arch, dtype] = GetParam();
  const bool tf32 = dtype == DType::float64;
  const TensorView points = described({100, 3});
  const TensorView features = described({100, 5});
  const MlpInputs inputs{.indices = described({100, 16}, DType::int32),
                         .features = features,
                         .points = points,
                         .queries = points,
                         .query_features = features,
                         .relative = arch % 2 == 0};
  const Mlp mlp{{{24}, {72, 0.2}},
                described({24 * (13 + 4) + 72 * (24 + 4)}),
                tf32 ? DType::float32 : dtype,
                tf32};
  ops::MlpArgs args = ops::mlp_of(inputs, mlp);
  args.takes_batch = 0b10;
  args.with_winners = true;
  const ops::GroupedMlp forward(args);
  const auto result = [&](int number) { return ops::stand_in(forward.outputs[number]); };
  expect_compiles(forward.plan(limits_of(arch)));
  expect_compiles(ops::GroupedMlpGradient({args, result(0), result(1), result(2), {true, true}})
                      .plan(limits_of(arch)));
}

// Convolution has int8 where the points have float64.
TEST_P(Compile, ConvolutionKernels) {
  const auto [arch, dtype] = GetParam();
  ConvCase call({.dtype = dtype == DType::float64 ? DType::int8 : dtype,
                 .channels = 8,
                 .filters = 24,
                 .bias = true,
                 .options = {.activation = Activation::relu},
                 .weight_layout = Tensor::Layout::dense});
  const ConvProblem problem = call.problem_on(Device::cpu());
  std::set<ConvLoop> seen;
  for (const conv::ConvPlan& plan : conv::ranked_plans(problem, limits_of(arch))) {
    if (seen.insert(plan.config.loop).second)
      expect_compiles(plan.launches(problem, limits_of(arch), {}));
  }
  if (seen.contains(ConvLoop::halo) && size_of(problem.layer.type) == 2) {
    ConvCase deep({.dtype = dtype, .channels = 192, .bias = true, .residual = true});
    const conv::ConvPlan split = conv::plan_conv(
        deep.problem_on(Device::cpu()), {64, 64, 192, 4, 320, ConvLoop::halo}, limits_of(arch));
    expect_compiles(split.launches(deep.problem_on(Device::cpu()), limits_of(arch), {}));
    // Dilation only changes constants. Worked out at run time, they take thousands of instructions.
    const auto code_size = [&, arch = arch, dtype = dtype](int dilation) {
      ConvCase own(
          {.dtype = dtype, .channels = 192, .options = {.dilation = {dilation, dilation}}});
      const ConvProblem given = own.problem_on(Device::cpu());
      const Prepared planned =
          conv::plan_conv(given, {64, 64, 64, 4, 320, ConvLoop::halo}, limits_of(arch))
              .launches(given, limits_of(arch), {});
      return cuda::compile(planned.launches().back()->kernel.module.program, {arch, false}).size();
    };
    EXPECT_LT(code_size(2), code_size(1) * 5 / 4);
  }
  if (arch == 90 && size_of(problem.layer.type) != 2) {
    ConvCase exact({.dtype = public_type(problem.layer.type), .channels = 40, .bias = true});
    const ConvProblem given = exact.problem_on(Device::cpu());
    const ConvConfig config = conv::hopper_configs(given, limits_of(arch)).at(0);
    expect_compiles(
        conv::plan_conv(given, config, limits_of(arch)).launches(given, limits_of(arch), {}));
  }
  const auto expect_first_compiles = [limits = limits_of(arch), this](const ConvProblem& own) {
    expect_compiles(conv::ranked_plans(own, limits).front().launches(own, limits, {}));
  };
  const ConvSpec large{.dtype = public_type(problem.layer.type),
                       .channels = 96,
                       .height = 40,
                       .width = 40,
                       .filters = 96,
                       .bias = true,
                       .options = {.stride = {2, 2}, .activation = Activation::relu, .tf32 = true}};
  for (const int groups : {96, 24, 1}) {
    ConvSpec spec = large;
    spec.options.groups = groups;
    if (groups == 1) spec.x_layout = Tensor::Layout::dense;
    expect_first_compiles(ConvCase(spec).problem_on(Device::cpu()));
  }
  ConvSpec transposed = large;
  transposed.transposed = true;
  transposed.taps = {2, 2};
  expect_first_compiles(ConvCase(transposed).transposed_on(Device::cpu()).parts(true).front());
  expect_compiles(write_program("conv/verify.cuh", literal(problem.layer), "VerifyParams",
                                {{"fill_input", 256}, {"fill_addend", 256}, {"plain_conv", 256}},
                                0));
  expect_compiles(write_program("tune/compare.cuh", literal(problem.layer.output_type()),
                                "CompareParams", {{"compare", 256}}, 0));
  expect_compiles(primitives_program());
}

INSTANTIATE_TEST_SUITE_P(Architectures, Compile,
                         testing::Combine(testing::Values(75, 80, 86, 87, 89, 90, 100, 110, 120),
                                          testing::Values(DType::float16, DType::bfloat16,
                                                          DType::float32, DType::float64)),
                         [](const testing::TestParamInfo<Instance>& info) {
                           return (testing::Message() << "sm_" << std::get<0>(info.param) << '_'
                                                      << std::get<1>(info.param))
                               .GetString();
                         });

}  // namespace
}  // namespace vicino::test
