#pragma once

#include <array>
#include <cstdlib>
#include <map>
#include <mutex>
#include <optional>
#include <ostream>

#include "call/prepared.hpp"
#include "conv/pack_params.hpp"
#include "cpu/buffer.hpp"
#include "cpu/vector_loops.hpp"
#include "ops/engine_only.hpp"
#include "vicino/conv.hpp"

namespace vicino {

// In ConvLoop's order.
inline constexpr std::array conv_loop_names{"auto",        "direct",    "fma",     "mma",
                                            "stem",        "im2col",    "halo",    "few_pixels",
                                            "few_filters", "depthwise", "grouped", "tf32x3"};

// "tile 128x64x32 with 3 stages and 128 threads on the mma loop"
std::ostream& operator<<(std::ostream& out, const ConvConfig& config);

namespace cpu {

// A weight as the vector loops read it. A caller whose weight stays the same may keep this.
struct PackedWeight {
  std::once_flag once;
  Block values;
};

// One for each part of a call.
class KeptWeights {
 public:
  PackedWeight& of_part(std::int64_t number) {
    const std::lock_guard lock(mutex_);
    return parts_[number];
  }

 private:
  std::mutex mutex_;
  std::map<std::int64_t, PackedWeight> parts_;
};

}  // namespace cpu

struct ConvProblem {
  kernels::Layer layer;
  kernels::ConvParams params;
  kernels::Packing packing;  // what tiles could not read in place
  Device device;
  bool tf32;                // is allowed, and the type is float32
  std::int64_t out_offset;  // in bytes, of a part of a transposed convolution

  kernels::ConvParams writing_to(const Buffers& buffers) const {
    kernels::ConvParams bound = params;
    bound.out.data = buffers.output<char>(0) + out_offset;
    return bound;
  }
};

// Calls `visit` with values of the C++ types that store a convolution's inputs and its output.
template <class Visit>
void with_conv_types(kernels::Type type, Visit&& visit) {
  switch (type) {
    case kernels::Type::int8: return visit(kernels::i8{}, int{});
    case kernels::Type::float16: return visit(kernels::Float16{}, kernels::Float16{});
    case kernels::Type::bfloat16: return visit(kernels::BFloat16{}, kernels::BFloat16{});
    default: return visit(float{}, float{});
  }
}

namespace ops {

kernels::Finish check_finish(Activation activation, double negative_slope, bool bias,
                             bool residual);

// An affine takes the place of a bias: out = activation(sum * affine[0] + affine[1] + residual). It
// is float32 (2, F), with contiguous rows that on a GPU are aligned to 16 bytes.
void check_affine(const TensorView& affine, std::int64_t filters, Device device, bool bias);

// Channels come last if they are nearer together than pixels are. With one channel, only its
// otherwise meaningless stride shows which layout the caller chose.
template <class View>
bool is_channels_last(const View& x) {
  using std::abs;
  const auto step = [&](int from_end) { return abs(x.strides.at(x.rank - from_end)); };
  if (size_from_end(x, 3) <= 1) {
    return size_from_end(x, 1) * size_from_end(x, 2) > 1 && x.strides[x.rank - 3] == 1;
  }
  for (const int axis : {1, 2, 4}) {
    if (axis <= x.rank && size_from_end(x, axis) > 1) return step(3) <= step(axis);
  }
  return step(3) <= size_from_end(x, 3);
}

// A convolution's output, which is channels-last if `x` is.
template <class View>
View output_for(const View& x, const SizeOf<View>& filters, const SizeOf<View>& height,
                const SizeOf<View>& width) {
  const DType dtype = x.dtype == DType::int8 ? DType::int32 : x.dtype;
  if (!is_channels_last(x)) return layout(x, x.rank - 3, {filters, height, width}, dtype);
  View out = layout(x, x.rank - 3, {height, width, filters}, dtype);
  for (auto* axes : {out.shape.data(), out.strides.data()}) {
    std::rotate(axes + out.rank - 3, axes + out.rank - 1, axes + out.rank);
  }
  return out;
}

// As `bind`, for an output that need not be contiguous.
void bind_image(Operator& call, const TensorView& out);

using Sides = std::array<std::int64_t, 2>;  // y, x

// The arguments that both kinds of convolution have.
template <class View>
struct Convolved {
  View x, weight;
  Maybe<View> bias{}, residual{};
  Sides stride{1, 1}, padding{}, dilation{1, 1};
  std::int64_t groups = 1;
  Activation activation = Activation::none;
  double negative_slope = 0.01;
  bool tf32 = false;
  Into<View> out{};  // with any strides
  cpu::KeptWeights* kept = nullptr;
  EngineOnly<View> affine{};  // see check_affine
  VICINO_FIELDS(Convolved, x, weight, bias, residual, stride, padding, dilation, groups, activation,
                negative_slope, tf32, out, kept, affine)

