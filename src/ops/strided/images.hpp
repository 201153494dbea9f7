// What pooling and upsampling share: they are filters, as kernels/general/images.hpp describes.
#pragma once

#include "cpu/image_loops.hpp"
#include "cpu/parallel.hpp"
#include "ops/strided/checks.hpp"

namespace vicino::ops {

struct Images {
  TensorView x, out;

  Images(const TensorView& x, const std::array<std::int64_t, 2>& size, const Into<TensorView>& out);

  // Over the output, with `rows` of it as one element. It has the tracks of ImageTrack.
  Space space(int rows) const;

  kernels::ImageConfig config_for(const kernels::ImageMethod& method) const;

  // A thread that takes several rows finds its place once, and may read an input row once for them.
  // But there must be enough threads left to fill the GPU.
  int rows_for(const kernels::ImageConfig& config, const Limits& limits) const;

  template <class Filter>
  kernels::ImageParams<Filter> params_for(int rows, const Filter& filter, void* to) const {
    const Space elements = space(rows);
    kernels::ImageParams<Filter> params{.x = x.data,
                                        .out = to,
                                        .count = static_cast<kernels::u32>(elements.count()),
                                        .rows = rows,
                                        .row_stride = static_cast<int>(x.strides[2]),
                                        .column_stride = static_cast<int>(x.strides[3]),
                                        .out_height = static_cast<int>(out.shape[2]),
                                        .out_row_stride = static_cast<int>(out.strides[2]),
                                        .filter = filter,
                                        .walk = {}};
    elements.fill(params.walk);
    return params;
  }

  template <class Filter>
  void on_cpu(void (*loop)(const cpu::ImageLines<Filter>&), kernels::FilterKind kind,
              const Filter& filter, void* to) const {
    if (is_empty(out)) return;
    const auto params = params_for(1, filter, to);
    const kernels::i64 length = params.walk.axes[0].size.value, lines = params.count / length;
    const auto step = kernels::ceil_div<kernels::i64>(1 << 14, length);
    cpu::parallel_each(kernels::ceil_div(lines, step), 1, [&](kernels::i64 task) {
      loop({kind, kernel_type(x.dtype), params, static_cast<int>(task * step),
            static_cast<int>(std::min(lines, (task + 1) * step))});
    });
  }

  // `params_type` is the source of ImageParams<Filter>.
  template <class Filter>
  Prepared plan(const kernels::ImageMethod& method, const Filter& filter, const char* params_type,
                const Limits& limits) const {
    using kernels::image_threads;
    const kernels::ImageConfig config = config_for(method);
    const auto params = params_for(rows_for(config, limits), filter, nullptr);
    Prepared call{x.device, {out}};
    call.launch(
        {instantiate("general/images.cuh", config, params_type, {{"filter_image", image_threads}})},
        {static_cast<int>(
             kernels::ceil_div<kernels::i64>(params.count / config.width, image_threads)),
         image_threads},
        [params](const Buffers& buffers) {
          auto bound = params;
          bound.out = buffers.output(0);
          return bound;
        });
    return call;
  }
};

}  // namespace vicino::ops
