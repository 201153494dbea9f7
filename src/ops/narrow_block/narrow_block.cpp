// The CPU runs the layers one after another.
#include "ops/narrow_block/narrow_block.hpp"

#include "cpu/buffer.hpp"
#include "ops/linear/linear.hpp"
#include "ops/matrices.hpp"

namespace vicino::ops {
namespace {

using namespace kernels;
using Config = NarrowBlockConfig;

// Checks a call's tensors against its sizes, and gives them the kernel's form.
class Checker {
 public:
  Checker(const TensorView& x, const TensorView& wide_weight)
      : x_(x), channels_(columns_of(x)), filters_(wide_weight.shape[0]) {
    if (!is_narrow_block(x.dtype, channels_, filters_)) {
      fail_value("x is ", x.dtype, ' ', shape_of(x), ", for ", filters_, " filters; it must be ",
                 "float16 with 32 or 64 channels, and the filters a multiple of 32");
    }
    check_size(x.shape[0], "the number of rows", 0, 1 << 30);
  }

  TensorView like_x() const { return layout(x_, 1, {channels_}, x_.dtype); }
  TensorView like_wide() const { return layout(x_, 1, {filters_}, x_.dtype); }

  Strided rows(const TensorView& tensor, const char* name) const {
    return checked(tensor, name, {x_.shape[0], channels_});
  }

  NarrowBlockParams::Layer norm(const Maybe<TensorView>& weight, const Maybe<TensorView>& bias,
                                double epsilon) const {
    if (!(epsilon >= 0)) fail_value("epsilon is ", epsilon, "; it must be 0 or more");
    return {checked(weight, "a norm's weight", {channels_}),
            checked(bias, "a norm's bias", {channels_}), static_cast<float>(epsilon)};
  }

  NarrowBlockParams::Layer linear(const TensorView& weight, const Maybe<TensorView>& bias,
                                  std::int64_t inputs, std::int64_t outputs) const {
    return {checked(weight, "a weight", {outputs, inputs}), checked(bias, "a bias", {outputs})};
  }

  int channels() const { return static_cast<int>(channels_); }
  int filters() const { return static_cast<int>(filters_); }

 private:
  Strided checked(const Maybe<TensorView>& tensor, const char* name,
                  std::initializer_list<std::int64_t> shape) const {
    if (!tensor) return {nullptr, 0, 1};
    check_like(*tensor, name, layout(x_, 0, shape, x_.dtype), "x");
    return matrices_of(*tensor).first;
  }

  const TensorView& x_;
  std::int64_t channels_, filters_;
};

bool is_aligned(const NarrowBlockParams& params) {
  const auto& [x, residual, branch, norm, wide, back, rows, filters, sums, wide_rows] = params;
  const std::array inputs{x,         residual,    branch.weight, branch.bias, norm.weight,
                          norm.bias, wide.weight, wide.bias,     back.weight, back.bias};
  return std::ranges::all_of(inputs, [](const Strided& input) {
    return input.data == nullptr || has_aligned_rows({input, {}}, Type::float16, 16);
  });
}

Prepared with_launch(Prepared call, const NarrowBlockParams& params, const Config& config) {
  constexpr int block_rows = Config::threads / 32 * Config::warp_rows;
  call.launch({instantiate("attention/narrow_block.cuh", config, "NarrowBlockParams",
                           {{"narrow_block", Config::threads}})},
              {ceil_div(params.rows, block_rows), Config::threads},
              [params](const Buffers& buffers) {
                NarrowBlockParams bound = params;
                bound.sums = buffers.output<Float16>(0);
                bound.wide_rows = buffers.output<Float16>(1);
                return bound;
              });
  return call;
}

TensorView at(TensorView like, void* data) {
  like.data = data;
  return like;
}

// A value between two layers on the CPU.
struct Temporary {
  explicit Temporary(const TensorView& like)
      : memory(element_count(like)), view(at(like, memory.data())) {}

