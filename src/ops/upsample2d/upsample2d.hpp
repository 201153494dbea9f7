// Resizes an image, with torch's index arithmetic.
#pragma once

#include "general/upsample.hpp"
#include "ops/strided/images.hpp"

namespace vicino::ops {

template <class View>
struct Upsample2dArgs {
  View x;  // (N, C, H, W)
  kernels::UpsampleKind kind = kernels::UpsampleKind::nearest;
  std::array<SizeOf<View>, 2> output_size{};
  bool align_corners = false;
  Maybe<std::array<double, 2>> scales{};  // output over input, in place of the ratio of the sizes
  Into<View> out{};
  VICINO_FIELDS(Upsample2dArgs, x, kind, output_size, align_corners, scales, out)
};

struct Upsample2d final : Operator {
  template <class View>
  using Args = Upsample2dArgs<View>;
  static constexpr OpInfo info{.name = "upsample2d", .outputs = {"values"}, .in_torch = false};

  explicit Upsample2d(const Args<TensorView>& args);

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  Images images;
  kernels::FilterKind kind;
  kernels::Upsample upsample{};
};

}  // namespace vicino::ops
