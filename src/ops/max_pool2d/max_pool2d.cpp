#include "ops/max_pool2d/max_pool2d.hpp"

#include <bit>
#include <climits>

#include "cpu/parallel.hpp"
#include "ops/conv2d/conv2d.hpp"

namespace vicino {

using namespace kernels;

ops::MaxPool2d::MaxPool2d(const Args<TensorView>& args) {
  if (!args.out) fail_value("out is missing; max_pool2d takes its output's size from it");
  const TensorView& x = args.x;
  const TensorView& out = *args.out;
  check_tensor(x, "x", x.device, "x");
  check_tensor(out, "out", x.device, "x");
  const int chunk = chunk_bytes / size_of(x.dtype);
  // The step between pixels, if it is one step and whole chunks; otherwise 0.
  const auto pitch_of = [&](const TensorView& image) -> i64 {
    i64 pitch = 0;
    i64 pixels = 1;
    for (const int axis : {3, 2, 0}) {
      if (image.shape[axis] == 1) continue;
      if (pixels == 1) pitch = image.strides[axis];
      if (pitch <= 0 || image.strides[axis] != pixels * pitch) return 0;
      pixels *= image.shape[axis];
    }
    if (pixels == 1) pitch = image.shape[1];
    const bool aligned = std::bit_cast<u64>(image.data) % chunk_bytes == 0 && pitch % chunk == 0;
    return aligned && image.strides[1] == 1 && pixels * pitch / chunk < INT_MAX ? pitch : 0;
  };
  if (x.rank != 4 || out.rank != 4 || !is_floating(x.dtype) || x.dtype == DType::float64 ||
      out.dtype != x.dtype || out.shape[0] != x.shape[0] || out.shape[1] != x.shape[1] ||
      is_empty(x) || pitch_of(x) == 0 || pitch_of(out) != x.shape[1]) {
    fail_value("x has shape ", shape_of(x), " and out ", shape_of(out),
               "; both must be channels-last, of one type, and in whole chunks");
  }
  const auto axis = [&](int i) {
    return Axis{check_size(args.size[i], "size", 1, 1024),
                check_size(args.stride[i], "stride", 1, 1024), 1};
  };
  const auto pad = [&](int i) {
    return check_size(args.padding[i], "padding", 0, args.size[i] / 2);
  };
  const auto narrow = [](std::int64_t value) { return static_cast<int>(value); };
  device = x.device;
  outputs = {out};
  window = {kernel_type(x.dtype), axis(0), axis(1)};
  params = {{narrow(x.shape[0]), narrow(x.shape[2]), narrow(x.shape[3]), narrow(out.shape[2]),
             narrow(out.shape[3]), pad(0), pad(1)},
            static_cast<u32>(x.shape[1] / chunk),
            static_cast<u32>(pitch_of(x) / chunk),
            x.data,
            out.data};
}

void ops::MaxPool2d::on_cpu(Buffers& /*buffers*/) const {
  with_conv_types(window.type, [&]<class Out>(auto, Out) {
    if constexpr (!same<Out, int>) {
      cpu::parallel_each(
          i64{params.all_chunks()}, 1 << 12,
          [bound = params, shape = window](u32 number) { bound.pool<Out>(shape, number); });
    }
  });
}

Prepared ops::MaxPool2d::plan(const Limits& /*limits*/) const {
  Prepared call = blank();
  call.launch(
      {instantiate("conv/max_pool.cuh", window, "MaxPoolParams", {{"max_pool", max_pool_threads}})},
      {static_cast<int>(ceil_div<u32>(params.all_chunks(), max_pool_threads)), max_pool_threads},
      [bound = params](const Buffers&) { return bound; });
  return call;
}

}  // namespace vicino
