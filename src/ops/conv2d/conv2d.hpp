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
#include "vicino/conv.hpp"

namespace vicino {

// In ConvLoop's order.
inline constexpr std::array conv_loop_names{"auto",   "direct", "fma",       "mma",    "stem",
                                            "im2col", "halo",   "depthwise", "grouped"};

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
    kernels::ConvParams own = params;
    own.out.data = buffers.output<char>(0) + out_offset;
    return own;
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

// With `into`, it writes there, whatever its strides.
struct Conv2d final : Operator {
  Conv2d(const ConvInputs& inputs, const ConvOptions& options,
         const std::optional<ConvConfig>& config = {}, const std::optional<TensorView>& into = {});

  template <class View>
  static std::vector<View> layouts(const View& x, const View& weight, const ConvOptions& options) {
    const auto out_size = [&](int axis) -> SizeOf<View> {
      if (options.same_padding) return size_from_end(x, 2 - axis);
      const auto window = (weight.shape[2 + axis] - 1) * options.dilation[axis] + 1;
      return (size_from_end(x, 2 - axis) + 2 * options.padding[axis] - window) /
                 options.stride[axis] +
             1;
    };
    return {output_for(x, weight.shape[0], out_size(0), out_size(1))};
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

  ConvProblem problem{};  // its output has strides, but no data
  std::optional<ConvConfig> config;
  cpu::KeptWeights* kept = nullptr;
};

// Its outputs fall into phases, by their remainders modulo the stride. Each phase is a convolution
// of stride 1 with some of the taps, in reverse, so no inserted zero is ever multiplied.
struct ConvTranspose2d final : Operator {
  ConvTranspose2d(const ConvInputs& inputs, const ConvOptions& options,
                  const std::optional<TensorView>& into = {});

  // The output padding is given apart, since an input gradient's varies with the image's size.
  template <class View>
  static std::vector<View> layouts(const View& x, const View& weight, const ConvOptions& options,
                                   const std::array<SizeOf<View>, 2>& output_padding) {
    const auto out_size = [&](int axis) -> SizeOf<View> {
      return (size_from_end(x, 2 - axis) - 1) * options.stride[axis] +
             (weight.shape[2 + axis] - 1) * options.dilation[axis] + output_padding[axis] +
             (1 - 2 * options.padding[axis]);
    };
    return {output_for(x, weight.shape[1] * options.groups, out_size(0), out_size(1))};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;
  std::vector<Prepared> every_plan(const Limits& limits) const override;

  // For a GPU, `merged` makes one of the phases of windows that tile the output.
  std::vector<ConvProblem> parts(bool merged) const;

  ConvInputs inputs;
  ConvOptions options;
  cpu::KeptWeights* kept = nullptr;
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
