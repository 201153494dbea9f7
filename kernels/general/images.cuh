// One thread takes some adjacent elements of the output, and the same in a few rows below them.
#pragma once

#include "general/upsample.hpp"
#include "general/window_pool.hpp"
#include "ptx/launch.cuh"

namespace vicino::kernels {

template <ImageConfig config, class Filter>
VICINO_DEVICE void filter_image(const ImageParams<Filter>& params) {
  constexpr Type type = config.type;
  using Value = Computed<type>;
  constexpr int parts = config.straddles ? config.width : 1, channels = config.width / parts;
  const u32 first = (blockIdx.x * image_threads + threadIdx.x) * config.width;
  u32 numbers[parts];
  int offsets[parts][ImageTrack::count] = {};
  VICINO_UNROLL
  for (int i = 0; i < parts; ++i) numbers[i] = first < params.count ? first + i : 0;
  params.walk.locate(numbers, offsets);

  const Filter& filter = params.filter;
  Plane<type> planes[parts];
  decltype(filter.x.template taps<config.method, Value>(0)) columns[parts];
  VICINO_UNROLL
  for (int i = 0; i < parts; ++i) {
    planes[i] = {static_cast<const Element<type>*>(params.x) + offsets[i][ImageTrack::x],
                 params.row_stride, params.column_stride};
    columns[i] = filter.x.template taps<config.method, Value>(offsets[i][ImageTrack::column]);
  }
  auto* out = static_cast<Element<type>*>(params.out) + offsets[0][ImageTrack::out];
  int row = offsets[0][ImageTrack::row];
  const int end = min(row + params.rows, params.out_height);
  follow_previous_kernel();
  if (first >= params.count) return;

  typename Filter::template Kept<Value, parts, channels> kept;
#pragma unroll 1
  for (; row < end; ++row, out += params.out_row_stride) {
    Value values[config.width];
    filter.template compute<config.method>(
        planes, filter.y.template taps<config.method, Value>(row), columns, kept, values);
    store_values<type>(out, values);
  }
}

}  // namespace vicino::kernels
