#include "ops/sparse_block/sparse_norm.hpp"

#include <bit>

#include "ops/conv2d/conv2d.hpp"
#include "ops/product_type.hpp"
#include "ops/sparse_conv/sparse_conv.hpp"

namespace vicino::ops {
namespace {

using namespace kernels;

constexpr int rows_of_one_block = 1536;  // which take it less time than a second launch would

TensorView check_rows(const TensorView& x) {
  check_tensor(x, "x", x.device, "x");
  check_product_type(x, "x");
  if (x.rank != 2) fail_value("x has shape ", shape_of(x), "; it must be (V, C)");
  check_size(x.shape[0], "the number of rows", 0, max_rows);
  check_size(x.shape[1], "the number of channels", 1, max_sparse_width);
  return layout(x, 2, {}, x.dtype);
}

PaddingMarks padding_of(const Maybe<TensorView>& sites, const TensorView& x) {
  if (!sites) return {};
  const std::int64_t columns = std::max<std::int64_t>(columns_of(*sites), 1);
  check_like(*sites, "sites", layout(x, 1, {columns}, DType::int32), "x");
  return {static_cast<const int*>(sites->data), sites->strides[0], -1};
}

NormPasses passes_for(const SparseNormArgs<TensorView>& args) {
  const TensorView rows = check_rows(args.x);
  if (!args.norm.has_norm()) fail_value("running_mean is missing, and takes_batch is not set");
  NormPasses passes(rows, args.residual, args.norm, padding_of(args.sites, rows));
  passes.params.x = strided(args.x);
  return passes;
}

bool is_in_chunks(const SparseNormParams& params, int element) {
  const auto suits = [&](const Strided& tensor) {
    const u64 stride = tensor.row_stride;
    return tensor.data == nullptr ||
           (tensor.column_stride == 1 && is_short_stride(tensor.row_stride) &&
            (stride * element | std::bit_cast<u64>(tensor.data)) % chunk_bytes == 0);
  };
  return params.channels * element % chunk_bytes == 0 && is_short_stride(params.padding.stride) &&
         suits(params.x) && suits(params.residual) && suits(params.gradient);
}

void bind_forward(SparseNormParams& params, const Buffers& buffers) {
  params.out = buffers.output(0);
  NormPasses::bind_statistics(params, buffers.output(1));
}

void bind_backward(SparseNormParams& params, const Buffers& buffers) {
  NormPasses::bind_gradients(params, std::span(buffers.outputs).first<3>());
  params.out = buffers.output(3);
}

}  // namespace

NormPasses::NormPasses(const TensorView& rows, const Maybe<TensorView>& residual,
                       const NormAndActivation<TensorView>& norm, PaddingMarks padding)
    : rows_(rows) {
  const Finish finish = check_finish(norm.activation, norm.negative_slope, false, false);
  config = {kernel_type(rows.dtype), finish.activation, residual.has_value()};
  params.rows = static_cast<int>(rows.shape[0]);
  params.channels = params.out_columns = static_cast<int>(rows.shape[1]);
  params.padding = padding;
  params.slope = finish.slope;
  if (residual) {
    check_like(*residual, "residual", rows, "features");
    params.residual = strided(*residual);
  }
  if (!norm.has_norm()) return;

  const auto vector = [&](const Maybe<TensorView>& values, const char* name) -> NormVector {
    if (!values) return {};
    check_like(*values, name, layout(rows, 0, {rows.shape[1]}, values->dtype), "features");
    return {values->data, values->strides[0], check_product_type(*values, name)};
  };
  if (norm.running_mean.has_value() != norm.running_variance.has_value())
    fail_value("running_mean or running_variance is missing; give both or neither");
  if (!(norm.epsilon >= 0)) fail_value("epsilon is ", norm.epsilon, "; it must be 0 or more");
  if (!(norm.momentum.value_or(0) >= 0))
    fail_value("momentum is ", *norm.momentum, "; it must be 0 or more");
  params.gain = vector(norm.gain, "the norm's weight");
  params.shift = vector(norm.shift, "the norm's bias");
  params.mean = params.running_mean = vector(norm.running_mean, "running_mean");
  params.variance = params.running_variance = vector(norm.running_variance, "running_var");
  params.epsilon = static_cast<float>(norm.epsilon);
  params.takes_batch = norm.takes_batch;
  params.momentum = static_cast<float>(norm.momentum.value_or(-1));
  if (norm.batches && norm.takes_batch) {
    check_like(*norm.batches, "num_batches_tracked", layout(rows, 0, {}, DType::int64), "features");
    params.batches = static_cast<i64*>(norm.batches->data);
  }
}

void NormPasses::take_gradient(const TensorView& gradient, const Maybe<TensorView>& x,
                               const Maybe<TensorView>& statistics, bool of_residual) {
  params.writes_of_residual = of_residual;
  check_like(gradient, "the gradient", rows_, "features");
  params.gradient = strided(gradient);
  if (x) {
    check_like(*x, "x", rows_, "features");
    params.x = strided(*x);
  } else if (params.mean.data != nullptr || params.takes_batch ||
             config.activation != Nonlinearity::none) {
    fail_value("x is missing; the gradient of a norm or an activation needs it");
  }
  if (!params.takes_batch) return;
  if (!statistics) fail_value("statistics is missing; it must be the forward pass's");
  bind_statistics(params, check_contiguous(*statistics, "statistics", statistics_layout()));
}

TensorView NormPasses::statistics_layout() const {
  return layout(rows_, 0, {params.takes_batch ? 2 : 0, params.channels}, DType::float32);
}

std::array<TensorView, 3> NormPasses::gradient_layouts() const {
  const auto like = [&](const NormVector& vector) {
    return layout(rows_, 0, {vector.data != nullptr ? params.channels : 0},
                  public_type(vector.type));
  };
  return {like(params.gain), like(params.shift),
          layout(rows_, 0, {params.writes_of_residual ? params.rows : 0, params.channels},
                 rows_.dtype)};
}

void NormPasses::bind_statistics(SparseNormParams& params, void* statistics) {
  if (!params.takes_batch) return;
  params.mean = {statistics};
  params.variance = {static_cast<float*>(statistics) + params.channels};
}

void NormPasses::bind_gradients(SparseNormParams& params, std::span<void* const, 3> data) {
  if (params.gain.data != nullptr) params.of_gain = {data[0], 1, params.gain.type};
  if (params.shift.data != nullptr) params.of_shift = {data[1], 1, params.shift.type};
  if (params.writes_of_residual) params.of_residual = data[2];
}

void NormPasses::forward_on_cpu(const Bind& bind, const Buffers& buffers) const {
  SparseNormParams bound = params;
  bind(bound, buffers);
  cpu::sparse_norm(config, bound);
}

void NormPasses::backward_on_cpu(const Bind& bind, const Buffers& buffers) const {
  SparseNormParams bound = params;
  bind(bound, buffers);
  cpu::sparse_norm_gradient(config, bound);
}

// A multiprocessor has one block, which leaves a thread 128 registers and the totals few terms.
void NormPasses::add_passes(Prepared& call, const cuda::Module& module, const Limits& limits,
                            const Bind& bind, bool sums, bool writes_rows) const {
  const int slabs = ceil_div(params.channels, slab_channels);
  SparseNormParams unbound = params;
  // Without a momentum, every slab reads the count of batches that the first pass has raised.
  unbound.in_one_launch = sums && params.rows <= rows_of_one_block &&
                          (params.momentum >= 0 || params.batches == nullptr);
  const int blocks =
      unbound.in_one_launch ? 1 : std::clamp(limits.multiprocessors / slabs, 1, most_stretches);
  const int element = size_of(config.type);
  const u32 chunks = ceil_div(std::min(params.channels, slab_channels) * element, chunk_bytes);
  unbound.across_bits = std::countr_zero(std::bit_ceil(chunks));
  unbound.cut_into_stretches(
      round_up(std::max(ceil_div(params.rows, blocks), 1), norm_threads >> unbound.across_bits));
  const int count = unbound.stretch_count;
  const std::size_t stretches =
      call.reserve(sums ? i64{params.channels} * count : 0, sizeof(StretchSums));
  const auto params_for = [=](const Buffers& buffers) {
    SparseNormParams bound = unbound;
    bound.stretches = buffers.scratch<StretchSums>(stretches);
    bind(bound, buffers);
    bound.in_chunks = is_in_chunks(bound, element);
    return bound;
  };
  if (sums && !unbound.in_one_launch)
    call.launch({module, 0}, {count, norm_threads, slabs}, params_for);
  call.launch({module, 1}, {writes_rows ? count : 1, norm_threads, slabs}, params_for);
}

void NormPasses::plan_forward(Prepared& call, const Limits& limits, const Bind& bind) const {
  add_passes(call,
             instantiate("sparse/norm.cuh", config, "SparseNormParams",
                         {{"sum_stretches", norm_threads}, {"apply_norm", norm_threads}}),
             limits, bind, params.takes_batch, true);
}

void NormPasses::plan_backward(Prepared& call, const Limits& limits, const Bind& bind,
                               bool writes_rows) const {
  add_passes(call,
             instantiate(
                 "sparse/norm_gradient.cuh", config, "SparseNormParams",
                 {{"sum_gradient_stretches", norm_threads}, {"apply_norm_gradient", norm_threads}}),
             limits, bind, true, writes_rows);
}

SparseNorm::SparseNorm(const Args<TensorView>& args) : passes(passes_for(args)) {
  device = args.x.device;
  outputs = {layout(args.x, 2, {}, args.x.dtype), passes.statistics_layout()};
}

void SparseNorm::on_cpu(Buffers& buffers) const { passes.forward_on_cpu(bind_forward, buffers); }

Prepared SparseNorm::plan(const Limits& limits) const {
  Prepared call = blank();
  passes.plan_forward(call, limits, bind_forward);
  return call;
}

SparseNormGradient::SparseNormGradient(const Args<TensorView>& args)
    : passes(passes_for(args.forward)) {
  const TensorView& x = args.forward.x;
  passes.take_gradient(args.gradient, x, args.statistics, args.of_residual);
  const auto [of_gain, of_shift, of_residual] = passes.gradient_layouts();
  device = x.device;
  outputs = {of_gain, of_shift, of_residual, layout(x, 2, {}, x.dtype)};
}

void SparseNormGradient::on_cpu(Buffers& buffers) const {
  passes.backward_on_cpu(bind_backward, buffers);
}

Prepared SparseNormGradient::plan(const Limits& limits) const {
  Prepared call = blank();
  passes.plan_backward(call, limits, bind_backward);
  return call;
}

}  // namespace vicino::ops
