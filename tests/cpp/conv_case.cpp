#include "conv_case.hpp"

#include <cmath>

namespace vicino::test {

using Layout = Tensor::Layout;

ConvSpec random_spec(int seed) {
  Random random(seed);
  const auto any_layout = [&] {
    return random.one_of({Layout::channels_last, Layout::channels_last, Layout::channels_last,
                          Layout::some_channels, Layout::dense, Layout::reversed});
  };
  ConvSpec spec;
  spec.dtype = std::array{DType::float16, DType::bfloat16, DType::float32, DType::int8}[seed % 4];
  ConvOptions& options = spec.options;
  switch (seed / 4 % 5) {
    case 0:  // a stem
      spec.channels = random.one_of({1, 3, 3, 4, 8});
      spec.filters = random.one_of({5, 32, 72});
      break;
    case 1:  // depthwise
      spec.channels = options.groups = random.one_of({7, 16, 40});
      spec.filters = spec.channels * random.one_of({1, 1, 2});
      break;
    case 2:
      options.groups = random.one_of({2, 3});
      spec.channels = options.groups * random.one_of({3, 16, 20});
      spec.filters = options.groups * random.one_of({5, 8, 40});
      break;
    default:
      spec.channels = random.one_of({16, 33, 64, 80, 136});
      spec.filters = random.one_of({1, 24, 64, 67, 136});
  }
  for (int axis = 0; axis < 2; ++axis) {
    spec.taps[axis] = random.one_of({1, 2, 3, 3, 7});
    options.stride[axis] = random.one_of({1, 1, 2, 2, 3});
    options.dilation[axis] = random.one_of({1, 1, 2});
    options.padding[axis] = random.one_of({0, 1, 3});
    (axis == 0 ? spec.height : spec.width) =
        (spec.taps[axis] - 1) * options.dilation[axis] + 1 + random.below(24);
  }
  if (seed % 7 == 0)
    options = {.dilation = options.dilation, .groups = options.groups, .same_padding = true};
  spec.images = 1 + random.below(3);
  spec.bias = random.below(2) == 0;
  spec.residual = spec.dtype != DType::int8 && random.below(2) == 0;
  options.activation = static_cast<Activation>(random.below(spec.dtype == DType::int8 ? 2 : 4));
  spec.x_layout = any_layout();
  spec.weight_layout = any_layout();
  spec.residual_layout = any_layout();
  spec.integers = false;
  return spec;
}

ConvCase::ConvCase(const ConvSpec& spec)
    : spec_(spec),
      x_(spec.dtype, {spec.images, spec.channels, spec.height, spec.width}, spec.x_layout),
      weight_(spec.dtype,
              {spec.filters, spec.channels / spec.options.groups, spec.taps[0], spec.taps[1]},
              spec.weight_layout) {
  const TensorView out = conv2d_output(inputs_on(Device::cpu()), spec.options);
  if (spec.bias) bias_.emplace(out.dtype, std::vector{out.shape[1]});
  if (spec.residual) {
    residual_.emplace(out.dtype, std::vector(out.shape.begin(), out.shape.end()),
                      spec.residual_layout);
  }

  Random random(1);
  const auto fill = [&](Tensor& tensor, double scale) {
    for (std::int64_t i = 0; i < tensor.size(); ++i) {
      double value = random.uniform() * scale;
      if (spec.dtype == DType::int8) value = random.below(256) - 128;
      tensor.set(i, spec.integers ? random.below(3) - 1 : value);
    }
  };
  fill(x_, 1);
  fill(weight_, 3 / std::sqrt(1.0 * weight_.size() / spec.filters));  // so that sums are about 1
  if (bias_) fill(*bias_, 1);
  if (residual_) fill(*residual_, 1);
}

ConvInputs ConvCase::inputs_on(Device device) {
  ConvInputs inputs{x_.on(device), weight_.on(device)};
  if (bias_) inputs.bias = bias_->on(device);
  if (residual_) inputs.residual = residual_->on(device);
  return inputs;
}

ops::Conv2d ConvCase::on(Device device) {
  ops::Conv2d call(inputs_on(device), spec_.options);
  const TensorView out = call.outputs[0];
  output_.emplace(out.dtype, std::vector(out.shape.begin(), out.shape.end()),
                  is_contiguous(out) ? Layout::dense : Layout::channels_last);
  call.bind_output(output_->on(device));
  return call;
}

ConvProblem ConvCase::problem_on(Device device) {
  const ops::Conv2d call = on(device);
  return call.writing_to({{call.outputs[0].data}});
}

testing::AssertionResult ConvCase::output_is_right() {
  output_->fetch();
  const Tensor result = std::move(*output_);
  if (expected_.empty()) {
    reference::conv2d(problem_on(Device::cpu()));
    for (std::int64_t i = 0; i < result.size(); ++i) expected_.push_back(output_->get(i));
  }
  const bool exact = spec_.integers || spec_.dtype == DType::int8;
  const double spacing =
      exact ? 0 : std::array{0x1p-10, 0x1p-7, 0x1p-23}[static_cast<int>(spec_.dtype)];
  for (std::int64_t i = 0; i < result.size(); ++i) {
    // One step of the stored type, and the rounding of a long sum in float32.
    if (std::abs(result.get(i) - expected_[i]) <=
        spacing * std::abs(expected_[i]) + (exact ? 0 : 4e-5))
      continue;
    return testing::AssertionFailure() << result.get(i) << " for " << expected_[i] << " at " << i;
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult ConvCase::is_right_with(const conv::ConvPlan& plan,
                                                 const cuda::Card& card) {
  const ConvProblem problem = problem_on(Device::cuda());
  run_plan(plan.launches(problem, limits_of(card), {problem.device}), {{problem.params.out.data}},
           &card);
  return output_is_right() << " with " << plan.config << " on sm_" << card.code_path;
}

}  // namespace vicino::test
