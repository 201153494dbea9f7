// Sets up the epilogue of a CPU convolution: its bias, scales, residual and destination.
#pragma once

#include <vector>

#include "ops/conv2d/cpu_images.hpp"

namespace vicino::cpu {

// Results go either straight to the output, or through a staging buffer. Biases and scales are
// copied to arrays that are padded with zeros; a filter's `slot` is its index there.
template <class Out>
class Results {
  using Value = Widened<Out>;

 public:
  Results(const Layer& layer, const ConvParams& params, i64 slots)
      : layer_(layer), params_(params), bias_(slots), scales_(layer.finish.affine ? slots : 0) {}

  void read_bias_and_scale(Run filters, i64 slot) {
    const Strided terms = params_.filter_terms();
    for (int filter = filters.begin; filter < filters.end; ++filter, ++slot) {
      if (layer_.finish.bias) bias_[slot] = widen(terms.at<Out>(0, filter));
      if (!layer_.finish.affine) continue;
      scales_[slot] = terms.at<Value>(0, filter);
      bias_[slot] = terms.at<Value>(1, filter);
    }
  }

  // Results can be written in place within a line of so many pixels. With 0, none can.
  int line_in_place() const {
    const Strides& out = params_.out.strides;
    const Strides& residual = layer_.finish.residual ? params_.residual.strides : out;
    if (!same<Out, Value> || residual.x != out.x) return 0;
    if (layer_.outputs == Outputs::dense) return params_.extent.out_pixels();
    return out.channel == 1 && residual.channel == 1 ? params_.extent.out_width : 0;
  }

  Epilogue<Value> in_place(const Pixel& first, int filter, i64 slot) const {
    const Value* residual =
        layer_.finish.residual ? &params_.residual.at<Value>(first, filter) : nullptr;
    return epilogue(slot, residual, &params_.out.at<Value>(first, filter), params_.out.strides.x);
  }

  // Calls `compute(epilogue)`, whose results for these pixels and filters pass through `buffer`.
  template <class Compute>
  void stage(Run pixels, Run filters, i64 slot, Value* buffer, i64 pitch, Compute compute) const {
    const Extent& extent = params_.extent;
    const auto exchange = [&](const Image& image, auto visit) {
      const int length = line_length(image.strides, extent.out_height, extent.out_width);
      for_each_line(extent, length, pixels, [&](int place, const Pixel& first, int count) {
        pair_up(buffer + place * pitch, pitch, &image.at<Out>(first, filters.begin), image.strides,
                count, filters.end - filters.begin, visit);
      });
    };
    if (layer_.finish.residual) exchange(params_.residual, from_image);
    compute(epilogue(slot, layer_.finish.residual ? buffer : nullptr, buffer, pitch));
    exchange(params_.out, to_image);
  }

 private:
  Epilogue<Value> epilogue(i64 slot, const Value* residual, Value* out, i64 pitch) const {
    return {.bias = &bias_[slot],
            .scales = scales_.empty() ? nullptr : &scales_[slot],
            .activation = layer_.finish.activation,
            .slope = layer_.finish.slope,
            .residual = residual,
            .out = out,
            .pitch = pitch};
  }

  const Layer& layer_;
  const ConvParams& params_;
  std::vector<Value> bias_;
  std::vector<Value> scales_;
};

}  // namespace vicino::cpu
