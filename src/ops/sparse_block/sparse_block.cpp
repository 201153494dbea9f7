#include "ops/sparse_block/sparse_block.hpp"

#include "cpu/buffer.hpp"

namespace vicino::ops {
namespace {

using namespace kernels;

// The weight and the bias as a convolution checks them: (F, taps, C), in the features' type.
struct Weights {
  explicit Weights(const SparseBlockInputs<TensorView>& inputs)
      : weight(inputs.weight), bias(inputs.bias) {
    const TensorView& features = inputs.features;
    check_tensor(weight, "weight", features.device, "features");
    if (is_empty(weight) || (weight.rank != 3 && (weight.rank < 2 || !is_contiguous(weight)))) {
      fail_value("weight has shape ", shape_of(weight),
                 "; it must be (F, taps, C), or contiguous (F, *kernel, C)");
    }
    const std::int64_t channels = columns_of(weight);
    if (features.rank == 2 && features.shape[1] != channels)
      fail_value("features has ", features.shape[1], " channels; this layer takes ", channels);
    const std::int64_t taps = element_count(weight) / (weight.shape[0] * channels);
    if (weight.rank != 3)
      weight = {weight.data, weight.dtype, {weight.shape[0], taps, channels}, weight.device};
    are_rounded = inputs.autocast && weight.dtype == DType::float32 && size_of(features.dtype) == 2;
    if (!are_rounded) return;
    if (bias) {
      check_like(*bias, "bias", layout(weight, 1, {}, weight.dtype), "features");
      bias->dtype = features.dtype;
    }
    weight.dtype = features.dtype;
  }

