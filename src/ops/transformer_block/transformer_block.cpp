#include "ops/transformer_block/transformer_block.hpp"

#include <bit>
#include <numeric>
#include <utility>

#include "cpu/buffer.hpp"
#include "ops/attention/attention.hpp"
#include "ops/product_type.hpp"
#include "ops/residual_norm/gradient.hpp"
#include "ops/residual_norm/residual_norm.hpp"
#include "ops/transformer_block/steps.hpp"

namespace vicino::ops {
namespace {

using namespace kernels;
using Block = TransformerBlockArgs<TensorView>;

constexpr int block_norms = 3;
constexpr int most_rows = 1 << 24, most_hidden = 1 << 14;
enum Layer { encoding, to_qkv, projection, widening, narrowing };

const TensorView& weight_of(const Block& block, int layer) { return *block.parameters[layer]; }
const Maybe<TensorView>& gain_of(const Block& block, int norm) {
  return block.parameters[2 * block_linears + norm];
}
const Maybe<TensorView>& shift_of(const Block& block, int norm) {
  return block.parameters[2 * block_linears + block_norms + norm];
}
const float* scales_of(const Block& block, int branch) {
  return block.scales ? static_cast<float*>(block.scales->data) + branch * block.x.shape[0]
                      : nullptr;
}

TensorView at(TensorView layout, const void* data) {
  layout.data = const_cast<void*>(data);
  return layout;
}

// Hands out consecutive parts of one buffer. Without a buffer, it only adds up their sizes.
class Arena {
 public:
  explicit Arena(const void* start) : start_(start != nullptr ? start : stand_in({}).data) {}

  TensorView take(const TensorView& layout) {
    const i64 bytes = round_up<i64>(element_count(layout) * size_of(layout.dtype), 128);
    return at(layout, std::bit_cast<void*>(std::bit_cast<i64>(start_) +
                                           std::exchange(size_, size_ + bytes)));
  }

  i64 size() const { return size_; }

 private:
  const void* start_;
  i64 size_ = 0;
};

TensorView rows_of(const Block& block, i64 columns, DType dtype) {
  return layout(block.x, 1, {columns}, dtype);
}

// What the forward pass leaves for the backward pass.
struct Kept {
  Kept(const Block& block, const void* memory) {
    Arena arena(memory);
    const DType type = block.convolved.dtype, attending = block.attention_type.value_or(type);
    const i64 channels = block.x.shape[1], width = channels / block.heads;
    for (int layer = 0; layer < block_linears; ++layer) {
      weights[layer] = arena.take(layout(weight_of(block, layer), 2, {}, type));
      biases[layer] = arena.take(layout(weight_of(block, layer), 1, {}, type));
      inputs[layer] = layer == encoding ? block.convolved
                                        : arena.take(rows_of(block, weights[layer].shape[1], type));
    }
    encoded = arena.take(block.convolved);
    for (TensorView& sum : sums) sum = arena.take(block.x);
    hidden = arena.take(inputs[narrowing]);
    attention = {arena.take(layout(block.x, 1, {3, block.heads, width}, attending)),
                 block.offsets,
                 block.order,
                 block.scale,
                 block.patch,
                 block.shrinks};
    const std::vector results = Attention::layouts(attention);
    values = attending == type ? at(results[0], inputs[projection].data) : arena.take(results[0]);
    log_sums = arena.take(results[1]);
    layout_of_all = layout(block.x, 0, {arena.size()}, DType::uint8);
  }

  std::array<TensorView, block_linears> weights, biases, inputs;  // in the type of the products
  std::array<TensorView, 2> sums;                                 // x after its first two additions
  TensorView encoded, hidden, values, log_sums;
  AttentionArgs<TensorView> attention;
  TensorView layout_of_all;
};

}  // namespace

// Runs a block's steps, or with `limits`, only finds the memory that they need. The workspace has
// the steps' temporary results, and then the workspace of whichever step is running.
class BlockRunner {
 public:
  explicit BlockRunner(const Limits* limits) : limits_(limits) {}
  BlockRunner(const Buffers& buffers, i64 temporary_bytes, void* memory)
      : buffers_(&buffers), temporaries_(memory), execution_(buffers.execution) {
    if (execution_.workspace == nullptr) return;
    execution_.workspace = static_cast<char*>(memory) + temporary_bytes;
    execution_.workspace_size -= temporary_bytes;
  }

