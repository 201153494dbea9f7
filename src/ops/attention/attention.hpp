// Softmax attention: within runs of rows, with its gradient, and for the engine, on dense batches.
#pragma once

#include "attention/params.hpp"
#include "attention/patches.hpp"
#include "call/prepared.hpp"
#include "cpu/vector_loops.hpp"

namespace vicino {

// What the three operators hand to a back end.
struct AttentionProblem {
  kernels::AttentionParams params{};  // without the outputs' addresses
  kernels::Type type{};
  kernels::Attending grouping{};
  std::optional<kernels::Type> mask_type{};
  bool gradient = false;
  std::optional<kernels::Patches> patches{};  // if so, the runs' tables are still to be made

  kernels::AttentionParams writing_to(const Buffers& buffers) const;

  kernels::AttentionTiles tiles(const Limits& limits) const;

  // Adds the launches to `call`. With `pad_all`, even heads that could be read in place are copied.
  Prepared plan_as(const kernels::AttentionTiles& tiles, const Limits& limits, Prepared call,
                   bool pad_all = false) const;
};

namespace ops {

class AttentionOperator : public Operator {
 public:
  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override {
    return problem.plan_as(problem.tiles(limits), limits, blank());
  }
  std::vector<Prepared> every_plan(const Limits& limits) const override {
    return {problem.plan_as(problem.tiles(limits), limits, blank(), true)};
  }

  AttentionProblem problem;

 protected:
  ~AttentionOperator() = default;
};

template <class View>
struct AttentionArgs {
  View qkv, offsets;
  Maybe<View> order{};
  Maybe<double> scale{};
  // For Point Transformer V3: `offsets` bound the clouds in `order`, which has each row once, and
  // the runs are those clouds' patches. See kernels::Patches.
  Maybe<std::int64_t> patch{};
  bool shrinks = false;
  VICINO_FIELDS(AttentionArgs, qkv, offsets, order, scale, patch, shrinks)
};

// With patches, the most that there can be: a cloud repeats less than a patch, and less than
// itself.
template <class View>
SizeOf<View> places_of(const AttentionArgs<View>& args) {
  using std::min;
  SizeOf<View> listed = (args.order ? *args.order : args.qkv).shape[0];
  if (!args.patch) return listed;
  return listed + min(listed, (args.offsets.shape[0] - 1) * (*args.patch - 1));
}

struct Attention final : AttentionOperator {
  template <class View>
  using Args = AttentionArgs<View>;
  static constexpr OpInfo info{.name = "attention", .outputs = {"values", "log_sums"}};

  explicit Attention(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    const View& qkv = args.qkv;
    return {layout(qkv, 1, {qkv.shape[2], qkv.shape[3]}, qkv.dtype),
            layout(qkv, 0, {qkv.shape[2], places_of(args)}, DType::float32)};
  }
};

template <class View>
struct AttentionGradientArgs {
  AttentionArgs<View> forward;
  View values, log_sums, of_values;
  VICINO_FIELDS(AttentionGradientArgs, forward, values, log_sums, of_values)
};

struct AttentionGradient final : AttentionOperator {
  template <class View>
  using Args = AttentionGradientArgs<View>;
  static constexpr OpInfo info{
      .name = "attention_backward", .outputs = {"of_qkv"}, .contiguous = {"log_sums"}};

  explicit AttentionGradient(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    return {layout(args.forward.qkv, 4, {}, args.forward.qkv.dtype)};
  }
};

// As torch's scaled_dot_product_attention. All have the same batch axes, up to three, and any
// strides. A stride of 0 broadcasts.
template <class View>
struct DenseAttentionArgs {
  View q;              // (..., L, D)
  View k, v;           // (..., S, D)
  Maybe<View> mask{};  // (..., L, S), of any of the three floating types; it is added to the scores
  double scale = 1;
  Into<View> out{};
  VICINO_FIELDS(DenseAttentionArgs, q, k, v, mask, scale, out)
};

struct DenseAttention final : AttentionOperator {
  template <class View>
  using Args = DenseAttentionArgs<View>;
  static constexpr OpInfo info{.name = "dense_attention", .outputs = {"values"}, .in_torch = false};

  explicit DenseAttention(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    return {layout(args.q, args.q.rank, {}, args.q.dtype)};
  }
};

}  // namespace ops

namespace cpu {

// `params` are the problem's, with their outputs.
void attention(const AttentionProblem& problem, const kernels::AttentionParams& params,
               const ConvLoops& loops = *supported_loops().front()->conv);

}  // namespace cpu
}  // namespace vicino
