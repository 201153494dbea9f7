// The autotuner's kernels, which make its inputs and compute the reference result.
#pragma once

#include "conv/plain.hpp"
#include "tile/epilogue.hpp"
#include "tune/compare.cuh"

namespace vicino::kernels {

template <class T>
VICINO_DEVICE void fill(const VerifyParams& params) {
  for_each_index(params.size, [&](u64 i) {
    u64 bits = (i + (u64{params.seed} << 48)) * 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 29) * 0xbf58476d1ce4e5b9;
    const auto random = static_cast<u32>(bits >> 32);
    Widened<T> value = static_cast<int>(random % 3) - 1;
    if (params.noise)
      value = static_cast<int>(random) * (same<Widened<T>, int> ? 0x1p-25F : 0x1p-31F);
    static_cast<T*>(params.buffer)[i] = narrow<T>(value);
  });
}

template <Layer layer>
VICINO_DEVICE void fill_input(const VerifyParams& params) {
  fill<Stored<layer.type>>(params);
}

template <Layer layer>
VICINO_DEVICE void fill_addend(const VerifyParams& params) {
  fill<Stored<layer.output_type()>>(params);
}

template <Layer layer>
VICINO_DEVICE void plain_conv(const VerifyParams& params) {
  using Out = Stored<layer.output_type()>;
  const Extent& extent = params.conv.extent;
  // A warp takes a few pixels and a few filters, so that its lanes share most of their loads.
  const u64 columns = 8 * constant<layer>().all_filters();
  for_each_index(ceil_div(extent.out_pixels(), 8) * columns, [&](u64 i) {
    const auto pixel = static_cast<int>(i / columns * 8 + i % 8);
    const auto filter = static_cast<int>(i % columns / 8);
    if (pixel >= extent.out_pixels()) return;
    const Pixel at = Pixel::numbered(pixel, extent.out_height, extent.out_width);
    const auto sum = plain_sum<Widened<Out>, Stored<layer.type>, Out>(constant<layer>(),
                                                                      params.conv, at, filter);
    params.conv.out.at<Out>(at, filter) = narrow<Out>(activate_for<layer.finish, Out>(sum));
  });
}

}  // namespace vicino::kernels
