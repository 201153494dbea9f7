// out = activation(sum + bias + residual), rounded once.
#pragma once

#include "conv/params.hpp"
#include "ptx/convert.hpp"

namespace vicino::kernels {

// For `count` adjacent filters of any pixel. Those past the last of `span` filters are dropped.
template <Layer layer, int count, int span = layer.filters>
class Epilogue {
  using Out = Stored<layer.output_type()>;
  using Sums = Pack<Widened<Out>, count>;

 public:
  // `filter` counts from the group's first, and is a multiple of `count`.
  VICINO_DEVICE Epilogue(const ConvParams& params, int group, int filter)
      : params_(params), channel_(group * span + filter), filters_left_(span - filter) {
    VICINO_UNROLL
    for (int i = 0; i < count; ++i) {
      if (layer.bias && exists(i)) bias_.at[i] = widen(params.bias.at<Out>({}, channel_ + i));
    }
  }

  VICINO_DEVICE void store(int pixel, Sums sums) const {
    if (!exists(0)) return;
    if constexpr (layer.dense_output && count > 1 && span % count == 0) {
      using Pairs = Pack<Pack<Out, 2>, count / 2>;
      const i64 at = i64{pixel} * (layer.all_filters() / count) + channel_ / count;
      Pack<Out, count> residual{};
      if constexpr (layer.residual) {
        residual = static_cast<const Pack<Out, count>*>(params_.residual.data)[at];
      }
      Pairs pairs;
      VICINO_UNROLL
      for (int i = 0; i < count; i += 2) {
        pairs.at[i / 2] = narrow_pair<Out>(finish(sums, i, residual.at[i]),
                                           finish(sums, i + 1, residual.at[i + 1]));
      }
      static_cast<Pairs*>(params_.out.data)[at] = pairs;
    } else {
      const Pixel at = Pixel::numbered(pixel, params_.extent.out_height, params_.extent.out_width);
      VICINO_UNROLL
      for (int i = 0; i < count; ++i) {
        if (!exists(i)) break;
        const Out residual = layer.residual ? params_.residual.at<Out>(at, channel_ + i) : Out{};
        params_.out.at<Out>(at, channel_ + i) = narrow<Out>(finish(sums, i, residual));
      }
    }
  }

 private:
  VICINO_DEVICE bool exists(int i) const { return (span % count == 0 ? 0 : i) < filters_left_; }

  VICINO_DEVICE auto finish(const Sums& sums, int i, Out residual) const {
    return finish_sum<layer.finish()>(sums.at[i], bias_.at[i], widen(residual));
  }

  const ConvParams& params_;
  int channel_;
  int filters_left_;
  Sums bias_{};
};

}  // namespace vicino::kernels
