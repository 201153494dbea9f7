// One thread takes some channels of one pixel, or of a few pixels above each other.
#pragma once

#include "general/upsample.hpp"
#include "general/window_pool.hpp"
#include "ptx/launch.cuh"

namespace vicino::kernels {

template <ImageConfig config, class Filter>
VICINO_DEVICE void filter_image(const ImageParams<Filter>& params) {
  constexpr Type type = config.type;
  using Value = Computed<type>;
  const u32 number = blockIdx.x * image_threads + threadIdx.x;
  const auto [offsets] = params.walk.locate(min(number, params.count - 1));
  const Plane<type> plane{static_cast<const Element<type>*>(params.x) + offsets[ImageTrack::x],
                          params.row_stride, params.column_stride};
  const auto columns =
      params.filter.x.template taps<config.method, Value>(offsets[ImageTrack::column]);
  follow_previous_kernel();
  if (number >= params.count) return;

  typename Filter::template Kept<Value, config.width> kept;
  Value values[config.rows][config.width];
  VICINO_UNROLL
  for (int r = 0; r < config.rows; ++r) {
    const int row = min(offsets[ImageTrack::row] + r, params.out_height - 1);
    params.filter.template compute<config.method>(
        plane, params.filter.y.template taps<config.method, Value>(row), columns, kept, values[r]);
  }
  auto* out = static_cast<Element<type>*>(params.out) + offsets[ImageTrack::out];
  VICINO_UNROLL
  for (int r = 0; r < config.rows; ++r) {
    if (r == 0 || offsets[ImageTrack::row] + r < params.out_height)
      store_values<type>(out + r * params.out_row_stride, values[r]);
  }
}

}  // namespace vicino::kernels