  // The input pixels that the window covers along an axis.
  SizeOf<View> span(int axis) const { return (weight.shape[2 + axis] - 1) * dilation[axis] + 1; }
};

template <class View>
struct ConvArgs {
  Convolved<View> layer;
  bool same_padding = false;
  Maybe<ConvConfig> config{};
  VICINO_FIELDS(ConvArgs, layer, same_padding, config)
};

template <class View>
struct ConvTransposeArgs {
  Convolved<View> layer;
  std::array<SizeOf<View>, 2> output_padding{};  // an input gradient's varies with the image's size
  VICINO_FIELDS(ConvTransposeArgs, layer, output_padding)
};

// From the public API's forms.
ConvArgs<TensorView> conv_of(const ConvInputs& inputs, const ConvOptions& options,
                             const std::optional<ConvConfig>& config = {});
ConvTransposeArgs<TensorView> conv_transpose_of(const ConvInputs& inputs,
                                                const ConvOptions& options);

struct Conv2d final : Operator {
  template <class View>
  using Args = ConvArgs<View>;
  static constexpr OpInfo info{.name = "conv2d", .outputs = {"values"}};

  explicit Conv2d(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    const Convolved<View>& layer = args.layer;
    const auto out_size = [&](int axis) -> SizeOf<View> {
      const SizeOf<View>& size = size_from_end(layer.x, 2 - axis);
      if (args.same_padding) return size;
      return (size + 2 * layer.padding[axis] - layer.span(axis)) / layer.stride[axis] + 1;
    };
    return {output_for(layer.x, layer.weight.shape[0], out_size(0), out_size(1))};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;
  std::vector<Prepared> every_plan(const Limits& limits) const override;

  // For planning and tuning, which refuse a call without images.
  const ConvProblem& work() const;

  std::vector<ConvConfig> configs(std::optional<int> arch) const;
  ConvTuning tune(const TuningProgress& progress) const;

  // One self-contained .cu file for these sizes and strides, without bias and residual.
  std::string source(int arch) const;

  ConvProblem problem{};               // its output has strides, but no data
  std::optional<ConvProblem> simpler;  // which a GPU may run in its place
  std::optional<ConvConfig> config;
  cpu::KeptWeights* kept = nullptr;
};

// Its outputs fall into phases, by their remainders modulo the stride. Each phase is a convolution
// of stride 1 with some of the taps, in reverse, so no inserted zero is ever multiplied.
struct ConvTranspose2d final : Operator {
  template <class View>
  using Args = ConvTransposeArgs<View>;
  static constexpr OpInfo info{.name = "conv_transpose2d", .outputs = {"values"}};

  explicit ConvTranspose2d(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    const Convolved<View>& layer = args.layer;
    const auto out_size = [&](int axis) -> SizeOf<View> {
      return (size_from_end(layer.x, 2 - axis) - 1) * layer.stride[axis] + layer.span(axis) +
             args.output_padding[axis] - 2 * layer.padding[axis];
    };
    return {output_for(layer.x, layer.weight.shape[1] * layer.groups, out_size(0), out_size(1))};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;
  std::vector<Prepared> every_plan(const Limits& limits) const override;

  // For a GPU, `merged` makes one of the phases of windows that tile the output.
  std::vector<ConvProblem> parts(bool merged) const;

  Args<TensorView> args;
};

}  // namespace ops

namespace cpu {
void conv2d(const kernels::Layer& layer, const kernels::ConvParams& params,
            const VectorLoops& loops = *supported_loops().front(), PackedWeight* kept = nullptr);
}

namespace reference {
void conv2d(const ConvProblem& problem);  // one output at a time, summed in double
}

}  // namespace vicino
