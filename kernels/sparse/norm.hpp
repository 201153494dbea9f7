// activation(batch norm(x) + residual) on the rows of a sparse tensor, and its gradients, as every
// back end sees them. Padding rows reach no statistic, and get zeros.
//
// Each direction has two passes. The first sums each channel over stretches of rows. The second
// totals those sums, and writes the elements. Nothing is atomic, so every run gives the same bits.
#pragma once

#include "sparse/matrix.hpp"
#include "tile/epilogue.hpp"

namespace vicino::kernels {

inline constexpr int norm_threads = 512;
inline constexpr int slab_channels = 32;    // that one block has
inline constexpr int most_stretches = 144;  // on a GPU

struct NormConfig {
  Type type;
  Nonlinearity activation;
  bool residual;
  VICINO_FIELDS(NormConfig, type, activation, residual)
};

// A value for each channel, in float16, bfloat16 or float32. It may be missing.
struct NormVector {
  void* data = nullptr;
  i64 stride = 1;
  Type type = Type::float32;

  // Nothing branches on what it loads, so several vectors' loads can be in flight.
  VICINO_INLINE float get(int channel, float if_missing) const {
    const bool is_short = data != nullptr && type != Type::float32;
    const float whole = data != nullptr && !is_short ? at<float>(channel) : if_missing;
    const u16 bits = is_short ? at<u16>(channel) : 0;
    const float widened = type == Type::float16 ? widen(Float16{bits}) : widen(BFloat16{bits});
    return is_short ? widened : whole;
  }

  VICINO_INLINE void set(int channel, float value) const {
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

  VICINO_INLINE int of(int row) const {
    return marks != nullptr ? marks[row * stride] : ~of_padding;
  }
  VICINO_INLINE bool is_site(int row) const { return of(row) != of_padding; }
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

// The same over all rows, around `origin`. In float32, that must be near the mean.
template <class Real>
struct ChannelTotals {
  Real origin = 0;
  Real count = 0, first = 0, second = 0;

  VICINO_INLINE void add(const StretchSums& sums) {
    const Real pivot = sums.pivot - origin;
    count += sums.count;
    first += sums.first + sums.count * pivot;
    second += sums.second + (Real{2} * sums.first + sums.count * pivot) * pivot;
  }

  VICINO_INLINE Real per_row(Real total) const { return total / (count > 0 ? count : 1); }
  VICINO_INLINE Real mean() const { return origin + per_row(first); }
  VICINO_INLINE Real variance() const {
    const Real unclamped = per_row(second) - per_row(first) * per_row(first);
    return unclamped < 0 ? 0 : unclamped;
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

struct MeanAndVariance {
  float mean, variance;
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

  bool in_one_launch = false;  // there is one stretch, so the block of each slab makes both passes
  int stretch = 1;             // rows
  int stretch_count = 1;
  StretchSums* stretches = nullptr;  // [channel][stretch]
  // On a GPU: 2 to this power threads hold a row's slab, with 16 bytes each.
  int across_bits = 0;
  bool in_chunks = false;  // every row that is read is whole, aligned chunks, with a short stride

  void* out = nullptr;  // the values, or x's gradient
  int out_columns = 0;  // those past the channels get zeros
  bool writes_of_residual = false;
  void* of_residual = nullptr;
  NormVector of_gain{}, of_shift{}, of_bias{};  // that bias was added to x

  // Even no rows make one stretch, so that they count as a batch.
  VICINO_INLINE void cut_into_stretches(int of_rows) {
    stretch = of_rows;
    stretch_count = rows == 0 ? 1 : (rows - 1) / stretch + 1;
  }
  VICINO_INLINE StretchSums& sums_of(int channel, int number) const {
    return stretches[i64{channel} * stretch_count + number];
  }

  VICINO_INLINE float inverse_deviation(float spread) const { return 1 / sqrtf(spread + epsilon); }
  VICINO_INLINE float scale(int channel) const {
    return inverse_deviation(variance.get(channel, 1)) * gain.get(channel, 1);
  }

  VICINO_INLINE MeanAndVariance running(int channel) const {
    return {running_mean.get(channel, 0), running_variance.get(channel, 1)};
  }

  // `batches` counts this batch already. Fewer than two rows move no running statistic.
  template <class Real>
  VICINO_INLINE void set_statistics(int channel, const ChannelTotals<Real>& totals,
                                    const MeanAndVariance& old) const {
    mean.set(channel, totals.mean());
    variance.set(channel, totals.variance());
    if (totals.count < 2 || (momentum < 0 && batches == nullptr)) return;
    const Real share = momentum < 0 ? 1 / static_cast<Real>(*batches) : momentum;
    const Real unbiased = totals.variance() * (totals.count / (totals.count - 1));
    running_mean.set(channel, (1 - share) * old.mean + share * totals.mean());
    running_variance.set(channel, (1 - share) * old.variance + share * unbiased);
  }

  // The batch's mean takes away any bias, so that has no gradient then.
  template <class Real>
  VICINO_INLINE void set_gradients(int channel, const ChannelTotals<Real>& totals) const {
    const Real inverse = inverse_deviation(variance.get(channel, 1));
    const Real to_bias = takes_batch ? 0 : totals.first * scale(channel);
    of_gain.set(channel, totals.second * inverse);
    of_shift.set(channel, totals.first);
    of_bias.set(channel, to_bias);
  }

  template <class Real>
  VICINO_INLINE BatchPull pull(float spread, const ChannelTotals<Real>& totals) const {
    if (!takes_batch) return {};
    const Real inverse = inverse_deviation(spread);
    return {static_cast<float>(totals.per_row(totals.first)),
            static_cast<float>(totals.per_row(totals.second) * inverse * inverse)};
  }
};

}  // namespace vicino::kernels
