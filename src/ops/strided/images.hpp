// What pooling and upsampling share: they are filters, as kernels/general/images.hpp describes.
#pragma once

#include "general/images.hpp"
#include "ops/strided/checks.hpp"

namespace vicino::ops {

struct Images {
  TensorView x, out;

  Images(const TensorView& x, const std::array<std::int64_t, 2>& size, const Into<TensorView>& out);

  // Over the output, with `rows` of it as one element. It has the tracks of ImageTrack.
  Space space(int rows) const;

  kernels::ImageConfig config_for(const kernels::ImageMethod& method) const;

  // Each filter has its own parameters, so the caller instantiates the kernel.
  template <class Filter>
  Prepared plan(const cuda::Module& module, const kernels::ImageConfig& config,
                const Filter& filter) const {
    const Space threads = space(config.rows).in_runs(config.width);
    const auto narrow = [](std::int64_t value) { return static_cast<int>(value); };
    kernels::ImageParams<Filter> params{.x = x.data,
                                        .out = nullptr,
                                        .count = static_cast<kernels::u32>(threads.count()),
                                        .row_stride = narrow(x.strides[2]),
                                        .column_stride = narrow(x.strides[3]),
                                        .out_height = narrow(out.shape[2]),
                                        .out_row_stride = narrow(out.strides[2]),
                                        .filter = filter,
                                        .walk = {}};
    threads.fill(params.walk);
    const int blocks =
        narrow(kernels::ceil_div<std::int64_t>(params.count, kernels::image_threads));
    Prepared call{x.device, {out}};
    call.launch({module}, {blocks, kernels::image_threads}, [params](const Buffers& buffers) {
      auto bound = params;
      bound.out = buffers.output(0);
      return bound;
    });
    return call;
  }
};

}  // namespace vicino::ops
