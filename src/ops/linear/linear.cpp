#include "ops/linear/linear.hpp"

#include "ops/conv2d/arguments.hpp"
#include "ops/conv2d/plan.hpp"
#include "ops/product_type.hpp"

namespace vicino::ops {
namespace {

constexpr int max_width = 1 << 24;  // channels or filters
constexpr int max_pixels = 2'000'000'000;

// A matrix's columns become channels, and its rows become images' `axis`.
TensorView as_images(const TensorView& matrix, int axis) {
  TensorView images = matrix;
  images.rank = 4;
  images.shape = {1, matrix.shape[1], 1, 1};
  images.strides = {0, matrix.strides[1], 0, 0};
  images.shape.at(axis) = matrix.shape[0];
  images.strides.at(axis) = matrix.strides[0];
  return images;
}

TensorView as_line(const TensorView& matrix) { return as_images(matrix, 3); }

}  // namespace

Linear::Linear(const Args<TensorView>& args) : kept(args.kept) {
  const TensorView& x = args.x;
  check_tensor(x, "x", x.device, "x");
  check_product_type(x, "x");
  if (x.rank != 2) fail_value("x has shape ", shape_of(x), "; it must be (M, K)");
  check_size(x.shape[0], "the number of rows", 0, max_pixels);
  check_size(x.shape[1], "the number of channels", 1, max_width);
  check_like(args.weight, "weight", layout(x, 0, {args.weight.shape[0], x.shape[1]}, x.dtype), "x");
  check_size(args.weight.shape[0], "the number of filters", 1, max_width);

  device = x.device;
  outputs = layouts(args);
  if (args.residual) check_like(*args.residual, "residual", outputs[0], "x");
  if (args.out) {
    check_like(*args.out, "out", outputs[0], "x");
    outputs[0] = *args.out;
  }
  Operands operands{.x = as_line(x),
                    .weight = as_images(args.weight, 0),
                    .bias = args.bias,
                    .activation = args.activation,
                    .negative_slope = args.negative_slope,
                    .tf32 = args.tf32,
                    .affine = args.affine};
  if (args.residual) operands.residual = as_line(*args.residual);
  TensorView out = as_line(outputs[0]);
  check_epilogue(operands, out);
  kernels::Layer layer{};
  layer.y = layer.x = {1, 1, 1};
  problem = problem_for(layer, operands, out, {});
}

void Linear::on_cpu(Buffers& buffers) const { conv::run_on_cpu(problem, buffers, kept); }

Prepared Linear::plan(const Limits& limits) const {
  return conv::chosen_plan(problem, limits).launches(problem, limits, blank());
}

std::vector<Prepared> Linear::every_plan(const Limits& limits) const {
  return is_idle() ? std::vector<Prepared>{} : conv::plans_for_bundles(problem, limits);
}

}  // namespace vicino::ops
