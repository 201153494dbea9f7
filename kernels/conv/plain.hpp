// One output of a convolution, by its definition. The references on the host and on the device
// both run this; no fast path does.
#pragma once

#include "conv/params.hpp"
#include "ptx/convert.hpp"

namespace vicino::kernels {

// The sum before the activation, taken in `Sum`.
template <class Sum, class T, class Out>
VICINO_INLINE Sum plain_sum(const Layer& layer, const ConvParams& params, const Pixel& out,
                            int filter) {
  const Extent& extent = params.extent;
  const int first_channel = filter / layer.filters * layer.channels;
  Sum sum = 0;
  for (int ty = 0; ty < layer.y.taps; ++ty) {
    for (int tx = 0; tx < layer.x.taps; ++tx) {
      const int y = out.y * layer.y.stride - extent.pad_top + ty * layer.y.dilation;
      const int x = out.x * layer.x.stride - extent.pad_left + tx * layer.x.dilation;
      if (y < 0 || y >= extent.height || x < 0 || x >= extent.width) continue;
      for (int c = 0; c < layer.channels; ++c) {
        sum += static_cast<Sum>(widen(params.x.at<T>({out.image, y, x}, first_channel + c))) *
               static_cast<Sum>(widen(layer.weight<T>(params.weight, {filter, ty, tx}, c)));
      }
    }
  }
  const int channel = layer.channel_of(filter);
  if (layer.finish.affine) {
    const Strided affine = params.filter_terms();
    sum = sum * affine.at<float>(0, channel) + affine.at<float>(1, channel);
  }
  if (layer.finish.bias) sum += widen(params.bias.at<Out>({}, channel));
  if (layer.finish.residual) sum += widen(layer.result<Out>(params.residual, out, filter));
  return sum;
}

}  // namespace vicino::kernels
