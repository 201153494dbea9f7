// activation(batch norm(x) + residual) on the rows of a sparse tensor, and its gradients, as every
// back end sees them. Padding rows reach no statistic, and get zeros.
//
// Each direction has three passes: sums of each channel over a stretch of rows, their totals, and
// one pass over the elements. Nothing is atomic, so every run gives the same bits.
#pragma once

#include "sparse/matrix.hpp"
#include "tile/epilogue.hpp"

namespace vicino::kernels {

inline constexpr int norm_threads = 256;
inline constexpr int norm_rows_in_flight = 4;  // that a thread loads at once

struct NormConfig {
  Type type;
  Nonlinearity activation;
  VICINO_FIELDS(NormConfig, type, activation)
};

// A value for each channel, in float16, bfloat16 or float32. It may be missing.
struct NormVector {
  void* data = nullptr;
  i64 stride = 1;
  Type type = Type::float32;

  VICINO_INLINE float get(int channel, float if_missing) const {
    if (data == nullptr) return if_missing;
    if (type == Type::float32) return at<float>(channel);
    return type == Type::float16 ? widen(at<Float16>(channel)) : widen(at<BFloat16>(channel));
  }

  VICINO_INLINE void set(int channel, double exact) const {
    const auto value = static_cast<float>(exact);
    if (data == nullptr) return;
    if (type == Type::float32) at<float>(channel) = value;
    if (type == Type::float16) at<Float16>(channel) = narrow<Float16>(value);
    if (type == Type::bfloat16) at<BFloat16>(channel) = narrow<BFloat16>(value);
  }

  template <class T>
  VICINO_INLINE T& at(int channel) const {
    return static_cast<T*>(data)[channel * stride];
  }
};

// A row is padding if its mark has this value. Without marks, none is.
struct PaddingMarks {
  const int* marks = nullptr;
  i64 stride = 1;
  int of_padding = -1;

  VICINO_INLINE bool is_site(int row) const {
    return marks == nullptr || marks[row * stride] != of_padding;
  }
};

// One channel's sums over the sites of a stretch of rows.
//
//              first         second
//   forward    x - pivot     (x - pivot)^2     the pivot is the stretch's first x
//   backward   g             g (x - mean)      g is the gradient before the activation
//
// Around a pivot, float32 keeps the variance even if the mean is far from zero.
struct alignas(16) StretchSums {
  float count, pivot, first, second;
};

// The same over all rows, around one stretch's pivot.
struct ChannelTotals {
  double origin;
  double count = 0, first = 0, second = 0;

  VICINO_INLINE void add(const StretchSums& sums) {
    const double pivot = sums.pivot - origin;
    count += sums.count;
    first += sums.first + sums.count * pivot;
    second += sums.second + (2.0 * sums.first + sums.count * pivot) * pivot;
  }
};

// The mean is subtracted first, since x * scale and mean * scale could nearly cancel.
VICINO_INLINE float normalized(float centred, float scale, float shift, float residual) {
  return centred * scale + shift + residual;
}

// The gradient of an activation's input. At a kink it is torch's.
VICINO_INLINE float through_activation(Nonlinearity activation, float gradient, float input,
                                       u32 slope) {
  switch (activation) {
    case Nonlinearity::relu: return input <= 0 ? 0 : gradient;
    case Nonlinearity::silu: {
      const float sigmoid = 1 / (1 + expf(-input));
      return gradient * sigmoid * (1 + input * (1 - sigmoid));
    }
    case Nonlinearity::gelu: {
      const float density = 0.39894228F * expf(-0.5F * input * input);
      return gradient * (0.5F * (1 + erff(input * 0.70710678F)) + input * density);
    }
    case Nonlinearity::relu6: return input <= 0 || input >= 6 ? 0 : gradient;
    case Nonlinearity::leaky_relu: return input > 0 ? gradient : gradient * bit_cast<float>(slope);
    case Nonlinearity::hardswish:
      if (input <= -3) return 0;
      return input < 3 ? gradient * (input * (1.0F / 3) + 0.5F) : gradient;
    default: return gradient;
  }
}

// Each row also moves the batch's statistics. That takes `level + tilt * (x - mean)` off g.
struct alignas(8) BatchPull {
  float level, tilt;
};

struct SparseNormParams {
  int rows = 0;
  int channels = 0;
  PaddingMarks padding{};
  Strided x{};  // these three may be missing
  Strided residual{};
  Strided gradient{};
  u32 slope = usual_slope;

