// out = activation(sum * scale + bias + residual), rounded once.
#pragma once

#include "conv/params.hpp"
#include "ptx/address.cuh"
#include "ptx/convert.hpp"

namespace vicino::kernels {

// Reverses the tile order of a layer between two dense ones, which run from the first pixel to the
// last. Each of the three then starts with what the one before has left in L2.
VICINO_DEVICE u32 block_from_the_end() { return gridDim.x - 1 - blockIdx.x; }

// For `count` adjacent filters of any pixel. Those past the last of `span` filters are dropped.
template <Layer layer, int count, int span = layer.filters>
class Epilogue {
  using Out = Stored<layer.output_type()>;
  using Sums = Pack<Widened<Out>, count>;

 public:
  // `filter` counts from the group's first, and is a multiple of `count`.
  VICINO_DEVICE Epilogue(const ConvParams& params, int group, int filter)
      : params_(params), channel_(group * span + filter), filters_left_(span - filter) {
    const auto channel = [&](int i) { return constant<layer>().channel_of(channel_ + i); };
    if constexpr (span % count == 0 && layer.out_channels() % count == 0) {
      if (exists(0)) terms_.load_run(params.filter_terms(), channel(0));
    } else {
      VICINO_UNROLL
      for (int i = 0; i < count; ++i) {
        if (exists(i)) terms_.load(i, params.filter_terms(), channel(i));
      }
    }
  }

  VICINO_DEVICE void store(int pixel, const Sums& sums) const {
    store(constant<layer>().window(params_.extent, pixel), sums);
  }

  VICINO_DEVICE void store(const Pixel& window, const Sums& sums) const {
    if (!exists(0)) return;
    const auto in = [&](const Image& image, int i) { return place_in(image, window, i); };
    if constexpr (layer.outputs != Outputs::strided && count > 1 && span % count == 0) {
      using Pairs = Pack<Pack<Out, 2>, count / 2>;
      Pack<Out, count> residual{};
      if constexpr (layer.finish.residual)
        residual = *reinterpret_cast<const Pack<Out, count>*>(in(params_.residual, 0));
      Pairs pairs;
      VICINO_UNROLL
      for (int i = 0; i < count; i += 2) {
        pairs.at[i / 2] = narrow_pair<Out>(finish(sums, i, residual.at[i]),
                                           finish(sums, i + 1, residual.at[i + 1]));
      }
      *reinterpret_cast<Pairs*>(in(params_.out, 0)) = pairs;
    } else {
      VICINO_UNROLL
      for (int i = 0; i < count; ++i) {
        if (!exists(i)) break;
        const Out residual = layer.finish.residual ? *in(params_.residual, i) : Out{};
        *in(params_.out, i) = narrow<Out>(finish(sums, i, residual));
      }
    }
  }

  // For 16-bit results that are finished already.
  template <class Rounded>
  VICINO_DEVICE void store(const Pixel& window, const Pack<Rounded, count>& values) const {
    static_assert(same<Rounded, Out> && layer.outputs != Outputs::strided);
    if (exists(0)) *reinterpret_cast<Pack<Out, count>*>(place_in(params_.out, window, 0)) = values;
  }

 private:
  VICINO_DEVICE Out* place_in(const Image& image, const Pixel& window, int i) const {
    if constexpr (layer.outputs == Outputs::dense) {
      const Extent& extent = params_.extent;
      const u32 pixel = (window.image * extent.out_height + window.y) * extent.out_width + window.x;
      const void* row = global_row(static_cast<Out*>(image.data) + channel_, pixel,
                                   image.strides.x * sizeof(Out));
      return static_cast<Out*>(const_cast<void*>(row)) + i;
    } else {
      return &constant<layer>().template result<Out>(image, window, channel_ + i);
    }
  }

  VICINO_DEVICE bool exists(int i) const { return (span % count == 0 ? 0 : i) < filters_left_; }

  VICINO_DEVICE auto finish(const Sums& sums, int i, Out residual) const {
    return terms_.finished(i, sums.at[i], residual);
  }

  const ConvParams& params_;
  int channel_;
  int filters_left_;
  FilterTerms<layer.finish, Out, count> terms_;
};

}  // namespace vicino::kernels
