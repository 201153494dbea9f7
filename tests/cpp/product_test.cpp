// The engine's products and affines against their definitions.
#include <cmath>

#include "compile.hpp"
#include "conv_case.hpp"
#include "ops/products.hpp"
#include "ops/sparse_conv/sparse_conv.hpp"
#include "ops/sparse_map/sparse_map.hpp"

namespace vicino::test {
namespace {

using Layout = Tensor::Layout;
using Shape = std::vector<std::int64_t>;

Layout any_layout(Random& random) {
  return random.one_of(
      {Layout::dense, Layout::dense, Layout::columns_first, Layout::offset, Layout::reversed});
}

// `expected(i)` is rounded as the result is.
template <class Expected>
void expect_rounded(Tensor& result, DType dtype, Expected expected) {
  result.fetch();
  Tensor rounded(dtype, {1});
  for (std::int64_t i = 0; i < result.size(); ++i) {
    rounded.set(0, expected(i));
    ASSERT_EQ(result.get(i), rounded.get(0)) << "element " << i;
  }
}

class Linear : public OnDevice {};

TEST_P(Linear, IsExactOnAnyStrides) {
  Random random(kind());
  const auto dtype = static_cast<DType>(kind() % 3);
  const std::int64_t m = std::array{8, 1, 150, 37, 0}[kind() % 5];
  const std::int64_t k = random.one_of({6, 96, 203, 520});
  const std::int64_t n = random.one_of({1, 20, 72});
  Tensor x = random_signs(random, dtype, {m, k}, any_layout(random));
  Tensor weight = random_signs(random, dtype, {n, k}, any_layout(random));
  Tensor bias = random_signs(random, dtype, {n});
  Tensor affine = random_signs(random, DType::float32, {2, 72});
  Tensor residual = random_signs(random, dtype, {m, n}, any_layout(random));
  Tensor out(dtype, {m, n}, any_layout(random));
  ops::LinearArgs<TensorView> args{.x = x.on(device()),
                                   .weight = weight.on(device()),
                                   .activation = Activation::relu,
                                   .out = {out.on(device())}};
  if (kind() % 2 == 0) {
    args.affine = {affine.on(device())};
    args.affine->shape[1] = n;
  } else {
    args.bias = bias.on(device());
  }
  if (kind() % 4 < 2) args.residual = residual.on(device());
  run_plan(prepare(ops::Linear(args)), {{args.out->data}});
  expect_rounded(out, dtype, [&](std::int64_t i) {
    double sum = 0;
    for (std::int64_t c = 0; c < k; ++c) sum += x.get(i / n * k + c) * weight.get(i % n * k + c);
    sum = args.bias ? sum + bias.get(i % n) : sum * affine.get(i % n) + affine.get(72 + i % n);
    return std::max(0.0, sum + (args.residual ? residual.get(i) : 0));
  });
}

INSTANTIATE_TEST_SUITE_P(Cpu, Linear,
                         testing::Combine(testing::Values(Device::cpu()), testing::Range(0, 90)));
VICINO_ON_GPU(Linear, 15);

TEST(LinearPlan, FewRowsTakeOneLaunchOfTheirOwnKernel) {
  for (const int arch : {75, 90}) {
    for (const auto& [k, n] : {std::pair{2048, 1000}, {1152, 48}, {20, 480}}) {
      const ops::Linear call(
          {described({8, k}, DType::float16), described({n, k}, DType::float16)});
      const Prepared plan = call.plan(limits_of(arch));
      ASSERT_EQ(plan.steps.size(), 1U);
      EXPECT_EQ(plan.launches()[0]->kernel.module.program.kernels[0], "vicino_few_pixels_conv");
    }
  }
}

TEST(LinearPlan, BadArgumentsAreNamed) {
  const auto refuses = [](const std::string& text, const ops::LinearArgs<TensorView>& args) {
    return fails_with(Error::Kind::value, text, [&] { (void)ops::Linear(args); });
  };
  const TensorView x = described({8, 16});
  const TensorView weight = described({6, 16});
  EXPECT_TRUE(refuses("x has shape", {described({2, 8, 16}), weight}));
  EXPECT_TRUE(refuses("weight has shape", {x, described({6, 15})}));
  EXPECT_TRUE(refuses("affine has shape", {x, weight, {}, {described({2, 8})}}));
  EXPECT_TRUE(refuses("aligned to 16 bytes", {x, weight, {}, {described({2, 6})}}));
  EXPECT_TRUE(refuses("both", {x, weight, described({6}), {described({2, 6})}}));
}

TEST(Affine, SharesTheTuningRecordOfABias) {
  const auto key = [](bool bias, bool affine) {
    return conv::record_key(ConvCase({.bias = bias, .affine = affine}).problem_on(Device::cpu()));
  };
  EXPECT_EQ(key(true, true), key(true, false));
  EXPECT_NE(key(true, true), key(false, false));
}

TEST(ShortGelu, IsWithinATenthOfFloat16sSpacing) {
  for (int bits = 0; bits < 1 << 16; ++bits) {
    const auto half = static_cast<kernels::u16>(bits);
    for (const float x : {widen(kernels::Float16{half}), widen(kernels::BFloat16{half})}) {
      const double exact = x * std::erfc(-x / std::sqrt(2)) / 2;
      const float result = kernels::short_gelu(x);
      if (std::isfinite(exact)) {
        ASSERT_NEAR(result, exact, std::max(5.1e-5 * std::abs(exact), 3.1e-8)) << x;
      } else {
        ASSERT_TRUE(std::isnan(exact) ? std::isnan(result) : result == exact) << x;
      }
    }
  }
}

class SparseAffine : public OnDevice {};

// Sites in a line, and a filter of three taps along it.
TEST_P(SparseAffine, IsExactOnEveryTile) {
  Random random(kind());
  constexpr std::int64_t rows = 150;
  const auto dtype = static_cast<DType>(kind() % 3);
  const std::int64_t channels = kind() == 0 ? 16 : 64;
  const std::int64_t filters = kind() == 2 ? 21 : 32;
  Tensor sites(DType::int32, {rows, 4});
  for (std::int64_t i = 0; i < sites.size(); ++i) sites.set(i, i % 4 == 3 ? i / 4 : 0);
  const SparseMapOptions window{.kernel = {1, 1, 3}, .submanifold = true};
  const TensorView line = sites.on(device());
  const Workspace storage(device(), SparseMap::storage_size(line, window));
  const SparseMap map(line, window, storage.execution);
  Tensor features = random_signs(random, dtype, {rows, channels});
  Tensor weight = random_signs(random, dtype, {filters, 3, channels});
  Tensor affine = random_signs(random, DType::float32, {2, 32});
  Tensor residual = random_signs(random, dtype, {rows, filters});
  ops::SparseConvArgs<TensorView> args{.features = features.on(device()),
                                       .weight = weight.on(device()),
                                       .map = {map.data().of_outputs, map.data().of_inputs, true},
                                       .affine = {affine.on(device())}};
  args.affine->shape[1] = filters;
  if (kind() != 1) args.residual = residual.on(device());
  const ops::SparseConv call(args);
  std::vector<double> expected(rows * filters);
  for (std::int64_t i = 0; i < std::ssize(expected); ++i) {
    for (std::int64_t w = 0; w < 3 * channels; ++w) {
      const std::int64_t input = (i / filters - 1) * channels + w;
      if (input >= 0 && input < features.size())
        expected[i] += features.get(input) * weight.get(i % filters * 3 * channels + w);
    }
    expected[i] = expected[i] * affine.get(i % filters) + affine.get(32 + i % filters) +
                  (args.residual ? residual.get(i) : 0);
  }
  std::vector plans{prepare(call)};
  if (device().is_cuda()) {
    const Limits limits = limits_of(gpu_as(0));
    for (const kernels::Tile& tile : ops::sparse_tiles(call.layer, limits, true))
      plans.push_back(call.plan_as(tile, limits));
  }
  for (const Prepared& plan : plans) {
    Tensor out(dtype, {rows, filters});
    run_plan(plan, {{out.on(device()).data}});
    expect_rounded(out, dtype, [&](std::int64_t i) { return expected[i]; });
  }
}

VICINO_ON_EACH_DEVICE(SparseAffine, 3);

class ChannelMaps : public OnDevice {};

// More entries than one launch takes.
TEST_P(ChannelMaps, MatchTheirFormula) {
  Random random(kind());
  ops::ChannelMapsArgs<TensorView> args;
  const std::array lists{&args.bias,   &args.mean,  &args.variance,
                         &args.weight, &args.shift, &args.gain};
  std::vector<Tensor> vectors;
  std::vector<double> expected;
  for (int entry = 0; entry < 150; ++entry) {
    const int channels = random.one_of({1, 7, 64, 301});
    args.channels.push_back(channels);
    args.epsilon.push_back(0.25);
    std::vector terms(channels, std::array{0.0, 0.0, 0.75, 1.0, 0.0, 1.0});
    for (int term = 0; term < 6; ++term) {
      lists.at(term)->emplace_back();
      if (random.below(4) == 0) continue;
      const int stride = random.below(3);
      Tensor& values =
          vectors.emplace_back(static_cast<DType>(random.below(3)), Shape{2 * channels});
      for (int i = 0; i < values.size(); ++i) values.set(i, random.uniform() + (term == 2 ? 1 : 0));
      for (int c = 0; c < channels; ++c) terms[c].at(term) = values.get(c * stride);
      TensorView& view = lists.at(term)->back().emplace(values.on(device()));
      view.shape[0] = channels;
      view.strides[0] = stride;
    }
    for (const bool of_scales : {true, false}) {
      for (const auto& [bias, mean, variance, weight, shift, gain] : terms) {
        const double scale = weight / std::sqrt(variance + 0.25);
        expected.push_back((of_scales ? scale : (bias - mean) * scale + shift) * gain);
      }
      expected.resize((expected.size() + 3) / 4 * 4);
    }
  }
  const Results results{ops::ChannelMaps(args)};
  ASSERT_EQ(results.tensors[0].size(), std::ssize(expected));
  for (int i = 0; i < std::ssize(expected); ++i)
    ASSERT_NEAR(results.tensors[0].get(i), expected[i], 1e-6) << i;
}

VICINO_ON_EACH_DEVICE(ChannelMaps, 1);

class BatchedProduct : public OnDevice {};

TEST_P(BatchedProduct, IsExactOnAnyStrides) {
  Random random(kind());
  const auto dtype = static_cast<DType>(kind() % 3);
  const auto [m, k, n] = std::array<std::array<std::int64_t, 3>, 5>{
      {{49, 32, 49}, {49, 49, 32}, {72, 104, 136}, {250, 3, 270}, {1, 0, 5}}}[kind() % 5];
  Shape batches(kind() % 4, 2);
  const auto of = [&](std::int64_t rows, std::int64_t columns) {
    Shape shape = batches;
    shape.insert(shape.end(), {rows, columns});
    return shape;
  };
  const auto layout = [&] {
    return kind() % 5 == 2 ? random.one_of({Layout::dense, Layout::columns_first})
                           : any_layout(random);
  };
  Tensor a = random_signs(random, dtype, of(m, k), layout());
  Tensor b = random_signs(random, dtype, of(k, n), layout());
  Tensor out(dtype, of(m, n), layout());
  ops::BatchedProductArgs<TensorView> args{
      a.on(device()), b.on(device()), kind() % 2 == 0, {out.on(device())}};
  const bool broadcasts = kind() % 4 == 2;
  if (broadcasts) args.b.strides[0] = 0;
  run_plan(prepare(ops::BatchedProduct(args)), {{args.out->data}});
  expect_rounded(out, dtype, [&, m = m, k = k, n = n](std::int64_t i) {
    const std::int64_t first = (broadcasts ? i / n / m % 2 : i / n / m) * k * n + i % n;
    double sum = 0;
    for (std::int64_t c = 0; c < k; ++c) sum += a.get(i / n * k + c) * b.get(first + c * n);
    return sum;
  });
}

VICINO_ON_EACH_DEVICE(BatchedProduct, 20);

TEST_P(Compile, Products) {
  const auto [arch, dtype] = GetParam();
  if (dtype == DType::float64) return;
  const Limits limits = limits_of(arch);
  expect_compiles(ops::Linear({.x = described({8, 96}, dtype),
                               .weight = described({24, 96}, dtype),
                               .affine = {described({2, 24})},
                               .activation = Activation::gelu})
                      .plan(limits));
  expect_compiles(
      ops::BatchedProduct({described({3, 49, 49}, dtype), described({3, 49, 64}, dtype)})
          .plan(limits));
  const std::vector<ops::Maybe<TensorView>> one{described({8}, dtype)};
  expect_compiles(ops::ChannelMaps({one, one, one, one, one, one, {1e-5}, {8}}).plan(limits));
  if (!limits.has_mma(kernel_type(dtype))) return;
  const ConvProblem heads = ConvCase({.dtype = dtype, .filters = 3}).problem_on(Device::cpu());
  expect_compiles(conv::plan_conv(heads, {128, 8, 16, 1, 128, ConvLoop::few_filters}, limits)
                      .launches(heads, limits, {}));
}

}  // namespace
}  // namespace vicino::test
