#include "ops/pool2d/pool2d.hpp"

#include <climits>

namespace vicino::ops {

using namespace kernels;

Pool2d::Pool2d(const Args<TensorView>& args)
    : images(args.x, args.output_size, args.out),
      kind(args.kind == PoolKind::max ? FilterKind::max : FilterKind::mean) {
  device = args.x.device;
  outputs = {images.out};
  check_choice<int>(args.kind, PoolKind::mean, "kind", "PoolKind");
  if (kind == FilterKind::mean) check_floating(args.x.dtype, "x");
  const auto side = [&](int i) {
    WindowPool::Side side{.input = static_cast<int>(args.x.shape[2 + i]),
                          .output = static_cast<int>(args.output_size[i]),
                          .size = 0,
                          .stride = 1,
                          .padding = 0,
                          .dilation = 1,
                          .counts_padding = args.count_padding};
    if (args.adaptive) return side;
    constexpr int largest = 1 << 24;
    side.size = check_size(args.size[i], "size", 1, largest);
    side.stride = check_size(args.stride[i], "stride", 1, largest);
    side.dilation =
        check_size(args.dilation[i], "dilation", 1, kind == FilterKind::mean ? 1 : largest);
    side.padding =
        check_size(args.padding[i], "padding", 0,
                   std::min<i64>(largest, ((side.size - 1) * i64{side.dilation} + 1) / 2));
    // torch starts no window after the padding that follows the image.
    check_size(side.output, "output_size", 0, ceil_div(side.input + 2 * side.padding, side.stride));
    return side;
  };
  if (args.divisor == 0) fail_value("divisor is 0; it must be another number, or absent");
  pool = {side(0), side(1), check_size(args.divisor.value_or(0), "divisor", INT_MIN, INT_MAX)};
}

void Pool2d::on_cpu(Buffers& buffers) const {
  images.on_cpu(cpu::image_loops().pool, kind, pool, buffers.output(0));
}

Prepared Pool2d::plan(const Limits& limits) const {
  constexpr int most_unrolled = 25;
  const bool unrolls = i64{pool.y.size} * pool.x.size <= most_unrolled;
  return images.plan(unrolls ? ImageMethod{kind, pool.y.size, pool.x.size} : ImageMethod{kind},
                     pool, "ImageParams<WindowPool>", limits);
}

}  // namespace vicino::ops
