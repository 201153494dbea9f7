// The arithmetic of one filter's batch norm, for every back end.
#pragma once

#include "mlp/shape.hpp"

namespace vicino::kernels {

// It turns a sum into sum * scale + shift.
struct alignas(16) Norm {
  float scale, shift;
  float mean, inverse_deviation;
};

// With the batch's statistics, each copy of a row also moves them. That takes
// `level + tilt * (sum - mean)` off the gradient of the norm's result.
struct alignas(8) NormSlopes {
  float level, tilt;
};

struct MlpWeights {
  MlpShape shape;
  float slopes[max_layers];  // of each activation, below zero
  float epsilons[max_layers];
  u32 batch;  // a bit for each layer that takes the batch's statistics
  const float* parameters;
  float* statistics;

  VICINO_INLINE bool takes_batch(int layer) const { return (batch >> layer & 1) != 0; }
  VICINO_INLINE const float* weight(int layer) const {
    return parameters + shape.first_parameter(layer);
  }
  VICINO_INLINE float given(int layer, LayerVector vector, int filter) const {
    return parameters[shape.place_of(layer, vector) + filter];
  }
  VICINO_INLINE float& statistic(int layer, Statistic which, int filter) const {
    return statistics[shape.place_of(layer, which) + filter];
  }

  // A norm and an activation keep the order of a filter's sums, or with -1, reverse it.
  VICINO_INLINE float direction(int layer, int filter) const {
    return given(layer, LayerVector::gain, filter) < 0 ? -1 : 1;
  }

  // From the mean and variance of `count` rows. Fewer than two move no running statistic.
  VICINO_INLINE void set_statistics(int layer, int filter, double count, double mean,
                                    double variance) const {
    const auto set = [&](Statistic which, double value) {
      statistic(layer, which, filter) = static_cast<float>(value);
    };
    set(Statistic::mean, mean);
    set(Statistic::variance, variance);
    set(Statistic::count, count);
    set(Statistic::next_mean, count > 1 ? mean : given(layer, LayerVector::mean, filter));
    set(Statistic::next_variance,
        count > 1 ? variance * count / (count - 1) : given(layer, LayerVector::variance, filter));
  }

  VICINO_INLINE void use_running_statistics(int layer, int filter) const {
    set_statistics(layer, filter, 0, given(layer, LayerVector::mean, filter),
                   given(layer, LayerVector::variance, filter));
  }

  // Once its statistics are set.
  VICINO_INLINE Norm norm(int layer, int filter) const {
    const float mean = statistic(layer, Statistic::mean, filter);
    const float inverse =
        1 / sqrtf(statistic(layer, Statistic::variance, filter) + epsilons[layer]);
    const float scale = inverse * given(layer, LayerVector::gain, filter);
    return {scale, given(layer, LayerVector::bias, filter) - mean * scale, mean, inverse};
  }

  // Writes the gradients of a filter's four values. Over all rows, `total` is the sum of the
  // gradient of the norm's result, and `moment` the sum of that times (sum - mean).
  VICINO_INLINE NormSlopes through_norm(int layer, int filter, double total, double moment,
                                        float* gradient) const {
    const auto set = [&](LayerVector vector, double value) {
      gradient[shape.place_of(layer, vector) + filter] = static_cast<float>(value);
    };
    const Norm own = norm(layer, filter);
    const double tilt = moment * own.inverse_deviation * own.inverse_deviation;
    set(LayerVector::gain, moment * own.inverse_deviation);
    set(LayerVector::bias, total);
    set(LayerVector::mean, takes_batch(layer) ? 0 : -total * own.scale);
    set(LayerVector::variance, takes_batch(layer) ? 0 : -tilt * own.scale / 2);
    const double count = statistic(layer, Statistic::count, filter);
    if (count == 0) return {};
    return {static_cast<float>(total / count), static_cast<float>(tilt / count)};
  }
};

// A leaky ReLU, which passes NaN on. With a slope of 0, even -infinity gives 0.
VICINO_INLINE float rectify(float value, float slope) {
  if (!(value <= 0)) return value;
  return slope == 0 ? 0 : value * slope;
}

VICINO_INLINE float through_rectifier(float gradient, float value, float slope) {
  if (!(value <= 0)) return gradient;
  return slope == 0 ? 0 : gradient * slope;
}

}  // namespace vicino::kernels