  TensorView weight;
  Maybe<TensorView> bias;
  bool are_rounded;
};

// Without a norm, the convolution's epilogue does the rest.
SparseConv convolution_of(const SparseBlockInputs<TensorView>& inputs) {
  const Weights weights(inputs);
  SparseConvArgs<TensorView> args{.features = inputs.features,
                                  .weight = weights.weight,
                                  .bias = weights.bias,
                                  .map = inputs.map};
  if (!inputs.norm.has_norm()) {
    args.residual = inputs.residual;
    args.activation = inputs.norm.activation;
    args.negative_slope = inputs.norm.negative_slope;
  }
  SparseConv conv(args);
  conv.params.float_weights = weights.are_rounded;
  return conv;
}

// The features' gradient: the same pairs the other way, with filters and channels exchanged.
SparseConv transposed_of(const SparseBlockInputs<TensorView>& inputs, const TensorView& gradient) {
  const PairTables<TensorView>& map = inputs.map;
  if (map.earlier_written || map.earlier_read)
    fail_value("the map's sites may repeat, and then the features' gradient is no convolution");
  Weights weights(inputs);
  std::swap(weights.weight.shape[0], weights.weight.shape[2]);
  std::swap(weights.weight.strides[0], weights.weight.strides[2]);
  SparseConv conv({.features = gradient,
                   .weight = weights.weight,
                   .map = {.written = map.read,
                           .read = map.written,
                           .submanifold = map.submanifold,
                           .mirrored = map.submanifold && !map.mirrored}});
  conv.params.float_weights = weights.are_rounded;
  return conv;
}

NormPasses norm_after(const SparseConv& conv, const SparseBlockInputs<TensorView>& inputs) {
  const PaddingMarks padding{static_cast<const int*>(conv.params.pairs.table.data), 1, padding_row};
  return {conv.outputs[0], inputs.residual, inputs.norm, padding};
}

// A convolution has other kernels for other sizes and strides.
std::vector<Prepared> with_every_plan(Prepared call, const SparseConv& conv, const Limits& limits) {
  std::vector<Prepared> plans = conv.every_plan(limits);
  plans.push_back(std::move(call));
  return plans;
}

}  // namespace

SparseBlock::SparseBlock(const Args<TensorView>& args) : conv_(convolution_of(args.inputs)) {
  device = conv_.device;
  outputs = conv_.outputs;
  if (!args.inputs.norm.has_norm()) return;
  norm_ = norm_after(conv_, args.inputs);
  outputs.push_back(norm_->statistics_layout());
  if (!args.with_sums) return;
  sums_output_ = 2;
  outputs.push_back(conv_.outputs[0]);
}

NormPasses::Bind SparseBlock::bind_norm() const {
  return [sums = sums_output_](SparseNormParams& params, const Buffers& buffers) {
    params.x = {buffers.output(sums), params.channels, 1};
    params.out = buffers.output(0);
    NormPasses::bind_statistics(params, buffers.output(1));
  };
}

void SparseBlock::on_cpu(Buffers& buffers) const {
  Buffers of_conv{{buffers.output(sums_output_)}};
  if (!conv_.is_idle()) conv_.on_cpu(of_conv);
  if (norm_) norm_->forward_on_cpu(bind_norm(), buffers);
}

Prepared SparseBlock::plan(const Limits& limits) const {
  Prepared call = blank();
  if (!conv_.is_idle()) conv_.plan_into(call, limits, {.output = sums_output_});
  if (norm_) norm_->plan_forward(call, limits, bind_norm());
  return call;
}

std::vector<Prepared> SparseBlock::every_plan(const Limits& limits) const {
  return with_every_plan(plan(limits), conv_, limits);
}

SparseBlockGradient::SparseBlockGradient(const Args<TensorView>& args)
    : has_norm_(args.inputs.norm.has_norm()) {
  const SparseBlockInputs<TensorView>& inputs = args.inputs;
  const SparseConv forward = convolution_of(inputs);
  if (!has_norm_ && inputs.norm.activation != Activation::none)
    fail_value("an activation without a norm has no gradient here; apply it on its own");
  NormPasses norm = norm_after(forward, inputs);
  norm.take_gradient(args.gradient, args.sums, args.statistics, args.of_residual);
  const auto [of_gain, of_shift, of_residual] = norm.gradient_layouts();
  if (has_norm_ || args.of_bias || args.of_residual) norm_ = norm;
  if (args.of_features) transposed_.emplace(transposed_of(inputs, args.gradient));
  if (args.of_weight) {
    weight_gradient_.emplace(
        SparseWeightGradientArgs<TensorView>{inputs.features, args.gradient, inputs.map});
    weight_gradient_->params.float_out = forward.params.float_weights;
  }
  const auto like = [](const TensorView& tensor, int axes, bool is_wanted) {
    return is_wanted ? layout(tensor, axes, {}, tensor.dtype)
                     : layout(tensor, 0, {0}, tensor.dtype);
  };
  device = forward.device;
  outputs = {of_gain,
             of_shift,
             of_residual,
             like(inputs.features, 2, args.of_features),
             like(inputs.weight, inputs.weight.rank, args.of_weight),
             like(inputs.weight, 1, args.of_bias)};
  if (!weight_gradient_ || !device.is_cuda()) return;
  const TensorView lists =
      layout(inputs.weight, 0, {weight_gradient_->list_entries()}, DType::int32);
  if (args.lists) {
    lists_ = static_cast<int*>(check_contiguous(*args.lists, "lists", lists));
  } else {
    lists_ = int{new_lists};
    outputs.push_back(lists);
  }
}

NormPasses::Bind SparseBlockGradient::bind_norm(
    std::function<void*(const Buffers&)> of_sums) const {
  const TensorView& bias = outputs[of_bias];
  return [of_sums = std::move(of_sums), has_bias = !is_empty(bias), type = kernel_type(bias.dtype)](
             SparseNormParams& params, const Buffers& buffers) {
    NormPasses::bind_gradients(params, std::span(buffers.outputs).first<3>());
    if (has_bias) params.of_bias = {buffers.output(of_bias), 1, type};
    if (of_sums) params.out = of_sums(buffers);
  };
}

void SparseBlockGradient::on_cpu(Buffers& buffers) const {
  cpu::Buffer<char> of_sums;
  if (has_norm_) {
    const SparseNormParams& sizes = norm_->params;
    of_sums = cpu::Buffer<char>(i64{sizes.rows} * sizes.channels * size_of(norm_->config.type));
  }
  const auto redirect = [&](Strided& gradient) {
    if (has_norm_) gradient = {of_sums.data(), norm_->params.channels, 1};
  };
  if (norm_)
    norm_->backward_on_cpu(bind_norm([&](const Buffers&) { return of_sums.data(); }), buffers);
  if (transposed_ && !transposed_->is_idle()) {
    SparseConvParams params = transposed_->params;
    redirect(params.features);
    params.out = buffers.output(of_features);
    cpu::sparse_conv(transposed_->layer, params);
  }
  if (weight_gradient_) {
    WeightGradientParams params = weight_gradient_->params;
    redirect(params.of_output);
    params.out = buffers.output(of_weight);
    cpu::sparse_weight_gradient(weight_gradient_->layer, params);
  }
}

Prepared SparseBlockGradient::plan(const Limits& limits) const {
  Prepared call = blank();
  std::optional<std::size_t> of_sums;  // in rows of whole chunks, which the tiles read in place
  if (has_norm_) {
    NormPasses norm = *norm_;
    const int element = size_of(norm.config.type);
    norm.params.out_columns = round_up(norm.params.channels, chunk_bytes / element);
    of_sums = call.reserve(i64{norm.params.rows} * norm.params.out_columns, element);
    norm.plan_backward(call, limits, bind_norm([at = *of_sums](const Buffers& buffers) {
                         return buffers.scratch(at);
                       }));
  } else if (norm_) {
    norm_->plan_backward(call, limits, bind_norm({}), norm_->params.writes_of_residual);
  }
  const auto add_features_gradient = [&] {
    if (transposed_ && !transposed_->is_idle())
      transposed_->plan_into(call, limits, {of_sums, of_features});
  };
  if (weight_gradient_) {
    weight_gradient_->plan_into(call, limits, {of_sums, of_weight, lists_}, add_features_gradient);
  } else {
    add_features_gradient();
  }
  return call;
}

std::vector<Prepared> SparseBlockGradient::every_plan(const Limits& limits) const {
  return transposed_ ? with_every_plan(plan(limits), *transposed_, limits)
                     : std::vector{plan(limits)};
}

}  // namespace vicino::ops
