// A GPU's eager transformer block against the CPU's, which test_point_transformer.py checks.
#include "ops/transformer_block/transformer_block.hpp"

#include <cmath>
#include <deque>

#include "compile.hpp"
#include "ops/transformer_block/steps.hpp"
#include "strided_array.hpp"

namespace vicino::test {
namespace {

using enum DType;

struct Case {
  int rows, channels, hidden, heads;
  DType products, wide, attention;
  double tolerance;  // of a whole tensor's norm
};

// Kinds 0 and 3 have autocast's types, and drop path. Kind 1 has no biases, and ragged tiles.
constexpr std::array cases{Case{300, 32, 72, 2, float16, float32, float16, 4e-3},
                           Case{70, 72, 40, 4, float32, float32, float32, 2e-5},
                           Case{40, 16, 64, 1, bfloat16, bfloat16, float32, 4e-2},
                           Case{1100, 256, 1024, 16, float16, float32, float16, 4e-3},
                           Case{2500, 136, 264, 4, float32, float32, float32, 2e-5},
                           Case{0, 16, 16, 1, float16, float16, float16, 0}};

// The values, and then all the gradients.
std::vector<std::vector<double>> results_on(Device device, int kind) {
  const auto [rows, channels, hidden, heads, products, wide, attention, tolerance] = cases.at(kind);
  Random random(kind);
  std::deque<Tensor> tensors;
  const auto filled = [&](DType dtype, const Shape& shape, auto value_at) {
    Tensor& tensor = tensors.emplace_back(dtype, shape);
    for (int i = 0; i < tensor.size(); ++i) tensor.set(i, value_at(i));
    return tensor.on(device);
  };
  const auto noise = [&](DType dtype, const Shape& shape, double size = 1, double centre = 0) {
    return filled(dtype, shape, [&](int) { return centre + size * (2 * random.uniform() - 1); });
  };
  const int count = rows;
  ops::TransformerBlockArgs<TensorView> args{
      .x = noise(wide, {rows, channels}),
      .convolved = noise(products, {rows, channels}),
      .parameters = std::vector<ops::Maybe<TensorView>>(16),
      .heads = heads,
      .attention_type = attention,
      .offsets = filled(int32, {3}, [&](int i) { return i * i * count / 4; }),
      .order = filled(int32, {rows}, [](int i) { return i; }),
      .patch = 48};
  const std::array filters{channels, 3 * channels, channels, hidden, channels};
  for (int layer = 0; layer < 5; ++layer) {
    const int inputs = layer == 4 ? hidden : channels;
    args.parameters[layer] = noise(wide, {filters[layer], inputs}, 1 / std::sqrt(inputs));
    if (kind != 1) args.parameters[5 + layer] = noise(wide, {filters[layer]}, 0.3);
  }
  for (int i = 0; i < (kind == 1 ? 3 : 6); ++i)
    args.parameters[10 + i] = noise(wide, {channels}, 0.3, i < 3 ? 1 : 0);
  if (kind % 3 == 0)
    args.scales = filled(float32, {2, rows, 1}, [](int i) { return i % 7 * 0.25; });

  const Results forward{ops::TransformerBlock(args)};
  const Results backward{
      ops::TransformerBlockGradient({noise(wide, {rows, channels}), forward.views[1], args})};
  std::vector<std::vector<double>> all;
  const auto add = [&](const Tensor& tensor) {
    std::vector<double>& values = all.emplace_back(tensor.size());
    for (int i = 0; i < tensor.size(); ++i) values[i] = tensor.get(i);
  };
  add(forward.tensors[0]);
  std::ranges::for_each(backward.tensors, add);
  return all;
}

class TransformerBlock : public OnDevice {};

TEST_P(TransformerBlock, GivesTheCpusResults) {
  const auto expected = results_on(Device::cpu(), kind()), found = results_on(device(), kind());
  ASSERT_EQ(found.size(), 9);
  for (std::size_t number = 0; number < found.size(); ++number) {
    double errors = 0, squares = 0;
    for (std::size_t i = 0; i < found[number].size(); ++i) {
      errors += std::pow(found[number][i] - expected[number][i], 2);
      squares += std::pow(expected[number][i], 2);
    }
    EXPECT_LE(std::sqrt(errors), cases.at(kind()).tolerance * std::sqrt(squares)) << number;
    EXPECT_EQ(squares > 0, cases.at(kind()).rows > 0) << number;
  }
}

VICINO_ON_GPU(TransformerBlock, 6);

TEST_P(Compile, TransformerBlock) {
  const auto [arch, dtype] = GetParam();
  if (dtype == float64) return;
  const Limits limits = limits_of(arch);
  const TensorView x = described({256, 256}, dtype);
  expect_compiles(ops::ConvertArrays(x.device, float32, dtype).add(x.data, x).plan(limits));
  expect_compiles(ops::BlockProduct(x, x, &x, x, {kernels::AfterProduct::activated}).plan(limits));
  expect_compiles(ops::BlockProduct(x, x, nullptr, x, {}).plan(limits));
  kernels::LinearGradients gradients{.layers = {}, .rows = 256};
  std::ranges::fill(gradients.layers, kernels::LinearGradient{x.data, x.data, 64, 64, {}, {}});
  expect_compiles(ops::BlockWeightGradients(x.device, dtype, gradients).plan(limits));
}

}  // namespace
}  // namespace vicino::test
