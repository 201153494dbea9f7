// Sparse convolution and its weight gradient. The features' gradient is a convolution too: with
// the other side's table, and the weight's first and last axes exchanged.
#pragma once

#include "call/prepared.hpp"
#include "cpu/vector_loops.hpp"
#include "sparse/conv_params.hpp"
#include "voxels/sites.hpp"

namespace vicino {
namespace ops {

// The tables of SitePairs, for the sites that are written and for those that are read.
struct PairTables {
  TensorView written;
  TensorView read;
};

struct SparseConv final : Operator {
  SparseConv(const SparseConvInputs& inputs, const PairTables& tables, Activation activation);

  template <class View>
  static std::vector<View> layouts(const View& weight, const View& written) {
    return {layout(weight, 0, {written.shape[1], weight.shape[0]}, weight.dtype)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;
  std::vector<Prepared> every_plan(const Limits& limits) const override;

  // With `pad_all`, even operands that the tile could read in place are copied.
  Prepared plan_as(const kernels::Tile& tile, bool pad_all = false) const;

  kernels::SparseLayer layer;
  kernels::SparseConvParams params;  // without its output
};

// Its sums have the same bits on every run.
struct SparseWeightGradient final : Operator {
  SparseWeightGradient(const TensorView& features, const TensorView& of_output,
                       const PairTables& tables);

  template <class View>
  static std::vector<View> layouts(const View& features, const View& of_output,
                                   const View& written) {
    return {layout(features, 0, {of_output.shape[1], written.shape[0], features.shape[1]},
                   features.dtype)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  kernels::SparseLayer layer;
  kernels::WeightGradientParams params;  // without its memory
};

// The tiles that a layer may run on, of which the first is the planner's choice.
std::vector<kernels::Tile> sparse_tiles(const kernels::SparseLayer& layer, const Limits& limits);

}  // namespace ops

namespace cpu {

void sparse_conv(const kernels::SparseLayer& layer, const kernels::SparseConvParams& params,
                 const ConvLoops& loops = *supported_loops().front()->conv);

void sparse_weight_gradient(const kernels::SparseLayer& layer,
                            const kernels::WeightGradientParams& params,
                            const ConvLoops& loops = *supported_loops().front()->conv);

}  // namespace cpu
}  // namespace vicino
