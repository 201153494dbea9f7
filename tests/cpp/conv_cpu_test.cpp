// The CPU's convolution loops, for every instruction set, against the reference.
#include <cmath>
#include <map>

#include "conv_case.hpp"

namespace vicino::test {
namespace {

testing::AssertionResult is_right_at_every_level(ConvCase& call) {
  for (const cpu::VectorLoops* loops : cpu::supported_loops()) {
    const ConvProblem problem = call.problem_on(Device::cpu());
    cpu::conv2d(problem.layer, problem.params, *loops);
    if (auto result = call.output_is_right(); !result) return result << " on " << loops->name;
  }
  return testing::AssertionSuccess();
}

class CpuConv : public testing::TestWithParam<int> {};

TEST_P(CpuConv, EveryVectorLevelMatchesTheReference) {
  ConvCase call(random_spec(GetParam()));
  EXPECT_TRUE(is_right_at_every_level(call));
}

TEST_P(CpuConv, TransposedIsExact) {
  ConvCase call(random_transposed_spec(GetParam()));
  run(call.transposed_on(Device::cpu()), {});
  EXPECT_TRUE(call.output_is_right());
}

INSTANTIATE_TEST_SUITE_P(Seeds, CpuConv, testing::Range(0, 120));

// The last panel may have any number of filters, and a narrow one takes several channels at once.
TEST(CpuConvPanels, OfEveryWidthAreExact) {
  for (int filters = 1; filters <= 49; ++filters) {
    for (const int channels : {3, 6, 12}) {
      const auto layout = filters % 3 == 0 ? Tensor::Layout::dense : Tensor::Layout::channels_last;
      ConvCase call(
          {.dtype = DType::float32,
           .images = 1,
           .channels = channels,
           .height = 4,
           .width = 38,
           .filters = filters,
           .bias = true,
           .residual = channels != 6,
           .options = {.activation = filters % 2 == 0 ? Activation::relu : Activation::relu6},
           .weight_layout = layout});
      ASSERT_TRUE(is_right_at_every_level(call)) << channels << " to " << filters;
    }
  }
}

// The usual kernels and strides share their inputs between the pixels of a row.
TEST(CpuConvPanels, OfDepthwiseLayersAreExact) {
  for (const int side : {3, 4, 5, 7}) {
    for (const int stride : {1, 2, 3}) {
      for (const int channels : {5, 16, 52}) {
        ConvCase call(
            {.dtype = DType::float32,
             .channels = channels,
             .height = 3,
             .width = 31 * stride,
             .filters = channels,
             .taps = {2, side},
             .bias = true,
             .residual = side != 5,
             .options = {.stride = {1, stride}, .padding = {1, side / 2}, .groups = channels},
             .affine = channels == 52});
        ASSERT_TRUE(is_right_at_every_level(call)) << side << " taps, stride " << stride;
      }
    }
  }
}

// Lines are long enough for tiles that meet no padding, and for pixels of few channels to share
// their vectors. The padding may be wider than the kernel.
TEST_P(CpuConv, LongDepthwiseLinesMatchTheReference) {
  Random random(GetParam());
  ConvSpec spec =
      GetParam() % 5 == 0 ? random_transposed_spec(GetParam()) : random_spec(GetParam());
  spec.channels = spec.filters = spec.options.groups = random.one_of({1, 1, 2, 3, 4, 8, 9, 19});
  spec.images = 1;
  spec.width += random.one_of({40, 100, 300});
  if (spec.transposed) {
    ConvCase call(spec);
    run(call.transposed_on(Device::cpu()), {});
    EXPECT_TRUE(call.output_is_right());
    return;
  }
  spec.taps[1] = random.one_of({1, 3, 5, 6, 9, 14, 15});
  if (!spec.options.same_padding) spec.options.padding[1] = random.one_of({0, 1, 2, 40});
  ConvCase call(spec);
  EXPECT_TRUE(is_right_at_every_level(call));
}

// A 1x1 filter of one passes on every magnitude of float, and what is not finite.
TEST(CpuActivations, AreRightOverTheWholeRange) {
  std::vector<float> values{0, INFINITY, NAN};
  for (int step = -140 * 16; step < 128 * 16; ++step) values.push_back(std::exp2(step / 16.0));
  for (int step = 1; step < 100 * 64; ++step) values.push_back(step / 64.0);
  for (const float value : std::vector(values)) values.push_back(-value);
  std::vector<float> results(values.size());
  const float one = 1;
  const auto view = [](const float* data, std::int64_t size) {
    return TensorView(data, DType::float32, {1, 1, 1, size});
  };
  const std::map<Activation, double (*)(double)> definitions{
      {Activation::relu, [](double x) { return x < 0 ? 0 : x; }},
      {Activation::relu6, [](double x) { return std::clamp(x, 0.0, 6.0); }},
      {Activation::leaky_relu, [](double x) { return x < 0 ? 0.01 * x : x; }},
      {Activation::hardswish, [](double x) { return x * std::clamp(x + 3, 0.0, 6.0) / 6; }},
      {Activation::silu, [](double x) { return x / (1 + std::exp(-x)); }},
      {Activation::gelu, [](double x) { return x * std::erfc(-x / std::sqrt(2)) / 2; }}};
  for (const auto& [activation, exact] : definitions) {
    const ops::Conv2d call(ops::conv_of({view(values.data(), std::ssize(values)), view(&one, 1)},
                                        {.activation = activation}));
    for (const cpu::VectorLoops* loops : cpu::supported_loops()) {
      cpu::conv2d(call.problem.layer, call.problem.writing_to({{results.data()}}), *loops);
      for (std::size_t i = 0; i < values.size(); ++i) {
        const double expected = exact(values[i]);
        // In its tail, GELU is as good as float32's 1 + erf.
        const double size =
            activation == Activation::gelu ? std::min(std::abs(values[i]), 1.0F) : 0;
        const double bound = 4e-7 * std::max(std::abs(expected), size) + 1e-35;
        ASSERT_TRUE(std::isfinite(expected) ? std::abs(results[i] - expected) <= bound
                    : std::isnan(expected)  ? std::isnan(results[i])
                                            : results[i] == expected)
            << results[i] << " for " << expected << " at " << values[i] << " on " << loops->name;
      }
    }
  }
}

}  // namespace
}  // namespace vicino::test
