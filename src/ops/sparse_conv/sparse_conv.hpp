// Sparse convolution and its weight gradient. The features' gradient is a convolution too: with
// the other side's table, and the weight's first and last axes exchanged.
#pragma once

#include "call/prepared.hpp"
#include "cpu/vector_loops.hpp"
#include "ops/engine_only.hpp"
#include "sparse/conv_params.hpp"
#include "voxels/sites.hpp"

namespace vicino {

// A block's static shared memory at most, and what the GPU keeps for it.
inline constexpr int sparse_static_bytes = 3072;

namespace ops {

inline constexpr int max_sparse_width = 1 << 16;  // channels or filters

// Where a plan that is part of a larger call finds its memory.
struct PartOfCall {
  // A convolution's features, or a weight gradient's `gradient`, if an earlier step leaves them in
  // the workspace, in rows of whole chunks.
  std::optional<std::size_t> rows_in_scratch{};
  int output = 0;
  // A weight gradient's lists of pairs, if they outlast the call: the output that gets them, or
  // those of an earlier call on the same table.
  std::variant<std::monostate, int, int*> lists{};
};

// The tables of SitePairs, for the sites that are written and for those that are read.
template <class View>
struct PairTables {
  View written, read;
  bool submanifold = false;  // they are one table, which the inputs read with mirrored taps
  bool mirrored = false;     // the taps of `written` are the weight's in the opposite order
  // SitePairs' `earlier`, for the side whose sites repeat. The tables say all that a convolution
  // needs, but its transpose, which is the features' gradient, is then no convolution.
  Maybe<View> earlier_written{}, earlier_read{};
  VICINO_FIELDS(PairTables, written, read, submanifold, mirrored, earlier_written, earlier_read)
};

// On a GPU, a table of pairs is followed by its schedule.
template <class View>
SizeOf<View> taps_of(const View& table) {
  return table.device.is_cuda() ? kernels::Schedule::taps_in(table.shape[0]) : table.shape[0];
}

template <class View>
struct SparseConvArgs {
  View features, weight;
  Maybe<View> bias{}, residual{};
  PairTables<View> map;
  Activation activation = Activation::none;
  double negative_slope = 0.01;
  EngineOnly<View> affine{};  // as conv2d's
  VICINO_FIELDS(SparseConvArgs, features, weight, bias, residual, map, activation, negative_slope,
                affine)
};

struct SparseConv final : Operator {
  template <class View>
  using Args = SparseConvArgs<View>;
  static constexpr OpInfo info{.name = "sparse_conv", .outputs = {"values"}};

  explicit SparseConv(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    const View& weight = args.weight;
    return {layout(weight, 0, {args.map.written.shape[1], weight.shape[0]}, weight.dtype)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;
  std::vector<Prepared> every_plan(const Limits& limits) const override;

  void plan_into(Prepared& call, const Limits& limits, const PartOfCall& part) const;

  // With `pad_all`, even operands that the tile could read in place are copied.
  Prepared plan_as(const kernels::Tile& tile, const Limits& limits, bool pad_all = false) const;

  // Too few to fill the GPU with large tiles.
  bool has_few_rows(const Limits& limits) const;

  TileTuning tune(const TuningProgress& progress) const;

  kernels::SparseLayer layer;
  kernels::SparseConvParams params;  // without its output
  kernels::Schedule schedule;        // on a GPU
  bool mirrored;

 private:
  void add_launches(Prepared& call, const kernels::Tile& tile, const Limits& limits,
                    const PartOfCall& part, bool pad_all) const;
};

template <class View>
struct SparseWeightGradientArgs {
  View features;
  View gradient;  // of the values
  PairTables<View> map;
  VICINO_FIELDS(SparseWeightGradientArgs, features, gradient, map)
};

// Its sums have the same bits on every run.
struct SparseWeightGradient final : Operator {
  template <class View>
  using Args = SparseWeightGradientArgs<View>;
  static constexpr OpInfo info{.name = "sparse_weight_gradient", .outputs = {"of_weight"}};

  explicit SparseWeightGradient(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    const View& features = args.features;
    return {layout(features, 0,
                   {args.gradient.shape[1], taps_of(args.map.written), features.shape[1]},
                   features.dtype)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;
  // The sums run beside the last launch that `add_other_work` adds, which must wait as usual.
  void plan_into(Prepared& call, const Limits& limits, const PartOfCall& part,
                 const std::function<void()>& add_other_work = {}) const;

  // In int32: each tap's number of pairs, then room for their outputs, and for their inputs.
  std::int64_t list_entries() const {
    return layer.taps * (1 + 2 * std::int64_t{params.pairs.rows});
  }

  kernels::SparseLayer layer;
  kernels::WeightGradientParams params;  // without its memory
};

// The tiles that a layer may run on, of which the first is the planner's choice.
std::vector<kernels::Tile> sparse_tiles(const kernels::SparseLayer& layer, const Limits& limits,
                                        bool few_rows);

// That a tile's thread needs. On wgmma, tf32x3 holds all its short sums at once.
inline int least_registers(const kernels::Tile& tile) {
  if (!tile.b_in_parts()) return tile.sums_per_thread() + 32;
  return 2 * tile.sums_per_thread() + 16 * tile.held_short_sums() + 16;
}

// The tuned one, if there is one.
kernels::Tile chosen_tile(const kernels::SparseLayer& layer, const Limits& limits, bool few_rows);

kernels::Tile weight_gradient_tile(const kernels::SparseLayer& layer, const Limits& limits);

}  // namespace ops

namespace cpu {

void sparse_conv(const kernels::SparseLayer& layer, const kernels::SparseConvParams& params,
                 const ConvLoops& loops = *supported_loops().front()->conv);

void sparse_weight_gradient(const kernels::SparseLayer& layer,
                            const kernels::WeightGradientParams& params,
                            const ConvLoops& loops = *supported_loops().front()->conv);

}  // namespace cpu
}  // namespace vicino
