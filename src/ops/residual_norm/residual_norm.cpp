#include "ops/residual_norm/residual_norm.hpp"

#include <bit>

#include "ops/pointwise/pointwise.hpp"

namespace vicino::ops {
namespace {

using namespace kernels;

constexpr int threads = 128;

// Of the vectors that all the inputs allow. The outputs are aligned to any.
int width_for(const ResidualNorm& call) {
  const auto allows = [&](int width) {
    const std::array<Maybe<TensorView>, 6> inputs{call.first.x,       call.residual,
                                                  call.first.weight,  call.first.bias,
                                                  call.second.weight, call.second.bias};
    return call.first.length % width == 0 && std::ranges::all_of(inputs, [&](const auto& input) {
             return !input || is_aligned(*input, width);
           });
  };
  int width = 16 / size_of(call.first.x.dtype);
  while (width > 1 && !allows(width)) width /= 2;
  return width;
}

// A thread has the same columns in both norms. It takes two vectors, since it also holds residuals.
NormalizeConfig config_of(const NormalizedRows& norm, int width) {
  const int runs = norm.length / width;
  const int lanes = std::min(static_cast<int>(std::bit_ceil<u32>(ceil_div(runs, 2))), 32);
  return {.kind = Normalization::layer_norm,
          .type = kernel_type(norm.x.dtype),
          .out = kernel_type(norm.out.dtype),
          .has_weight = norm.weight.has_value(),
          .has_bias = norm.bias.has_value(),
          .weight = kernel_type(norm.weight.value_or(norm.x).dtype),
          .bias = kernel_type(norm.bias.value_or(norm.x).dtype),
          .width = width,
          .strided = false,
          .lanes = lanes,
          .loads = ceil_div(runs, lanes),
          .streams = false};
}

NormalizeParams params_of(const NormalizedRows& norm) {
  NormalizeParams params{.x = {norm.x.data, 1},
                         .out = {nullptr, 1},
                         .weight = {norm.weight ? norm.weight->data : nullptr, 1},
                         .bias = {norm.bias ? norm.bias->data : nullptr, 1},
                         .rows = static_cast<u32>(norm.others.count()),
                         .length = static_cast<u32>(norm.length),
                         .share = 1.0 / norm.length,
                         .epsilon = norm.epsilon,
                         .walk = {}};
  norm.others.fill(params.walk);
  return params;
}

}  // namespace

ResidualNorm::ResidualNorm(const Args<TensorView>& args) : residual(args.residual) {
  const TensorView& x = args.x;
  device = x.device;
  if (x.rank != 2) fail_value("x has shape ", shape_of(x), "; it must be (N, C)");
  check_size(x.shape[1], "the number of channels", 1, max_channels);
  const auto rows_of = [&](DType dtype) { return layout(x, 2, {}, dtype); };
  check_contiguous(x, "x", rows_of(x.dtype));
  check_contiguous(residual, "residual", rows_of(residual.dtype));
  outputs = {rows_of(residual.dtype), rows_of(args.dtype.value_or(residual.dtype))};
  first = LayerNorm({x, args.weight, args.bias, args.epsilon, residual.dtype}).rows;
  second =
      LayerNorm({residual, args.next_weight, args.next_bias, args.next_epsilon, args.dtype}).rows;
  for (const Maybe<TensorView>& vector : {first.weight, first.bias, second.weight, second.bias}) {
    if (vector)
      check_contiguous(*vector, "a weight or bias", layout(*vector, 1, {}, vector->dtype));
  }
}

void ResidualNorm::on_cpu(Buffers& buffers) const {
  TensorView sum = outputs[0];
  sum.data = buffers.output(0);
  first.on_cpu(sum.data);
  const DType type = sum.dtype;
  run(Pointwise({.operands = {sum, residual},
                 .expression = concat(type, " operand 0; ", type, " operand 1; ", type, " add 0 1"),
                 .shape = {sum.shape[0], sum.shape[1]},
                 .out = {sum}}),
      buffers.execution);
  NormalizedRows of_sum = second;
  of_sum.x.data = sum.data;
  of_sum.on_cpu(buffers.output(1));
}

Prepared ResidualNorm::plan(const Limits& /*limits*/) const {
  const int width = width_for(*this);
  const ResidualNormConfig config{config_of(first, width), config_of(second, width)};
  const ResidualNormParams params{params_of(first), params_of(second), residual.data};
  Prepared call = blank();
  call.launch(
      {instantiate("general/normalize.cuh", config, "ResidualNormParams",
                   {{"residual_norm", threads}})},
      {static_cast<int>(ceil_div<i64>(params.first.rows, threads / config.first.lanes)), threads},
      [params](const Buffers& buffers) {
        ResidualNormParams bound = params;
        bound.first.out.data = bound.second.x.data = buffers.output(0);
        bound.second.out.data = buffers.output(1);
        return bound;
      });
  return call;
}

}  // namespace vicino::ops
