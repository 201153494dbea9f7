// A residual connection between two layer norms, and its backward pass.
#include "ops/residual_norm/residual_norm.hpp"

#include <cmath>
#include <deque>
#include <numeric>

#include "ops/residual_norm/gradient.hpp"
#include "strided_array.hpp"

namespace vicino::test {
namespace {

class ResidualNorm : public OnDevice {};

// Kind 1 has autocast's types. Kind 2 has an odd width, misaligned rows and no biases.
TEST_P(ResidualNorm, IsTwoLayerNormsAroundAnAddition) {
  Random random(kind());
  const int channels = std::array{32, 1000, 37}.at(kind());
  const DType type = kind() == 2 ? DType::float32 : DType::float16;
  const DType wide = kind() == 0 ? type : DType::float32;
  std::deque<Tensor> tensors;
  const auto noise = [&](DType dtype, const std::vector<std::int64_t>& shape) {
    Tensor& tensor = tensors.emplace_back(
        dtype, shape, kind() == 2 ? Tensor::Layout::offset : Tensor::Layout::dense);
    for (int i = 0; i < tensor.size(); ++i) tensor.set(i, 1 + 2 * random.uniform());
    return tensor.on(device());
  };
  ops::ResidualNormArgs<TensorView> args{.x = noise(type, {70, channels}),
                                         .residual = noise(wide, {70, channels}),
                                         .weight = noise(wide, {channels}),
                                         .epsilon = 0.1,
                                         .next_weight = noise(wide, {channels}),
                                         .next_epsilon = 0.5,
                                         .dtype = type};
  if (kind() < 2) {
    args.bias = noise(wide, {channels});
    args.next_bias = noise(wide, {channels});
  }
  const Results fused{ops::ResidualNorm(args)};
  const Results first{ops::LayerNorm({args.x, args.weight, args.bias, 0.1, wide})};
  const Results second{
      ops::LayerNorm({fused.views[0], args.next_weight, args.next_bias, 0.5, type})};
  for (int i = 0; i < tensors[0].size(); ++i) {
    ASSERT_NEAR(fused.tensors[0].get(i), first.tensors[0].get(i) + tensors[1].get(i),
                8 * tolerance_of(wide));
    ASSERT_NEAR(fused.tensors[1].get(i), second.tensors[0].get(i), 8 * tolerance_of(type));
  }
}

using Numbers = std::vector<double>;

// The gradient of a layer norm's input, from its Jacobian. It adds to those of its two vectors.
Numbers through_norm(const Numbers& x, const Numbers& gradient, const Tensor& weight,
                     double epsilon, double* of_weight, double* of_bias) {
  const auto count = static_cast<int>(x.size());
  const double mean = std::accumulate(x.begin(), x.end(), 0.0) / count;
  double variance = epsilon;
  for (const double value : x) variance += (value - mean) * (value - mean) / count;
  Numbers result(count);
  for (int i = 0; i < count; ++i) {
    of_weight[i] += gradient[i] * (x[i] - mean) / std::sqrt(variance);
    of_bias[i] += gradient[i];
    for (int j = 0; j < count; ++j) {
      const double slope = (i == j) - (1 + (x[i] - mean) * (x[j] - mean) / variance) / count;
      result[j] += gradient[i] * weight.get(i) * slope / std::sqrt(variance);
    }
  }
  return result;
}

// Kind 0 has more rows than a small GPU's blocks take at once, and scales in place of a first norm.
TEST_P(ResidualNorm, ItsGradientMatchesTheJacobian) {
  Random random(kind());
  const int rows = std::array{700, 11, 70}.at(kind());
  const int channels = std::array{32, 520, 37}.at(kind());
  const DType type = std::array{DType::float16, DType::bfloat16, DType::float32}.at(kind());
  const DType wide = kind() == 0 ? type : DType::float32;
  const auto noise = [&](DType dtype, const std::vector<std::int64_t>& shape, double centre = 0) {
    Tensor tensor(dtype, shape);
    for (int i = 0; i < tensor.size(); ++i) tensor.set(i, centre + random.uniform());
    return tensor;
  };
  Tensor of_sum = noise(wide, {rows, channels}), of_normed = noise(type, {rows, channels});
  Tensor sum = noise(wide, {rows, channels}, 100), x = noise(type, {rows, channels}, 3);
  Tensor next_weight = noise(wide, {channels}), weight = noise(wide, {channels});
  Tensor scales = noise(DType::float32, {rows, 1});
  ops::ResidualNormGradientArgs<TensorView> args{of_sum.on(device()), of_normed.on(device()),
                                                 sum.on(device()), next_weight.on(device()), 0.5};
  args.epsilon = 0.1;
  if (kind() == 0) args.scales = scales.on(device());
  if (kind() > 0) std::tie(args.x, args.weight) = std::pair(x.on(device()), weight.on(device()));
  const Results found{ops::ResidualNormGradient(args)};

  Numbers totals(kernels::row_sums * channels);
  const auto total = [&](int number) { return &totals[number * channels]; };
  for (int first = 0; first < rows * channels; first += channels) {
    const auto row_of = [&](const Tensor& tensor) {
      Numbers row(channels);
      for (int c = 0; c < channels; ++c) row[c] = tensor.get(first + c);
      return row;
    };
    Numbers row =
        through_norm(row_of(sum), row_of(of_normed), next_weight, 0.5, total(0), total(1));
    for (int c = 0; c < channels; ++c) {
      row[c] += of_sum.get(first + c);
      ASSERT_NEAR(found.tensors[0].get(first + c), row[c], 4 * tolerance_of(wide));
    }
    if (args.x) row = through_norm(row_of(x), row, weight, 0.1, total(2), total(3));
    for (int c = 0; c < channels; ++c) {
      total(4)[c] += row[c] *= args.scales ? scales.get(first / channels) : 1;
      ASSERT_NEAR(found.tensors[1].get(first + c), row[c], 4 * tolerance_of(type));
    }
  }
  for (int i = 0; i < std::ssize(totals); ++i)
    ASSERT_NEAR(found.tensors[2].get(i), totals[i], 1e-6 * rows) << i;
}

VICINO_ON_EACH_DEVICE(ResidualNorm, 3);

}  // namespace
}  // namespace vicino::test