  void* output(int number) const {
    return buffers_ != nullptr ? buffers_->output(number) : stand_in({}).data;
  }
  TensorView temporary(const TensorView& layout) { return temporaries_.take(layout); }

  template <class Op>
  void operator()(const Op& step, std::initializer_list<void*> outputs = {}) {
    if (buffers_ != nullptr) {
      Buffers own{.execution = execution_};
      std::ranges::copy(outputs, own.outputs.begin());
      prepare(step).run(std::move(own));
    } else if (limits_ != nullptr && !step.is_idle()) {
      step_bytes = std::max(step_bytes, step.plan(*limits_).workspace);
    }
  }

  // `to` gets the values of `from`, unless it is the same memory.
  void convert(const TensorView& from, const TensorView& to, const float* scales = nullptr) {
    if (from.data == to.data && from.dtype == to.dtype) return;
    (*this)(ConvertArrays(to.device, from.dtype, to.dtype).add(from.data, to, scales));
  }

  // Memory for a step's operand: that of `other` if it has the right type.
  TensorView instead_of(const TensorView& other, const TensorView& layout) {
    return layout.dtype == other.dtype ? at(layout, other.data) : temporary(layout);
  }

  i64 temporary_bytes() const { return temporaries_.size(); }

  std::size_t step_bytes = 0;

