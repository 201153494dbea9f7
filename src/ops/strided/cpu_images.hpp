// Runs a filter of kernels/general/images.hpp on the CPU.
#pragma once

#include "cpu/element_loops.hpp"
#include "cpu/parallel.hpp"
#include "ops/strided/images.hpp"

namespace vicino::ops {

template <kernels::ImageMethod method, kernels::Type type, class Filter>
void filter_images(const Images& images, const Filter& filter, void* to) {
  using namespace kernels;
  using Value = Computed<type>;
  const auto taps_of = [](const auto& side) {
    std::vector<decltype(side.template taps<method, Value>(0))> all(side.output);
    for (int at = 0; at < side.output; ++at) all[at] = side.template taps<method, Value>(at);
    return all;
  };
  const auto rows = taps_of(filter.y), columns = taps_of(filter.x);
  const Space space = images.space(1);
  const Space::Axis& inner = space.axes[0];
  const bool along_channels =
      inner.strides[ImageTrack::x] == 1 && inner.strides[ImageTrack::out] == 1;
  Walk<ImageTrack::count> walk{};
  space.fill(walk);
  const auto length = static_cast<int>(inner.size);
  const auto row_stride = static_cast<int>(images.x.strides[2]);
  const auto column_stride = static_cast<int>(images.x.strides[3]);

  cpu::parallel_each(space.count() / length, ceil_div<i64>(1 << 13, length), [&, filter](i64 line) {
    const auto first = walk.locate(static_cast<u32>(line * length));
    const auto step = walk.axes[0];
    const auto compute = [&]<int width>(int i) {
      const auto offset = [&](int track) { return first.of[track] + i * step.strides[track]; };
      const Plane<type> plane{
          static_cast<const Element<type>*>(images.x.data) + offset(ImageTrack::x), row_stride,
          column_stride};
      Value values[width];
      filter.template compute<method>(plane, rows[offset(ImageTrack::row)],
                                      columns[offset(ImageTrack::column)], values);
      store_values<type>(static_cast<Element<type>*>(to) + offset(ImageTrack::out), values);
    };
    int i = 0;
    if constexpr (is_float(type)) {
      for (; along_channels && i + 16 <= length; i += 16) compute.template operator()<16>(i);
    }
    for (; i < length; ++i) compute.template operator()<1>(i);
  });
}

template <kernels::FilterKind kind, class Filter>
void filter_on_cpu(const Images& images, const Filter& filter, void* to) {
  if (is_empty(images.out)) return;
  constexpr bool selects = kind == kernels::FilterKind::max || kind == kernels::FilterKind::nearest;
  cpu::with_type(kernel_type(images.x.dtype), [&]<kernels::Type type> {
    if constexpr (selects || is_float(type))
      filter_images<kernels::ImageMethod{kind}, type>(images, filter, to);
  });
}

}  // namespace vicino::ops
