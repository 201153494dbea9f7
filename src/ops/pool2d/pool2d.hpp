// The maximum or the mean over windows of an image.
#pragma once

#include "general/window_pool.hpp"
#include "ops/strided/images.hpp"

namespace vicino::ops {

template <class View>
struct Pool2dArgs {
  View x;  // (N, C, H, W)
  kernels::PoolKind kind = kernels::PoolKind::max;
  std::array<std::int64_t, 2> size{1, 1}, stride{1, 1}, padding{}, dilation{1, 1};
  std::array<SizeOf<View>, 2> output_size{};  // it says whether a last, partial window counts
  bool adaptive = false;                      // the windows follow from the two sizes alone
  bool count_padding = true;                  // in the divisor of a mean
  Maybe<std::int64_t> divisor{};
  Into<View> out{};
  VICINO_FIELDS(Pool2dArgs, x, kind, size, stride, padding, dilation, output_size, adaptive,
                count_padding, divisor, out)
};

struct Pool2d final : Operator {
  template <class View>
  using Args = Pool2dArgs<View>;
  static constexpr OpInfo info{.name = "pool2d", .outputs = {"values"}, .in_torch = false};

  explicit Pool2d(const Args<TensorView>& args);

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  Images images;
  kernels::FilterKind kind;
  kernels::WindowPool pool{};
};

}  // namespace vicino::ops
