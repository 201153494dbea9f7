// A pointwise expression, which the configuration holds and the compiler unrolls.
#pragma once

#include "general/pointwise.hpp"
#include "ptx/launch.cuh"
#include "tile/epilogue.hpp"

namespace vicino::kernels {

// A value of any computed type. The members that no instruction uses take no register.
struct Register {
  float float32;
  double float64;
  int int32;
  i64 int64;

  template <Type type>
  VICINO_DEVICE Computed<type>& as() {
    if constexpr (computed_type(type) == Type::float32) return float32;
    if constexpr (computed_type(type) == Type::float64) return float64;
    if constexpr (computed_type(type) == Type::int32) return int32;
    if constexpr (computed_type(type) == Type::int64) return int64;
  }
};

// With `skips_rounding`, a 16-bit float becomes float32.
VICINO_DEVICE constexpr Type unrounded(Type type, bool skips_rounding) {
  return skips_rounding && is_float(type) ? computed_type(type) : type;
}

template <PointwiseConfig config, int number>
inline constexpr int packed_step = config.steps[number];

// One thread's `repeats` runs of `width` adjacent elements.
template <PointwiseConfig config, int width, int repeats>
class Evaluation {
 public:
  // Runs that start at `end` or later repeat the first element's work, and store nothing.
  VICINO_DEVICE Evaluation(const PointwiseParams& params, u32 first, u32 end) : params_(params) {
    u32 numbers[repeats * located];
    VICINO_UNROLL
    for (int r = 0; r < repeats; ++r) {
      const u32 number = first + r * width * blockDim.x;
      stores_[r] = number < end;
      firsts_[r] = stores_[r] ? number : 0;
      VICINO_UNROLL
      for (int i = 0; i < located; ++i) numbers[r * located + i] = firsts_[r] + i;
    }
    params.walk.locate(numbers, offsets_);
    if constexpr (config.tiled) {
      VICINO_UNROLL
      for (int r = 0; r < repeats; ++r) {
        if (offsets_[r][config.tracks - 1] < params.limit) continue;
        stores_[r] = false;
        VICINO_UNROLL
        for (int track = 0; track < config.tracks; ++track) offsets_[r][track] = 0;
      }
    }
  }

  // All loads come before the first store, since the output may be an operand.
  VICINO_DEVICE void run() {
    follow_previous_kernel();
    evaluate<0>();
    constexpr Type type = Step::unpack(packed_step<config, config.length - 1>).type;
    auto* out = reinterpret_cast<Element<type>*>(params_.starts[0]);
    VICINO_UNROLL
    for (int r = 0; r < repeats; ++r) {
      Computed<type> results[width];
      VICINO_UNROLL
      for (int i = 0; i < width; ++i)
        results[i] = values_[config.length - 1][r * width + i].template as<type>();
      if (stores_[r]) store_values<type>(out + offset<0>(r, 0), results);
    }
  }

 private:
  static constexpr int located = config.straddles ? width : 1;  // elements of a run

  template <int track>
  VICINO_DEVICE int offset(int r, int i) const {
    constexpr int access = config.accesses[track];
    if constexpr (access == TrackAccess::dense) return firsts_[r] + i;
    if constexpr (config.straddles) return offsets_[r * located + i][track];
    return offsets_[r][track] + i * params_.walk.axes[0].strides[track];
  }

  template <Type type, int track>
  VICINO_DEVICE void load(Register (&values)[repeats * width]) const {
    constexpr int access = config.accesses[track];
    const auto* start = reinterpret_cast<const Element<type>*>(params_.starts[track]);
    VICINO_UNROLL
    for (int r = 0; r < repeats; ++r) {
      ElementRun<type, width> run;
      if constexpr (access >= TrackAccess::vector) run.load(start + offset<track>(r, 0));
      VICINO_UNROLL
      for (int i = 0; i < width; ++i) {
        auto& value = values[r * width + i].template as<type>();
        if constexpr (access >= TrackAccess::vector) {
          value = run[i];
        } else {
          value = value_of<type>(start[offset<track>(r, access == TrackAccess::uniform ? 0 : i)]);
        }
      }
    }
  }

  template <int number>
  VICINO_DEVICE auto result(int i) {
    constexpr Step step = Step::unpack(packed_step<config, number>);
    constexpr int a = step.inputs[0], b = step.inputs[1], c = step.inputs[2];
    if constexpr (step.code == Code::number) {
      Computed<step.type> value;
      memcpy(&value, &params_.numbers[a], sizeof(value));
      return value;
    } else if constexpr (step.code == Code::size) {
      return static_cast<Computed<step.type>>(params_.sizes[a]);
    } else if constexpr (step.code == Code::index) {
      return static_cast<Computed<step.type>>(params_.starts[a] + offset<a>(i / width, i % width));
    } else if constexpr (step.code == Code::cast) {
      constexpr Type to = unrounded(step.type, number + 1 == config.length);  // the store rounds
      return cast_to<to>(input<a>(i));
    } else if constexpr (step.code == Code::gelu && size_of(step.type) == 2) {
      return short_gelu(input<a>(i));
    } else if constexpr (step.code == Code::where) {
      return input<a>(i) != 0 ? input<b>(i) : input<c>(i);
    } else {
      return apply<step.code>(input<a>(i), input<input_count(step.code) == 2 ? b : a>(i));
    }
  }

  template <int number>
  VICINO_DEVICE auto input(int i) {
    return values_[number][i].template as<Step::unpack(packed_step<config, number>).type>();
  }

  template <int number>
  VICINO_DEVICE void evaluate() {
    constexpr Step step = Step::unpack(packed_step<config, number>);
    if constexpr (step.code == Code::operand) {
      load<step.type, step.inputs[0]>(values_[number]);
    } else {
      constexpr Type wrapped = unrounded(step.type, true);
      VICINO_UNROLL
      for (int i = 0; i < repeats * width; ++i)
        values_[number][i].template as<step.type>() = cast_to<wrapped>(result<number>(i));
    }
    if constexpr (number + 1 < config.length) evaluate<number + 1>();
  }

  const PointwiseParams& params_;
  u32 firsts_[repeats];
  bool stores_[repeats];
  int offsets_[repeats * located][config.tracks] = {};
  Register values_[config.length][repeats * width];
};

template <PointwiseConfig config>
VICINO_DEVICE void pointwise(const PointwiseParams& params) {
  const u32 whole = params.count / config.width * config.width;
  const u32 block_start = blockIdx.x * (blockDim.x * config.repeats * config.width);
  if (block_start < whole) {
    const u32 first = block_start + threadIdx.x * config.width;
    Evaluation<config, config.width, config.repeats>(params, first, whole).run();
  } else if constexpr (config.width > 1 && !config.tiled) {
    // One more block takes the elements after the last whole run.
    Evaluation<config, 1, 1>(params, whole + threadIdx.x, params.count).run();
  }
}

}  // namespace vicino::kernels