  cpu::Buffer<Float16> memory;
  TensorView view;
};

}  // namespace

bool is_narrow_block(DType dtype, std::int64_t channels, std::int64_t filters) {
  const auto is_whole = [](std::int64_t size, int most) {
    return size > 0 && size <= most && size % Config::panel == 0;
  };
  constexpr int most_filters = 4 * Config::most_channels;  // whose weights still fit the L1 cache
  return dtype == DType::float16 && is_whole(channels, Config::most_channels) &&
         is_whole(filters, most_filters);
}

BlockHead::BlockHead(const Args<TensorView>& args) : args(args) {
  const ResidualNormArgs<TensorView>& norms = args.norms;
  const Checker check(norms.x, args.wide_weight);
  if (norms.dtype.value_or(DType::float16) != DType::float16) fail_type("dtype must be float16");
  params = {
      .x = check.rows(norms.x, "x"),
      .residual = check.rows(norms.residual, "residual"),
      .branch = check.norm(norms.weight, norms.bias, norms.epsilon),
      .norm = check.norm(norms.next_weight, norms.next_bias, norms.next_epsilon),
      .wide = check.linear(args.wide_weight, args.wide_bias, check.channels(), check.filters()),
      .rows = static_cast<int>(norms.x.shape[0]),
      .filters = check.filters()};
  device = norms.x.device;
  outputs = {check.like_x(), check.like_wide()};
}

void BlockHead::on_cpu(Buffers& buffers) const {
  const Temporary normed(outputs[0]);
  Buffers of_norms{{buffers.output(0), normed.view.data}};
  ResidualNorm(args.norms).on_cpu(of_norms);
  run(Linear({.x = normed.view,
              .weight = args.wide_weight,
              .bias = args.wide_bias,
              .out = {at(outputs[1], buffers.output(1))}}),
      buffers.execution);
}

Prepared BlockHead::plan(const Limits& /*limits*/) const {
  const auto channels = static_cast<int>(outputs[0].shape[1]);
  return with_launch(blank(), params, {channels, false, {}, is_aligned(params)});
}

BlockTail::BlockTail(const Args<TensorView>& args)
    : args(args), hidden(check_finish(args.activation, args.negative_slope, false, false)) {
  const Checker check(args.x, args.wide_weight);
  const int channels = check.channels();
  params = {.x = check.rows(args.x, "x"),
            .residual = check.rows(args.residual, "residual"),
            .branch = check.linear(args.weight, args.bias, channels, channels),
            .norm = check.norm(args.norm_weight, args.norm_bias, args.epsilon),
            .wide = check.linear(args.wide_weight, args.wide_bias, channels, check.filters()),
            .back = check.linear(args.back_weight, args.back_bias, check.filters(), channels),
            .rows = static_cast<int>(args.x.shape[0]),
            .filters = check.filters()};
  device = args.x.device;
  outputs = {check.like_x()};
}

void BlockTail::on_cpu(Buffers& buffers) const {
  const Temporary sum(outputs[0]);
  const Temporary normed(outputs[0]);
  const Temporary wide(layout(args.x, 1, {params.filters}, args.x.dtype));
  const Execution& execution = buffers.execution;
  run(Linear({.x = args.x,
              .weight = args.weight,
              .bias = args.bias,
              .residual = args.residual,
              .out = {sum.view}}),
      execution);
  run(LayerNorm({sum.view, args.norm_weight, args.norm_bias, args.epsilon, {}, {normed.view}}),
      execution);
  run(Linear({.x = normed.view,
              .weight = args.wide_weight,
              .bias = args.wide_bias,
              .activation = args.activation,
              .negative_slope = args.negative_slope,
              .out = {wide.view}}),
      execution);
  run(Linear({.x = wide.view,
              .weight = args.back_weight,
              .bias = args.back_bias,
              .residual = sum.view,
              .out = {at(outputs[0], buffers.output(0))}}),
      execution);
}

Prepared BlockTail::plan(const Limits& /*limits*/) const {
  const auto channels = static_cast<int>(outputs[0].shape[1]);
  return with_launch(blank(), params, {channels, true, hidden, is_aligned(params)});
}

}  // namespace vicino::ops