 private:
  const Limits* limits_ = nullptr;
  const Buffers* buffers_ = nullptr;
  Arena temporaries_{nullptr};
  Execution execution_{};
};

namespace {

void forward(const Block& block, BlockRunner& run) {
  using enum AfterProduct;
  const Kept kept(block, run.output(1));
  const DType type = block.convolved.dtype;
  const auto linear = [&](Layer layer, const TensorView& out, BlockProduct::After after = {}) {
    run(BlockProduct(kept.inputs[layer], kept.weights[layer], &kept.biases[layer], out, after));
  };
  ConvertArrays rounding(block.x.device, weight_of(block, 0).dtype, type);
  for (int layer = 0; layer < block_linears; ++layer) {
    const Maybe<TensorView>& bias = block.parameters[block_linears + layer];
    rounding.add(weight_of(block, layer).data, kept.weights[layer]);
    rounding.add(bias ? bias->data : nullptr, kept.biases[layer]);
  }
  run(rounding);

  linear(encoding, kept.encoded);
  run(ResidualNorm({kept.encoded, block.x, gain_of(block, 0), shift_of(block, 0), block.epsilons[0],
                    gain_of(block, 1), shift_of(block, 1), block.epsilons[1], type}),
      {kept.sums[0].data, kept.inputs[to_qkv].data});

  const TensorView& heads = kept.attention.qkv;
  const TensorView qkv = run.instead_of(heads, rows_of(block, 3 * block.x.shape[1], type));
  linear(to_qkv, qkv);
  run.convert(qkv, heads);
  run(Attention(kept.attention), {kept.values.data, kept.log_sums.data});
  run.convert(kept.values, kept.inputs[projection]);
  linear(projection, kept.sums[1], {added, kept.sums[0].data, scales_of(block, 0)});

  run(LayerNorm({kept.sums[1], gain_of(block, 2), shift_of(block, 2), block.epsilons[2], type}),
      {kept.inputs[widening].data});
  linear(widening, kept.inputs[narrowing], {activated, kept.hidden.data});
  linear(narrowing, at(block.x, run.output(0)), {added, kept.sums[1].data, scales_of(block, 1)});
}

void backward(const TransformerBlockGradientArgs<TensorView>& args, BlockRunner& run) {
  const Block& block = args.forward;
  const Kept kept(block, args.kept.data);
  const i64 channels = block.x.shape[1];
  std::array<TensorView, block_linears> of_results;
  for (int layer = 0; layer < block_linears; ++layer) {
    const TensorView& weight = kept.weights[layer];
    of_results[layer] = run.temporary(rows_of(block, weight.shape[0], weight.dtype));
  }
  const auto through = [&](Layer layer, const TensorView& out, BlockProduct::After after = {}) {
    run(BlockProduct(of_results[layer], kept.weights[layer], nullptr, out, after));
  };
  const TensorView of_input = run.temporary(block.convolved), of_sum = run.temporary(block.x);
  const auto vector = [&, start = std::bit_cast<i64>(run.output(2))](i64 first) {
    return std::bit_cast<float*>(start + first * i64{sizeof(float)});
  };

  run.convert(args.gradient, of_results[narrowing], scales_of(block, 1));
  through(narrowing, of_results[widening], {AfterProduct::through_gelu, kept.hidden.data});
  through(widening, of_input);
  ResidualNormGradientArgs<TensorView> last{args.gradient, of_input, kept.sums[1],
                                            *gain_of(block, 2), block.epsilons[2]};
  if (block.scales) last.scales = at(rows_of(block, 1, DType::float32), scales_of(block, 0));
  run(ResidualNormGradient(last),
      {of_sum.data, of_results[projection].data, vector(row_sums * channels)});

  through(projection, of_input);
  const TensorView of_values = run.instead_of(of_input, kept.values);
  const TensorView of_heads = run.instead_of(of_results[to_qkv], kept.attention.qkv);
  run.convert(of_input, of_values);
  run(AttentionGradient({kept.attention, kept.values, kept.log_sums, of_values}), {of_heads.data});
  run.convert(of_heads, of_results[to_qkv]);

  through(to_qkv, of_input);
  run(ResidualNormGradient({of_sum, of_input, kept.sums[0], *gain_of(block, 1), block.epsilons[1],
                            kept.encoded, gain_of(block, 0), block.epsilons[0]}),
      {run.output(0), of_results[encoding].data, vector(0)});
  through(encoding, at(block.convolved, run.output(1)));

  if (!args.of_linears) return;
  LinearGradients all{.layers = {}, .rows = static_cast<int>(block.x.shape[0])};
  i64 next_bias = 2 * row_sums * channels;
  for (int layer = 0; layer < block_linears; ++layer) {
    const auto& shape = kept.weights[layer].shape;
    const bool norm_has_bias = layer == encoding || layer == projection;
    all.layers[layer] = {
        of_results[layer].data,
        kept.inputs[layer].data,
        static_cast<int>(shape[0]),
        static_cast<int>(shape[1]),
        static_cast<float*>(run.output(3 + layer)),
        norm_has_bias ? nullptr : vector(std::exchange(next_bias, next_bias + shape[0]))};
  }
  run(BlockWeightGradients(block.x.device, block.convolved.dtype, all));
}

}  // namespace

// The norms and attention check their own arguments.
BlockOperator::BlockOperator(const Block& args) {
  const TensorView& x = args.x;
  device = x.device;
  check_tensor(x, "x", device, "x");
  check_product_type(args.convolved, "convolved");
  if (x.rank != 2) fail_value("x has shape ", shape_of(x), "; it must be (N, C)");
  const i64 channels = x.shape[1];
  const DType wide = x.dtype == DType::float32 ? x.dtype : args.convolved.dtype;
  check_contiguous(x, "x", layout(x, 2, {}, wide));
  check_contiguous(args.convolved, "convolved", layout(x, 2, {}, args.convolved.dtype));
  if (std::bit_cast<u64>(args.convolved.data) % chunk_bytes != 0)
    fail_value("convolved is not aligned to ", chunk_bytes, " bytes");
  if (args.scales)
    check_contiguous(*args.scales, "scales", layout(x, 0, {2, x.shape[0], 1}, DType::float32));
  if (args.parameters.size() != std::size_t{2} * (block_linears + block_norms) ||
      !std::ranges::all_of(std::span(args.parameters).first(block_linears),
                           &Maybe<TensorView>::has_value) ||
      !gain_of(args, 0) || !gain_of(args, 1) || !gain_of(args, 2))
    fail_value("parameters must be 5 weights, 5 biases, and 3 norms' weights and their biases");
  const i64 hidden = weight_of(args, widening).shape[0];
  if (!TransformerBlock::serves(x.shape[0], channels, hidden)) {
    fail_value("there are ", x.shape[0], " rows, ", channels, " channels and ", hidden,
               " hidden ones; the limits are ", most_rows, ", ", ResidualNorm::max_channels,
               " and ", most_hidden, ", and both widths must be multiples of ", run_length);
  }
  if (args.heads < 1 || channels % args.heads != 0)
    fail_value("heads is ", args.heads, "; it must divide the ", channels, " channels");
  check_product_type(weight_of(args, 0), "the weights");
  const DType stored = weight_of(args, 0).dtype;
  const std::array<i64, block_linears> filters{channels, 3 * channels, channels, hidden, channels};
  for (int layer = 0; layer < block_linears; ++layer) {
    const i64 inputs = layer == narrowing ? hidden : channels;
    check_contiguous(weight_of(args, layer), "a weight",
                     layout(x, 0, {filters[layer], inputs}, stored));
    if (const Maybe<TensorView>& bias = args.parameters[block_linears + layer])
      check_contiguous(*bias, "a bias", layout(x, 0, {filters[layer]}, stored));
  }
}

void BlockOperator::on_cpu(Buffers& buffers) const {
  BlockRunner sizing(nullptr);
  steps_(sizing);
  const cpu::Buffer<char> temporaries(sizing.temporary_bytes());
  BlockRunner runner(buffers, 0, temporaries.data());
  steps_(runner);
}

Prepared BlockOperator::plan(const Limits& limits) const {
  BlockRunner sizing(&limits);
  steps_(sizing);
  Prepared call = blank();
  call.reserve(sizing.temporary_bytes() + sizing.step_bytes, 1);
  call.steps.emplace_back([steps = steps_, bytes = sizing.temporary_bytes()](Buffers& buffers) {
    BlockRunner runner(buffers, bytes, buffers.execution.workspace);
    steps(runner);
  });
  return call;
}

TransformerBlock::TransformerBlock(const Args<TensorView>& args) : BlockOperator(args) {
  outputs = {layout(args.x, 2, {}, args.x.dtype), Kept(args, nullptr).layout_of_all};
  steps_ = [args](BlockRunner& runner) { forward(args, runner); };
}

bool TransformerBlock::serves(i64 rows, i64 channels, i64 hidden) {
  const auto suits = [](i64 width, i64 most) {
    return width > 0 && width <= most && width % run_length == 0;
  };
  return rows <= most_rows && suits(channels, ResidualNorm::max_channels) &&
         suits(hidden, most_hidden);
}

// The RowSums of the first two norms and of the last one, and then the biases that no norm follows.
std::pair<std::vector<i64>, std::vector<int>> TransformerBlockGradient::vector_parts(i64 channels,
                                                                                     i64 hidden) {
  using enum RowSum;
  const auto first = [](RowSum sum) { return static_cast<int>(sum); };
  const auto last = [](RowSum sum) { return row_sums + static_cast<int>(sum); };
  constexpr int biases = 2 * row_sums;
  std::vector<i64> sizes(biases, channels);
  sizes.insert(sizes.end(), {3 * channels, hidden, channels});
  return {sizes,
          {first(of_x), biases, last(of_x), biases + 1, biases + 2,  // the linear layers' biases
           first(of_weight), first(of_next_weight), last(of_next_weight),  // the norms' weights
           first(of_bias), first(of_next_bias), last(of_next_bias)}};
}

TransformerBlockGradient::TransformerBlockGradient(const Args<TensorView>& args)
    : BlockOperator(args.forward) {
  const Block& block = args.forward;
  const TensorView wide = layout(block.x, 2, {}, block.x.dtype);
  check_contiguous(args.gradient, "the gradient", wide);
  check_contiguous(args.kept, "kept", Kept(block, nullptr).layout_of_all);
  const std::vector sizes =
      vector_parts(block.x.shape[1], weight_of(block, widening).shape[0]).first;
  const i64 vectors = std::reduce(sizes.begin(), sizes.end());
  outputs = {wide, layout(wide, 2, {}, block.convolved.dtype),
             layout(wide, 0, {vectors}, DType::float32)};
  for (int layer = 0; args.of_linears && layer < block_linears; ++layer)
    outputs.push_back(layout(weight_of(block, layer), 2, {}, DType::float32));
  steps_ = [args](BlockRunner& runner) { backward(args, runner); };
}

}  // namespace vicino::ops
