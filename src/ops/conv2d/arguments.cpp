#include "ops/conv2d/arguments.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ops/conv2d/plan.hpp"

namespace vicino::ops {
namespace {

using namespace kernels;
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

Outputs outputs_of(const Layer& layer, std::span<const TensorView> tensors) {
  const auto is_chunked = [&](const TensorView& tensor) {
    return conv::has_runs_of(image_of(tensor), layer.output_type(), chunk_bytes);
  };
  const auto is_dense = [&](const TensorView& tensor) {
    const Image image = image_of(tensor);
    const i64 pitch = image.strides.x;
    return has_pixels_every(image, sizes_of(tensor), pitch) &&
           (pitch == layer.all_filters() ||
            (pitch > layer.all_filters() && pitch <= max_size && is_chunked(tensor)));
  };
  if (!layer.spreads() && std::ranges::all_of(tensors, is_dense)) return Outputs::dense;
  const bool whole_runs = !layer.spreads() || layer.out_channels() % 8 == 0;
  return whole_runs && std::ranges::all_of(tensors, is_chunked) ? Outputs::chunked
                                                                : Outputs::strided;
}

Packing packing_for(const ConvProblem& problem, const Operands& args) {
  const Layer& layer = problem.layer;
  const ConvParams& params = problem.params;
  const std::int64_t stride = params.x.strides.x;
  const bool whole_chunks = layer.channels % layer.chunk_channels() == 0;
  const bool x_fits = stride >= layer.groups * layer.channels && stride <= max_size &&
                      stride % layer.chunk_channels() == 0 &&
                      has_pixels_every(params.x, sizes_of(args.x), stride);
  const bool weight_fits =
      !layer.transposed && has_pixels_every(params.weight, sizes_of(args.weight), layer.channels);
  return {!whole_chunks || !x_fits, !whole_chunks || !weight_fits};
}

}  // namespace

Finish check_finish(Activation activation, double negative_slope, bool bias, bool residual) {
  Finish finish{
      check_choice<Nonlinearity>(activation, Activation::hardswish, "activation", "Activation"),
      bias, residual};
  if (!(std::abs(negative_slope) < 1e38))
    fail_value("negative_slope is ", negative_slope, "; it must be finite in float32");
  if (activation == Activation::leaky_relu)
    finish.slope = std::bit_cast<u32>(static_cast<float>(negative_slope));
  return finish;
}

void check_affine(const TensorView& affine, std::int64_t filters, Device device, bool bias) {
  if (bias) fail_value("affine and bias are both given; add the bias to the affine's shifts");
  check_like(affine, "affine", TensorView(nullptr, DType::float32, {2, filters}, device), "weight");
  const bool aligned = is_aligned(affine.data) && affine.strides[0] % 4 == 0;
  if ((filters > 1 && affine.strides[1] != 1) || (device.is_cuda() && !aligned))
    fail_value("affine must have contiguous rows, which on a GPU are aligned to 16 bytes");
}

static Operands operands_of(const ConvInputs& inputs, const ConvOptions& options) {
  return {inputs.x,           inputs.weight,          inputs.bias,      inputs.residual,
          options.stride,     options.padding,        options.dilation, options.groups,
          options.activation, options.negative_slope, options.tf32};
}

ConvArgs<TensorView> conv_of(const ConvInputs& inputs, const ConvOptions& options,
                             const std::optional<ConvConfig>& config) {
  if (options.output_padding != Sides{}) fail_value("output_padding is only for conv_transpose2d");
  return {operands_of(inputs, options), options.same_padding, config};
}

ConvTransposeArgs<TensorView> conv_transpose_of(const ConvInputs& inputs,
                                                const ConvOptions& options) {
  if (options.same_padding)
    fail_value("padding is 'same'; conv_transpose2d needs one integer or two");
  return {operands_of(inputs, options), options.output_padding};
}

void check_operands(const Operands& args, bool transposed) {
  const TensorView& x = args.x;
  const TensorView& weight = args.weight;
  const std::int64_t groups = args.groups;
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
  const char* form = transposed ? "(C, F / groups, KH, KW)" : "(F, C / groups, KH, KW)";
  if (weight.rank != 4 || !std::ranges::all_of(sizes_of(weight), in_range) ||
      1.0 * weight.shape[transposed ? 0 : 1] * weight.shape[2] * weight.shape[3] > max_size) {
    fail_value("weight has shape ", shape_of(weight), "; it must be ", form, ", with ",
               "F and the size of a filter from 1 to ", max_size);
  }
  check_option("groups", groups, 1);
  if ((transposed ? weight.shape[0] : weight.shape[1] * groups) != x.shape[x.rank - 3] ||
      weight.shape[0] % groups != 0) {
    fail_value("weight has shape ", shape_of(weight), ", but x has ", x.shape[x.rank - 3],
               " channels and groups is ", groups, "; it must be ", form, ", with ", form[1],
               " a multiple of groups");
  }
  for (int axis = 0; axis < 2; ++axis) {
    check_option("stride", args.stride[axis], 1);
    check_option("dilation", args.dilation[axis], 1);
    check_option("padding", args.padding[axis], 0);
    check_option("the dilated filter's size",
                 (weight.shape[2 + axis] - 1) * args.dilation[axis] + 1, 1);
  }
}

void check_totals(const Operands& args, std::int64_t height, std::int64_t width,
                  std::int64_t filters) {
  const Sizes sizes = sizes_of(args.x);
  const TensorView& weight = args.weight;
  const double pixels = 1.0 * std::max<std::int64_t>(sizes[0], 1) * height * width;
  if (pixels > max_pixels || pixels * std::max(sizes[1], filters) > max_elements ||
      filters > max_size || filters * weight.shape[2] * weight.shape[3] > max_pixels) {
    fail_value("x has shape ", shape_of(args.x), " and weight ", shape_of(weight),
               "; the limits are ", max_pixels, " padded pixels or taps, and ", max_elements,
               " elements");
  }
}

void check_epilogue(const Operands& args, TensorView& output) {
  check_finish(args.activation, args.negative_slope, false, false);
  if (output.dtype == DType::int32 && (args.residual || args.activation > Activation::relu)) {
    fail_value(args.residual ? "residual" : "this activation",
               " cannot be used with int8, which takes only an int32 bias and ReLU");
  }
  if (args.bias) {
    check_like(*args.bias, "bias",
               TensorView(nullptr, output.dtype, {size_from_end(output, 3)}, output.device), "x");
  }
  if (args.affine) {
    if (output.dtype == DType::int32) fail_value("affine cannot be used with int8");
    check_affine(*args.affine, size_from_end(output, 3), output.device, args.bias.has_value());
  }
  if (args.residual) check_like(*args.residual, "residual", output, "x");
  if (!args.out) return;
  check_like(*args.out, "out", output, "x");
  output = *args.out;
}

ConvProblem problem_for(Layer layer, const Operands& args, const TensorView& out,
                        std::array<std::int64_t, 2> before) {
  const auto narrow = [](std::int64_t size) { return static_cast<int>(size); };
  const Sizes in = sizes_of(args.x);
  const Sizes weight = sizes_of(args.weight);
  layer.type = kernel_type(args.x.dtype);
  layer.groups = narrow(args.groups);
  layer.channels = narrow(in[1] / args.groups);
  layer.filters = narrow(layer.transposed ? weight[1] * layer.spread_y * layer.spread_x
                                          : weight[0] / args.groups);
  layer.finish = check_finish(args.activation, args.negative_slope, args.bias.has_value(),
                              args.residual.has_value());
  layer.finish.affine = args.affine.has_value();
  const std::array results{out, args.residual.value_or(out)};
  layer.outputs = outputs_of(layer, results);

  ConvProblem problem{};
  problem.layer = layer;
  problem.device = args.x.device;
  problem.tf32 = args.tf32 && layer.type == Type::float32;
  ConvParams& params = problem.params;
  params.extent = {narrow(in[0]),
                   narrow(in[2]),
                   narrow(in[3]),
                   narrow(size_from_end(out, 2) / layer.spread_y),
                   narrow(size_from_end(out, 1) / layer.spread_x),
                   narrow(before[0]),
                   narrow(before[1])};
  params.x = image_of(args.x);
  params.weight = image_of(args.weight);
  if (layer.transposed) std::swap(params.weight.strides.image, params.weight.strides.channel);
  if (args.bias) params.bias = {args.bias->data, {0, args.bias->strides[0], 0, 0}};
  if (args.affine) params.bias = {args.affine->data, {args.affine->strides[0], 1, 0, 0}};
  if (args.residual) params.residual = image_of(*args.residual);
  params.out = image_of(out);
  problem.packing = packing_for(problem, args);
  return problem;
}

Conv2d::Conv2d(const Args<TensorView>& conv) : config(conv.config), kept(conv.layer.kept) {
  const Operands& args = conv.layer;
  check_operands(args, false);
  Layer layer{};
  std::array<std::int64_t, 2> before{};
  std::array<std::int64_t, 2> padded{};
  for (int axis = 0; axis < 2; ++axis) {
    Axis& along = axis == 0 ? layer.y : layer.x;
    along = {static_cast<int>(args.weight.shape[2 + axis]), static_cast<int>(args.stride[axis]),
             static_cast<int>(args.dilation[axis])};
    if (conv.same_padding && (along.stride != 1 || args.padding[axis] != 0)) {
      fail_value("padding 'same' needs stride 1, and no other padding; stride is ", along.stride);
    }
    const std::int64_t padding = conv.same_padding ? along.span(1) - 1 : 2 * args.padding[axis];
    before[axis] = padding / 2;
    padded[axis] = size_from_end(args.x, 2 - axis) + padding;
    if (padded[axis] < along.span(1)) {
      fail_value("x is ", padded[axis], axis == 0 ? " high" : " wide",
                 " with its padding, but weight covers ", along.span(1),
                 "; x must be at least as large");
    }
  }
  check_totals(args, padded[0], padded[1], args.weight.shape[0]);

  device = args.x.device;
  outputs = layouts(conv);
  check_epilogue(args, outputs[0]);
  problem = problem_for(layer, args, outputs[0], before);
  if (!config) simpler = simpler_problem(problem, args, outputs[0]);
  // The CPU needs no plan, but refuses a configuration that a GPU would.
  if (config && !device.is_cuda() && !is_idle())
    conv::plan_conv(problem, *config, limits_without_gpu(90));
}

void take_every(TensorView& image, int axis, std::int64_t first, std::int64_t step,
                std::int64_t count) {
  const int at = image.rank - 2 + axis;
  image.data = std::bit_cast<void*>(std::bit_cast<i64>(image.data) +
                                    first * image.strides[at] * size_of(image.dtype));
  image.strides[at] *= step;
  image.shape[at] = count;
}

void bind_image(Operator& call, const TensorView& out) {
  check_like(out, "out", call.outputs[0], "x");
  if (call.is_idle()) return;
  if (image_of(out).strides != image_of(call.outputs[0]).strides ||
      (out.device.is_cuda() && !is_aligned(out.data))) {
    fail_value(
        "out must have the strides that conv2d_output or conv_transpose2d_output gives, and be "
        "aligned to 16 bytes");
  }
  call.outputs[0].data = out.data;
}

}  // namespace vicino::ops