  // Without a mean and a variance, the norm is the identity.
  NormVector gain{}, shift{}, mean{}, variance{};
  float epsilon = 0;
  bool takes_batch = false;  // the forward pass then writes `mean` and `variance`

  NormVector running_mean{}, running_variance{};
  i64* batches = nullptr;  // torch's num_batches_tracked
  float momentum = -1;     // if negative, all batches count alike

  int stretch = 1;                   // rows
  StretchSums* stretches = nullptr;  // [channel][stretch]
  BatchPull* pulls = nullptr;        // of each channel, if it takes the batch's statistics

  void* out = nullptr;  // the values, or x's gradient
  int out_columns = 0;  // those past the channels get zeros
  bool writes_of_residual = false;
  void* of_residual = nullptr;
  NormVector of_gain{}, of_shift{}, of_bias{};  // that bias was added to x

  // Even no rows make one stretch, so that they count as a batch.
  VICINO_INLINE int stretch_count() const { return rows == 0 ? 1 : (rows - 1) / stretch + 1; }
  VICINO_INLINE StretchSums& sums_of(int channel, int number) const {
    return stretches[i64{channel} * stretch_count() + number];
  }

  VICINO_INLINE float inverse_deviation(int channel) const {
    return 1 / sqrtf(variance.get(channel, 1) + epsilon);
  }
  VICINO_INLINE float scale(int channel) const {
    return inverse_deviation(channel) * gain.get(channel, 1);
  }

  // `batches` counts this batch already. Fewer than two rows move no running statistic.
  VICINO_INLINE void set_statistics(int channel, const ChannelTotals& totals) const {
    const double count = totals.count > 0 ? totals.count : 1;
    const double step = totals.first / count;
    const double centre = totals.origin + step;
    const double unclamped = totals.second / count - step * step;
    const double spread = unclamped < 0 ? 0 : unclamped;
    mean.set(channel, centre);
    variance.set(channel, spread);
    if (count < 2 || (momentum < 0 && batches == nullptr)) return;
    const double share = momentum < 0 ? 1 / static_cast<double>(*batches) : momentum;
    const auto move = [&](const NormVector& running, double goal) {
      running.set(channel, (1 - share) * running.get(channel, 0) + share * goal);
    };
    move(running_mean, centre);
    move(running_variance, spread * count / (count - 1));
  }

  // The batch's mean takes away any bias, so that has no gradient then.
  VICINO_INLINE void set_gradients(int channel, const ChannelTotals& totals) const {
    const double inverse = inverse_deviation(channel);
    of_gain.set(channel, totals.second * inverse);
    of_shift.set(channel, totals.first);
    of_bias.set(channel, takes_batch ? 0 : totals.first * scale(channel));
    if (!takes_batch) return;
    const double count = totals.count > 0 ? totals.count : 1;
    pulls[channel] = {static_cast<float>(totals.first / count),
                      static_cast<float>(totals.second * inverse * inverse / count)};
  }

  VICINO_INLINE BatchPull pull(int channel) const {
    return takes_batch ? pulls[channel] : BatchPull{};
  }
};

// Adjacent threads hold one chunk of 16 bytes each of a row: a power of two of them, in one warp.
VICINO_INLINE constexpr int threads_across(int channels, Type type) {
  int threads = 1;
  while (threads < 32 && threads * 16 < channels * size_of(type)) threads *= 2;
  return threads;
}

}  // namespace vicino::kernels
