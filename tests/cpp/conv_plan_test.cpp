// The planner, tile arithmetic and tuning records. None needs a GPU.
#include <fstream>
#include <set>

#include "call/tunings.hpp"
#include "conv_case.hpp"
#include "cuda/disk_cache.hpp"

namespace vicino::test {
namespace {

using namespace kernels;

testing::AssertionResult is_refused(const ConvConfig& config, int arch, const std::string& text,
                                    const ConvSpec& spec = {}) {
  return fails_with(Error::Kind::value, text, [&] {
    conv::plan_conv(ConvCase(spec).problem_on(Device::cpu()), config, limits_of(arch));
  });
}

TEST(ConvPlan, TooMuchSharedMemoryIsRefusedWithBothNumbers) {
  const ConvConfig config{256, 128, 64, 4, 256};
  EXPECT_TRUE(
      is_refused(config, 75,
                 "conv2d: tile 256x128x64 with 4 stages and 256 threads needs 196608 bytes of "
                 "shared memory; sm_75 allows 65536. Use 1 stage or a smaller tile."));
  EXPECT_TRUE(is_refused(config, 86, "196608 bytes of shared memory; sm_86 allows 101376"));
  EXPECT_TRUE(is_refused(config, 89, "196608 bytes of shared memory; sm_89 allows 101376"));
}

TEST(ConvPlan, EachRefusalHasItsReason) {
  EXPECT_TRUE(is_refused({256, 256, 32, 1, 256}, 90, "needs 256 registers"));
  EXPECT_TRUE(is_refused({64, 24, 32, 2, 128}, 90, "power of two"));
  EXPECT_TRUE(is_refused({64, 40, 32, 2, 128}, 90, "power of two"));
  EXPECT_TRUE(is_refused({-64, 64, 32, 2, 128}, 90, "power of two"));
  EXPECT_TRUE(is_refused({64, 64, 8, 2, 128}, 90, "block_k must be"));
  EXPECT_TRUE(is_refused({64, 64, 32, 0, 128}, 90, "stages from 1"));
  EXPECT_TRUE(is_refused({32, 32, 32, 2, 128}, 90, "at most 64 threads"));
  EXPECT_TRUE(is_refused({64, 64, 32, 2, 128, ConvLoop::mma}, 75, "tensor cores for bfloat16",
                         {.dtype = DType::bfloat16}));
  EXPECT_TRUE(is_refused({64, 64, 16, 1, 128, ConvLoop::stem}, 90, "at most 8 channels"));
  EXPECT_TRUE(is_refused({64, 64, 64, 4, 320, ConvLoop::halo}, 100, "only sm_90"));
  EXPECT_TRUE(is_refused({64, 64, 64, 1, 320, ConvLoop::halo}, 90, "stages must be from 2"));
  EXPECT_TRUE(is_refused({512, 64, 64, 9, 320, ConvLoop::halo}, 90, "sm_90 allows 232448"));
  EXPECT_TRUE(is_refused({64, 64, 64, 4, 320, ConvLoop::halo}, 90, "strides up to 8",
                         {.options = {.stride = {1, 9}}}));
  EXPECT_TRUE(
      is_refused({64, 64, 32, 2, 128, ConvLoop::mma}, 80, "tf32=True", {.dtype = DType::float32}));
  EXPECT_TRUE(
      is_refused({8, 16, 1, 1, 128, ConvLoop::depthwise}, 90, "one channel and one filter"));
  EXPECT_TRUE(is_refused({64, 32, 16, 1, 128, ConvLoop::grouped}, 90, "groups of 4, 8, 16 or 32"));
  EXPECT_TRUE(is_refused({64, 8, 16, 1, 128, ConvLoop::few_filters}, 90, "up to 8 filters"));
  EXPECT_TRUE(is_refused({16, 8, 1, 1, 128, ConvLoop::few_pixels}, 90, "a 1x1 filter"));
  for (const int depth : {0, -64, 96, 128, 576}) {
    EXPECT_TRUE(is_refused({64, 64, depth, 4, 320, ConvLoop::halo}, 90,
                           "a multiple of 64 up to 512 that divides 576", {.channels = 520}));
  }
}

TEST(ConvPlan, TheFirstGuessSuitsTheLayer) {
  const auto first_loop = [](int arch, ConvSpec spec) {
    spec.height = spec.width = 64;
    const ConvProblem problem = ConvCase(spec).problem_on(Device::cpu());
    return conv::ranked_plans(problem, limits_of(arch)).front().config.loop;
  };
  EXPECT_EQ(first_loop(90, {.channels = 64, .filters = 64}), ConvLoop::halo);
  EXPECT_EQ(first_loop(75, {.channels = 64, .filters = 64}), ConvLoop::mma);
  EXPECT_EQ(first_loop(75, {.dtype = DType::bfloat16, .channels = 64, .filters = 64}),
            ConvLoop::fma);
  EXPECT_EQ(first_loop(90, {.dtype = DType::float32, .channels = 64, .filters = 64}),
            ConvLoop::tf32x3);
  EXPECT_EQ(first_loop(86, {.dtype = DType::float32, .channels = 64, .filters = 64}),
            ConvLoop::fma);
  EXPECT_EQ(first_loop(86, {.channels = 3, .filters = 64}), ConvLoop::stem);
  EXPECT_EQ(first_loop(90, {.channels = 64, .filters = 64, .options = {.groups = 64}}),
            ConvLoop::depthwise);
  EXPECT_EQ(first_loop(75, {.channels = 64, .filters = 64, .options = {.groups = 8}}),
            ConvLoop::grouped);
  EXPECT_EQ(first_loop(90, {.channels = 512, .filters = 24, .options = {.groups = 8}}),
            ConvLoop::few_filters);
  EXPECT_NE(first_loop(90, {.channels = 64,
                            .filters = 64,
                            .options = {.padding = {36, 36}, .dilation = {36, 36}}}),
            ConvLoop::direct);
  EXPECT_EQ(
      first_loop(
          80, {.dtype = DType::float32, .channels = 64, .filters = 64, .options = {.tf32 = true}}),
      ConvLoop::mma);
}

TEST(ConvPlan, SumsAreSplitOnlyWhereTilesAreFew) {
  const auto first_depth = [](int images) {
    ConvCase call({.images = images, .channels = 256, .height = 16, .width = 16, .filters = 256});
    return conv::ranked_plans(call.problem_on(Device::cpu()), limits_of(90)).front().config.block_k;
  };
  EXPECT_GT(first_depth(1), 64);
  EXPECT_EQ(first_depth(32), 64);
}

TEST(HopperConv, PatchesCoverEachOutputPixelOnce) {
  ConvCase call({.images = 5, .height = 5, .width = 13});
  const ConvProblem problem = call.problem_on(Device::cpu());
  const Extent& extent = problem.params.extent;
  for (const conv::ConvPlan& plan : conv::ranked_plans(problem, limits_of(90))) {
    const auto* kernel = std::get_if<HopperConv>(&plan.kernel);
    if (kernel == nullptr) continue;
    std::vector<int> visits(extent.out_pixels());
    for (int patch = 0; patch < kernel->patch_count(extent); ++patch) {
      for (int place = 0; place < kernel->pixels() + 64; ++place) {
        const Pixel at =
            kernel->window(extent, kernel->origin(extent, patch), place / 8, place % 8);
        if (at.image >= 0)
          ++visits.at((at.image * extent.out_height + at.y) * extent.out_width + at.x);
      }
    }
    ASSERT_EQ(visits, std::vector(visits.size(), 1)) << plan.config;
  }
}

TEST(ConvTranspose, MultipliesNoInsertedZero) {
  for (int seed = 0; seed < 120; ++seed) {
    ConvSpec spec = random_transposed_spec(seed);
    spec.height = spec.width = 20;  // so that each phase has outputs
    int taps = 0;
    for (const ConvProblem& part : ConvCase(spec).transposed_on(Device::cpu()).parts(true))
      taps += part.layer.taps() * part.layer.spread_y * part.layer.spread_x;
    ASSERT_EQ(taps, spec.taps[0] * spec.taps[1]) << seed;
  }
}

TEST(Tile, TheSwizzleIsOneToOneAndFreeOfBankConflicts) {
  for (const int k : {16, 32, 64, 128}) {
    const Tile tile{Type::float16, Multiplier::mma, 64, 64, k, 1, 128};
    std::set<u32> offsets;
    for (int chunk = 0; chunk < tile.row_chunks(); ++chunk) {
      for (int first = 0; first < tile.m; first += 8) {
        std::set<u32> banks;
        for (int row = first; row < first + 8; ++row) {
          offsets.insert(tile.offset(row, chunk));
          banks.insert(tile.offset(row, chunk) % 128);
          ASSERT_EQ(tile.offset(row + 8, chunk), tile.offset(row, chunk) + 8 * tile.row_bytes());
        }
        ASSERT_EQ(banks.size(), 8U);
      }
    }
    EXPECT_EQ(std::ssize(offsets), tile.m * tile.row_chunks());
    EXPECT_EQ(*offsets.rbegin() + chunk_bytes, static_cast<u32>(tile.m * tile.row_bytes()));
  }
}

TEST(Tile, WarpsCoverEveryValidTile) {
  for (int m = 16; m <= 256; m *= 2) {
    for (int n = 32; n <= 256; n *= 2) {
      for (int threads = 32; threads <= 512; threads *= 2) {
        const Tile tile{Type::float16, Multiplier::mma, m, n, 32, 1, threads};
        if (tile.sums_per_thread() < 16 || tile.sums_per_thread() > 128) continue;
        ASSERT_TRUE(tile.warp_m() % 16 == 0 && tile.warp_n() % 32 == 0)
            << m << 'x' << n << ' ' << threads;
        ASSERT_EQ(m / tile.warp_m() * (n / tile.warp_n()), threads / 32);
      }
    }
  }
}

std::string key_of(const ConvSpec& spec) {
  return conv::record_key(ConvCase(spec).problem_on(Device::cpu()));
}

TEST(TuningRecord, AnyDifferenceIsAnotherKey) {
  using Layout = Tensor::Layout;
  const std::vector<std::string> keys{
      key_of({}),
      key_of({.dtype = DType::bfloat16}),
      key_of({.images = 3}),
      key_of({.width = 12}),
      key_of({.taps = {3, 1}}),
      key_of({.bias = true}),
      key_of({.residual = true}),
      key_of({.options = {.stride = {1, 2}}}),
      key_of({.options = {.padding = {0, 1}}}),
      key_of({.options = {.dilation = {2, 1}}}),
      key_of({.options = {.groups = 2}}),
      key_of({.options = {.activation = Activation::relu}}),
      key_of({.options = {.activation = Activation::leaky_relu}}),
      key_of({.options = {.activation = Activation::leaky_relu, .negative_slope = 0.1}}),
      key_of({.dtype = DType::float32}),
      key_of({.dtype = DType::float32, .options = {.tf32 = true}}),
      key_of({.x_layout = Layout::some_channels}),
      key_of({.x_layout = Layout::dense}),
      key_of({.x_layout = Layout::offset}),
      key_of({.weight_layout = Layout::dense})};
  EXPECT_EQ(std::set(keys.begin(), keys.end()).size(), keys.size());
  EXPECT_EQ(key_of({}), keys.front());
}

TEST(TuningRecord, Version1KeepsOpening) {
  const TemporaryFolder cache;
  const Setting setting("VICINO_CACHE_DIR", cache.path);
  std::filesystem::create_directory(cache.path / "tuning");
  std::ofstream(cache.path / "tuning/3dc94a19365b10ec")
      << "vicino tuning 1\n3\nkey\n3bd9dc83c32ed77a\nhalo 256 128 64 4 320\n197.1 us\n";
  EXPECT_EQ(read_record("key"), (TuningRecord{"halo", {256, 128, 64, 4, 320}}));
  EXPECT_TRUE(
      key_of({}).ends_with("\nconv2d 0 1 16 16 0 0 0 1 3 1 1 3 1 1 2 9 11 7 9 0 0 "
                           "1584 1 176 16 0 144 1 48 16 0 0 0 0 0 0"));
}

TEST(TuningRecord, WhatCannotBeReadIsAMiss) {
  const TemporaryFolder cache;
  const Setting setting("VICINO_CACHE_DIR", cache.path);
  const TuningRecord config{"mma", {64, 32, 32, 3, 128}};
  ASSERT_TRUE(write_record("key", config, 12.5));
  EXPECT_EQ(read_record("key"), config);
  EXPECT_FALSE(read_record("other"));
  cuda::Shelf{cache.path, "tuning", 2}.write("key", "mma 64 32 32 3 128");
  EXPECT_FALSE(read_record("key"));
  cuda::Shelf{cache.path, "tuning", 1}.write("key", "mma 64");
  EXPECT_FALSE(read_record("key"));
}

}  // namespace
}  // namespace vicino::test
