#include <algorithm>
#include <bit>

#include "ops/conv2d/plan.hpp"

namespace vicino::ops {
namespace {

using kernels::Axis;
using kernels::Image;
using kernels::Strides;
using Sizes = std::array<std::int64_t, 4>;

// Pixels are numbered in 32 bits, padding included. Elements are numbered in 64.
constexpr std::int64_t max_pixels = 2'000'000'000;
constexpr std::int64_t max_size = 1 << 24;  // of any one axis or option, and of a filter
constexpr double max_elements = 1e11;

// (N,C,H,W), for a tensor that may lack N.
Sizes sizes_of(const TensorView& tensor) {
  Sizes sizes{1, 1, 1, 1};
  std::copy_n(tensor.shape.begin(), tensor.rank, sizes.end() - tensor.rank);
  return sizes;
}

// An axis of one element may have any stride. It gets the one that it would have channels-last.
Image image_of(const TensorView& tensor) {
  const Sizes sizes = sizes_of(tensor);
  const auto stride = [&](int axis, std::int64_t otherwise) {
    return sizes[axis] > 1 ? tensor.strides[axis - (4 - tensor.rank)] : otherwise;
  };
  Strides strides{};
  strides.channel = stride(1, 1);
  strides.x = stride(3, stride(2, stride(0, sizes[1])));
  strides.y = stride(2, sizes[3] * strides.x);
  strides.image = stride(0, sizes[2] * strides.y);
  return {tensor.data, strides};
}

bool is_aligned(const void* data) { return std::bit_cast<std::uintptr_t>(data) % 16 == 0; }

// Channels-last and aligned, with `pixel_stride` elements from each pixel to the next.
bool has_pixels_every(const Image& image, const Sizes& sizes, std::int64_t pixel_stride) {
  return is_aligned(image.data) &&
         image.strides == Strides::channels_last(pixel_stride, sizes[2], sizes[3]);
}

void check_option(const char* name, std::int64_t value, std::int64_t least) {
  if (value < least || value > max_size) {
    fail_value(name, " is ", value, "; it must be from ", least, " to ", max_size);
  }
}

void check_operands(const TensorView& x, const TensorView& weight, std::int64_t groups) {
  check_tensor(x, "x", x.device, "x");
  check_tensor(weight, "weight", x.device, "x");
  if (x.dtype == DType::float64 || (!is_floating(x.dtype) && x.dtype != DType::int8)) {
    fail_type("x is ", x.dtype, "; it must be float16, bfloat16, float32 or int8");
  }
  if (weight.dtype != x.dtype) {
    fail_type("weight is ", weight.dtype, ", but x is ", x.dtype, "; they must be of one type");
  }
  const auto in_range = [](std::int64_t size) { return size >= 1 && size <= max_size; };
  if (x.rank < 3 || !std::all_of(&x.shape[x.rank - 3], x.shape.data() + x.rank, in_range)) {
    fail_value("x has shape ", shape_of(x),
               "; it must be (N, C, H, W) or (C, H, W), with C, H and ", "W from 1 to ", max_size);
  }
  if (weight.rank != 4 || !std::ranges::all_of(weight.shape, in_range) ||
      1.0 * weight.shape[1] * weight.shape[2] * weight.shape[3] > max_size) {
    fail_value("weight has shape ", shape_of(weight), "; it must be (F, C / groups, KH, KW), with ",
               "F and the size of a filter from 1 to ", max_size);
  }
  check_option("groups", groups, 1);
  if (weight.shape[1] * groups != x.shape[x.rank - 3] || weight.shape[0] % groups != 0) {
    fail_value("weight has shape ", shape_of(weight), ", but x has ", x.shape[x.rank - 3],
               " channels and groups is ", groups,
               "; it must be (F, C / groups, KH, KW), with F a multiple of groups");
  }
}

struct CheckedAxis {
  Axis axis;
  int pad;
  std::int64_t padded;
};

CheckedAxis check_axis(int which, std::int64_t size, std::int64_t taps,
                       const ConvOptions& options) {
  const std::int64_t stride = options.stride[which];
  const std::int64_t dilation = options.dilation[which];
  check_option("stride", stride, 1);
  check_option("dilation", dilation, 1);
  check_option("padding", options.padding[which], 0);
  const std::int64_t window = (taps - 1) * dilation + 1;
  check_option("the dilated filter's size", window, 1);
  if (options.same_padding && (stride != 1 || options.padding[which] != 0)) {
    fail_value("padding 'same' needs stride 1, and no other padding; stride is ", stride);
  }
  const std::int64_t padding = options.same_padding ? window - 1 : 2 * options.padding[which];
  if (size + padding < window) {
    fail_value("x is ", size + padding, which == 0 ? " high" : " wide",
               " with its padding, but weight covers ", window, "; x must be at least as large");
  }
  return {{static_cast<int>(taps), static_cast<int>(stride), static_cast<int>(dilation)},
          static_cast<int>(padding / 2),
          size + padding};
}

void add_epilogue(ConvProblem& problem, const ConvInputs& inputs, const TensorView& output,
                  Activation activation) {
  kernels::Layer& layer = problem.layer;
  layer.activation = check_activation(activation);
  if (output.dtype == DType::int32 && (inputs.residual || activation > Activation::relu)) {
    fail_value(inputs.residual ? "residual" : "this activation",
               " cannot be used with int8, which takes only an int32 bias and ReLU");
  }
  layer.bias = inputs.bias.has_value();
  layer.residual = inputs.residual.has_value();
  const Sizes sizes = sizes_of(output);
  layer.dense_output = has_pixels_every(problem.params.out, sizes, sizes[1]);
  if (inputs.bias) {
    check_like(*inputs.bias, "bias", TensorView(nullptr, output.dtype, {sizes[1]}, output.device),
               "x");
    problem.params.bias = {inputs.bias->data, {0, inputs.bias->strides[0], 0, 0}};
  }
  if (inputs.residual) {
    check_like(*inputs.residual, "residual", output, "x");
    problem.params.residual = image_of(*inputs.residual);
    layer.dense_output &= has_pixels_every(problem.params.residual, sizes, sizes[1]);
  }
}

kernels::Packing packing_for(const ConvProblem& problem, const ConvInputs& inputs) {
  const kernels::Layer& layer = problem.layer;
  const kernels::ConvParams& params = problem.params;
  const std::int64_t stride = params.x.strides.x;
  const bool whole_chunks = layer.channels % layer.chunk_channels() == 0;
  const bool x_fits = stride >= layer.groups * layer.channels && stride <= max_size &&
                      stride % layer.chunk_channels() == 0 &&
                      has_pixels_every(params.x, sizes_of(inputs.x), stride);
  const bool weight_fits = has_pixels_every(params.weight, inputs.weight.shape, layer.channels);
  return {!whole_chunks || !x_fits, !whole_chunks || !weight_fits};
}

}  // namespace

Conv2d::Conv2d(const ConvInputs& inputs, const ConvOptions& options,
               const std::optional<ConvConfig>& config)
    : config(config) {
  const TensorView& weight = inputs.weight;
  check_operands(inputs.x, weight, options.groups);
  const auto [images, channels, height, width] = sizes_of(inputs.x);
  const std::int64_t filters = weight.shape[0];
  const CheckedAxis y = check_axis(0, height, weight.shape[2], options);
  const CheckedAxis x = check_axis(1, width, weight.shape[3], options);
  const double pixels = 1.0 * std::max<std::int64_t>(images, 1) * y.padded * x.padded;
  if (pixels > max_pixels || pixels * std::max(channels, filters) > max_elements ||
      filters * weight.shape[2] * weight.shape[3] > max_pixels) {
    fail_value("x has shape ", shape_of(inputs.x), " and weight ", shape_of(weight),
               "; the limits are ", max_pixels, " padded pixels or taps, and ", max_elements,
               " elements");
  }

  device = problem.device = inputs.x.device;
  outputs = layouts(inputs.x, weight, options);
  const Sizes out = sizes_of(outputs[0]);
  problem.layer.type = kernel_type(weight.dtype);
  problem.layer.groups = static_cast<int>(options.groups);
  problem.layer.channels = static_cast<int>(weight.shape[1]);
  problem.layer.filters = static_cast<int>(filters / options.groups);
  problem.layer.y = y.axis;
  problem.layer.x = x.axis;
  problem.params.extent = {static_cast<int>(images),
                           static_cast<int>(height),
                           static_cast<int>(width),
                           static_cast<int>(out[2]),
                           static_cast<int>(out[3]),
                           y.pad,
                           x.pad};
  problem.params.x = image_of(inputs.x);
  problem.params.weight = image_of(weight);
  problem.params.out = image_of(outputs[0]);
  add_epilogue(problem, inputs, outputs[0], options.activation);
  problem.packing = packing_for(problem, inputs);
  // The CPU needs no plan, but refuses a configuration that a card would.
  if (config && !device.is_cuda() && !is_idle())
    conv::plan_conv(problem, *config, limits_without_card(90));
}

void Conv2d::bind_output(const TensorView& out) {
  check_like(out, "out", outputs[0], "x");
  if (is_idle()) return;
  if (image_of(out).strides != problem.params.out.strides ||
      (out.device.is_cuda() && !is_aligned(out.data))) {
    fail_value("out must have the strides that conv2d_output gives, and be aligned to 16 bytes");
  }
  outputs[0].data = out.data;
}

}  // namespace vicino::ops
