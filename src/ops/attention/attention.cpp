#include "ops/attention/attention.hpp"

#include <climits>
#include <cmath>

#include "ops/integer_list.hpp"
#include "ops/matrices.hpp"
#include "ops/product_type.hpp"
#include "vicino/attention.hpp"

namespace vicino {
namespace {

using namespace kernels;

constexpr int max_width = 128;
constexpr int max_heads = 1 << 16;
constexpr int smallest_tile = 16;

float check_scale(double scale) {
  if (!(std::abs(scale) < 1e38)) fail_value("scale is ", scale, "; it must be finite in float32");
  return static_cast<float>(scale);
}

// A matrix for each head, of (N,H,D), or of one part of (N,3,H,D). Its data may be null.
Matrices heads_of(const TensorView& tensor, int part = 0) {
  TensorView heads = tensor;
  heads.rank = 3;
  heads.shape = {ops::size_from_end(tensor, 2), tensor.shape[0], ops::size_from_end(tensor, 1)};
  heads.strides = {tensor.strides.at(tensor.rank - 2), tensor.strides[0],
                   tensor.strides.at(tensor.rank - 1)};
  heads.data = std::bit_cast<void*>(std::bit_cast<i64>(tensor.data) +
                                    part * tensor.strides[1] * size_of(tensor.dtype));
  return ops::matrices_of(heads);
}

// It also turns `runs`, which are the clouds, into room for their patches.
Patches check_patches(const ops::AttentionArgs<TensorView>& args, std::int64_t patch, Runs& runs) {
  const int rows = ops::check_size(args.qkv.shape[0], "the number of rows of qkv", 0, INT_MAX / 4);
  const int size = ops::check_size(patch, "patch", 1, ops::max_rows);
  if (!args.order || runs.places != rows)
    fail_value("patches need an order with an entry for each of the ", rows, " rows of qkv");
  // A cloud of one row would shrink all patches to that.
  const i64 most_runs = args.shrinks && runs.count > 1 ? rows : i64{rows} / size + runs.count;
  const Patches patches{.bounds = runs.offsets,
                        .order = runs.order,
                        .clouds = runs.count,
                        .rows = rows,
                        .size = size,
                        .shrinks = args.shrinks,
                        .most_runs = static_cast<int>(std::min<i64>(most_runs, rows))};
  runs = {{}, {}, patches.most_runs, static_cast<int>(ops::places_of(args))};
  return patches;
}

AttentionProblem check_runs(const ops::AttentionArgs<TensorView>& args) {
  const TensorView& qkv = args.qkv;
  ops::check_tensor(qkv, "qkv", qkv.device, "qkv");
  const Type type = ops::check_product_type(qkv, "qkv");
  if (qkv.rank != 4 || qkv.shape[1] != 3 || qkv.shape[2] < 1 || qkv.shape[2] > max_heads ||
      qkv.shape[3] < 1 || qkv.shape[3] > max_width) {
    fail_value("qkv has shape ", shape_of(qkv), "; it must be (N, 3, H, D), with H from 1 to ",
               max_heads, " and D from 1 to ", max_width);
  }
  const int rows = ops::check_size(qkv.shape[0], "the number of rows of qkv", 0, ops::max_rows);
  Runs runs{
      .offsets = ops::check_list(args.offsets, "offsets", qkv.device, "qkv"),
      .order = args.order ? ops::check_list(*args.order, "order", qkv.device, "qkv") : Integers{},
      .count = static_cast<int>(args.offsets.shape[0]) - 1,
      .places = args.order ? static_cast<int>(args.order->shape[0]) : rows};
  if (runs.count < 0) fail_value("offsets has no entries; R runs need R + 1");
  for (int i = 0; !qkv.device.is_cuda() && i <= runs.count; ++i) {
    if (runs.has_right_offset(i)) continue;
    fail_value("offsets[", i, "] is ", runs.offsets[i],
               "; offsets must not decrease, and must be from 0 to ", runs.places,
               args.order ? ", the length of order" : ", the rows of qkv");
  }
  std::optional<Patches> patches;
  if (args.patch) patches = check_patches(args, *args.patch, runs);
  if ((i64{runs.places} / smallest_tile + runs.count + 1) * qkv.shape[2] > INT_MAX / 2)
    fail_value("qkv has ", qkv.shape[2], " heads, which is too many for ", runs.places, " rows in ",
               runs.count, " runs");
  return {.params = {.q = heads_of(qkv, 0),
                     .k = heads_of(qkv, 1),
                     .v = heads_of(qkv, 2),
                     .out = {},
                     .batches = {1, 1, static_cast<u32>(qkv.shape[2])},
                     .queries = rows,
                     .keys = rows,
                     .width = static_cast<int>(qkv.shape[3]),
                     .scale = check_scale(args.scale.value_or(1 / std::sqrt(qkv.shape[3]))),
                     .runs = runs},
          .type = type,
          .grouping = args.order ? Attending::ordered : Attending::runs,
          .patches = patches};
}

ops::AttentionArgs<TensorView> args_of(const AttentionInputs& inputs) {
  return {inputs.qkv, inputs.offsets, inputs.order, inputs.scale};
}

}  // namespace

AttentionParams AttentionProblem::writing_to(const Buffers& buffers) const {
  AttentionParams bound = params;
  bound.reporter = buffers.reporter;
  if (gradient) {
    // Their addresses count from the output's start.
    for (Matrices* part : {&bound.of_q, &bound.of_k, &bound.of_v})
      part->first.data = buffers.output<char>(0) + std::bit_cast<i64>(part->first.data);
  } else {
    bound.out.first.data = buffers.output(0);
    bound.log_sums = grouping == Attending::dense ? nullptr : buffers.output<float>(1);
  }
  return bound;
}

void ops::AttentionOperator::on_cpu(Buffers& buffers) const {
  cpu::attention(problem, problem.writing_to(buffers));
}

ops::Attention::Attention(const Args<TensorView>& args) {
  problem = check_runs(args);
  device = args.qkv.device;
  outputs = layouts(args);
  problem.params.out = heads_of(outputs[0]);
}

ops::AttentionGradient::AttentionGradient(const Args<TensorView>& args) {
  problem = check_runs(args.forward);
  problem.gradient = true;
  device = args.forward.qkv.device;
  outputs = layouts(args);
  const std::vector<TensorView> forward = Attention::layouts(args.forward);
  check_like(args.values, "values", forward[0], "qkv");
  check_like(args.of_values, "of_values", forward[0], "qkv");
  AttentionParams& params = problem.params;
  params.log_sums = static_cast<float*>(check_contiguous(args.log_sums, "log_sums", forward[1]));
  params.out = heads_of(args.values);
  params.of_out = heads_of(args.of_values);
  params.of_q = heads_of(outputs[0], 0);
  params.of_k = heads_of(outputs[0], 1);
  params.of_v = heads_of(outputs[0], 2);
}

ops::DenseAttention::DenseAttention(const Args<TensorView>& args) {
  const TensorView& q = args.q;
  check_tensor(q, "q", q.device, "q");
  problem.type = check_product_type(q, "q");
  if (q.rank < 2 || q.rank > batch_axes + 2 || columns_of(q) < 1 || columns_of(q) > max_width) {
    fail_value("q has shape ", shape_of(q),
               "; it must be (..., L, D), with up to three batch axes and D from 1 to ", max_width);
  }
  const int keys = check_size(args.k.shape.at(q.rank - 2), "the number of keys", 1, max_rows);
  const TensorView like_keys = layout(q, q.rank - 2, {keys, columns_of(q)}, q.dtype);
  check_like(args.k, "k", like_keys, "q");
  check_like(args.v, "v", like_keys, "q");
  if (args.mask) {
    problem.mask_type = check_product_type(*args.mask, "mask");
    check_like(*args.mask, "mask", per_row(q, {keys}, args.mask->dtype), "q");
  }
  device = q.device;
  outputs = layouts(args);
  if (args.out) {
    check_like(*args.out, "out", outputs[0], "q");
    outputs[0] = *args.out;
  }
  check_size(element_count(q) / columns_of(q), "the number of queries", 0, max_rows);
  const auto size = [&](int from_end) {
    return static_cast<u32>(from_end > q.rank ? 1 : size_from_end(q, from_end));
  };
  problem.grouping = Attending::dense;
  problem.params = {.q = matrices_of(q),
                    .k = matrices_of(args.k),
                    .v = matrices_of(args.v),
                    .out = matrices_of(outputs[0]),
                    .batches = {size(5), size(4), size(3)},
                    .queries = static_cast<int>(size(2)),
                    .keys = keys,
                    .width = static_cast<int>(size(1)),
                    .scale = check_scale(args.scale),
                    .mask = args.mask ? matrices_of(*args.mask) : Matrices{}};
}

std::size_t attention_workspace_size(const AttentionInputs& inputs) {
  return prepare(ops::Attention(args_of(inputs))).workspace;
}

// The kernels store pairs of elements.
static void check_aligned(const TensorView& out, const char* name) {
  if (out.device.is_cuda() && std::bit_cast<u64>(out.data) % 8 != 0)
    fail_value(name, " is misaligned; on a GPU it must start at a multiple of 8 bytes");
}

void attention(const AttentionInputs& inputs, const AttentionOutputs& outputs,
               const Execution& execution) {
  ops::Attention call(args_of(inputs));
  call.bind(0, outputs.values, "values");
  check_aligned(outputs.values, "values");
  if (outputs.log_sums) call.bind(1, *outputs.log_sums, "log_sums");
  run(call, execution);
}

std::size_t attention_gradient_workspace_size(const AttentionInputs& inputs,
                                              const TensorView& of_values) {
  const TensorView log_sums = ops::stand_in(ops::Attention(args_of(inputs)).outputs[1]);
  return prepare(ops::AttentionGradient({args_of(inputs), of_values, log_sums, of_values}))
      .workspace;
}

void attention_gradient(const AttentionInputs& inputs, const AttentionOutputs& outputs,
                        const TensorView& of_values, const TensorView& of_qkv,
                        const Execution& execution) {
  if (!outputs.log_sums) fail_value("log_sums is missing; ask attention for it, and pass it on");
  ops::AttentionGradient call({args_of(inputs), outputs.values, *outputs.log_sums, of_values});
  call.bind(0, of_qkv, "of_qkv");
  check_aligned(of_qkv, "of_qkv");
  run(call, execution);
}

}  // namespace vicino
