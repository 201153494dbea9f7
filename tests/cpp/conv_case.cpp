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
  options.activation = static_cast<Activation>(random.below(spec.dtype == DType::int8 ? 2 : 7));
  options.negative_slope = 0.25;
  spec.x_layout = any_layout();
  spec.weight_layout = any_layout();
  spec.residual_layout = any_layout();
  spec.integers = false;
  spec.affine = spec.dtype != DType::int8 && seed % 3 != 2;
  return spec;
}

ConvSpec random_transposed_spec(int seed) {
  Random random(seed);
  ConvSpec spec = random_spec(seed);
  ConvOptions& options = spec.options;
  spec.transposed = spec.integers = true;
  options.same_padding = false;
  options.tf32 = seed % 8 == 2;
  options.activation = spec.dtype == DType::int8 ? Activation::none : Activation::relu;
  if (seed % 40 >= 20 && options.groups > 1)
    spec.filters = spec.channels = 8 * options.groups * 4, options.groups *= 4;
  spec.height = 1 + random.below(9);
  spec.width = 1 + random.below(12);
  for (int axis = 0; axis < 2; ++axis) {
    const int whole = ((axis == 0 ? spec.height : spec.width) - 1) * options.stride[axis] +
                      (spec.taps[axis] - 1) * options.dilation[axis];
    options.padding[axis] = random.below(std::min(whole / 2, 4) + 1);
    options.output_padding[axis] =
        random.below(std::max(options.stride[axis], options.dilation[axis]));
    if (seed % 3 > 0) continue;
    // Windows that tile the output.
    spec.taps[axis] = options.stride[axis];
    options.dilation[axis] = 1;
    options.padding[axis] = options.output_padding[axis] = 0;
  }
  return spec;
}

ConvCase::ConvCase(const ConvSpec& spec)
    : spec_(spec),
      x_(spec.dtype, {spec.images, spec.channels, spec.height, spec.width}, spec.x_layout),
      weight_(spec.dtype,
              {spec.transposed ? spec.channels : spec.filters,
               (spec.transposed ? spec.filters : spec.channels) / spec.options.groups, spec.taps[0],
               spec.taps[1]},
              spec.weight_layout) {
  const TensorView out = (spec.transposed ? conv_transpose2d_output : conv2d_output)(
      inputs_on(Device::cpu()), spec.options);
  if (spec.bias && spec.affine) {
    affine_.emplace(DType::float32, std::vector<std::int64_t>{2, (out.shape[1] + 3) / 4 * 4});
  } else if (spec.bias) {
    bias_.emplace(out.dtype, std::vector{out.shape[1]});
  }
  if (spec.residual) {
    residual_.emplace(out.dtype, std::vector(out.shape.begin(), out.shape.begin() + out.rank),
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
  if (affine_) fill(*affine_, 1);
  if (residual_) fill(*residual_, 1);
}

ConvInputs ConvCase::inputs_on(Device device) {
  ConvInputs inputs{x_.on(device), weight_.on(device)};
  if (bias_) inputs.bias = bias_->on(device);
  if (residual_) inputs.residual = residual_->on(device);
  return inputs;
}

ops::EngineOnly<TensorView> ConvCase::affine_on(Device device) {
  if (!affine_) return {};
  TensorView affine = affine_->on(device);
  affine.shape[1] = spec_.filters;
  return {affine};
}

void ConvCase::bind_poison(Operator& call) {
  const TensorView out = call.outputs[0];
  output_.emplace(out.dtype, std::vector(out.shape.begin(), out.shape.begin() + out.rank),
                  is_contiguous(out) ? Layout::dense : Layout::channels_last);
  ops::bind_image(call, output_->on(call.device));
}

ops::Conv2d ConvCase::on(Device device) {
  auto args = ops::conv_of(inputs_on(device), spec_.options);
  args.layer.affine = affine_on(device);
  ops::Conv2d call(args);
  bind_poison(call);
  return call;
}

ops::ConvTranspose2d ConvCase::transposed_on(Device device) {
  auto args = ops::conv_transpose_of(inputs_on(device), spec_.options);
  args.layer.affine = affine_on(device);
  ops::ConvTranspose2d call(args);
  bind_poison(call);
  return call;
}

ConvProblem ConvCase::problem_on(Device device) {
  ops::Conv2d call = on(device);
  call.problem.params.out.data = call.outputs[0].data;
  return call.problem;
}

// Each input adds its products to the outputs under its window.
std::vector<double> ConvCase::transposed_by_definition(const TensorView& out) const {
  const auto [images, filters, height, width] =
      std::to_array({out.shape[0], out.shape[1], out.shape[2], out.shape[3]});
  const ConvOptions& options = spec_.options;
  const std::int64_t own_filters = filters / options.groups;
  std::vector<double> sums(element_count(out));
  for (std::int64_t i = 0; i < x_.size(); ++i) {
    const std::int64_t plane = i / spec_.width / spec_.height, channel = plane % spec_.channels;
    const std::int64_t first = plane / spec_.channels * filters +
                               channel / (spec_.channels / options.groups) * own_filters;
    const std::int64_t count = weight_.size() / spec_.channels;
    for (std::int64_t w = 0; w < count; ++w) {
      const std::int64_t y = i / spec_.width % spec_.height * options.stride[0] -
                             options.padding[0] +
                             w / spec_.taps[1] % spec_.taps[0] * options.dilation[0];
      const std::int64_t x = i % spec_.width * options.stride[1] - options.padding[1] +
                             w % spec_.taps[1] * options.dilation[1];
      if (y < 0 || y >= height || x < 0 || x >= width) continue;
      sums[((first + w / spec_.taps[1] / spec_.taps[0]) * height + y) * width + x] +=
          x_.get(i) * weight_.get(channel * count + w);
    }
  }
  for (std::int64_t i = 0; i < std::ssize(sums); ++i) {
    const std::int64_t filter = i / width / height % filters;
    if (affine_)
      sums[i] = sums[i] * affine_->get(filter) + affine_->get(affine_->size() / 2 + filter);
    sums[i] += (bias_ ? bias_->get(filter) : 0) + (residual_ ? residual_->get(i) : 0);
    if (options.activation == Activation::relu) sums[i] = std::max(sums[i], 0.0);
  }
  return sums;
}

testing::AssertionResult ConvCase::output_is_right() {
  output_->fetch();
  const Tensor result = std::move(*output_);
  if (expected_.empty() && spec_.transposed) {
    expected_ = transposed_by_definition(transposed_on(Device::cpu()).outputs[0]);
  } else if (expected_.empty()) {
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

testing::AssertionResult ConvCase::is_right_with(const conv::ConvPlan& plan, const cuda::Gpu& gpu) {
  const ConvProblem problem = problem_on(Device::cuda());
  run_plan(plan.launches(problem, limits_of(gpu), {problem.device}), {{problem.params.out.data}},
           &gpu);
  return output_is_right() << " with " << plan.config << " on sm_" << gpu.code_path;
}

}  // namespace vicino::test
