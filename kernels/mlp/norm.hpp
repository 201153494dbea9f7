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

// One layer's part of the parameters and the statistics.
struct LayerNorms {
  const float* parameters;
  i64 first_vector;  // among those
  int filters;
  float* statistics;  // its first column
  int all_filters;
  float epsilon;
  bool takes_batch;

  VICINO_INLINE i64 place_of(LayerVector vector, int filter) const {
    return first_vector + static_cast<int>(vector) * filters + filter;
  }
  VICINO_INLINE float parameter(LayerVector vector, int filter) const {
    return parameters[place_of(vector, filter)];
  }
  VICINO_INLINE float& statistic(Statistic which, int filter) const {
    return statistics[static_cast<int>(which) * all_filters + filter];
  }

  // A norm and an activation keep the order of a filter's sums, or with -1, reverse it.
  VICINO_INLINE float direction(int filter) const {
    return parameter(LayerVector::gain, filter) < 0 ? -1 : 1;
  }

  // From the mean and variance of `count` rows. Fewer than two move no running statistic.
  VICINO_INLINE Norm set_statistics(int filter, double count, double mean, double variance) const {
    const float running_mean = parameter(LayerVector::mean, filter);
    const float running_variance = parameter(LayerVector::variance, filter);
    const Norm result = norm_for(filter, static_cast<float>(mean), static_cast<float>(variance));
    const auto set = [&](Statistic which, double value) {
      statistic(which, filter) = static_cast<float>(value);
    };
    set(Statistic::mean, mean);
    set(Statistic::variance, variance);
    set(Statistic::count, count);
    set(Statistic::next_mean, count > 1 ? mean : running_mean);
    set(Statistic::next_variance, count > 1 ? variance * count / (count - 1) : running_variance);
    return result;
  }

  VICINO_INLINE Norm use_running_statistics(int filter) const {
    return set_statistics(filter, 0, parameter(LayerVector::mean, filter),
                          parameter(LayerVector::variance, filter));
  }

  // Once its statistics are set.
  VICINO_INLINE Norm norm(int filter) const {
    return norm_for(filter, statistic(Statistic::mean, filter),
                    statistic(Statistic::variance, filter));
  }

  VICINO_INLINE Norm norm_for(int filter, float mean, float variance) const {
    const float inverse = 1 / sqrtf(variance + epsilon);
    const float scale = inverse * parameter(LayerVector::gain, filter);
    return {scale, parameter(LayerVector::bias, filter) - mean * scale, mean, inverse};
  }

  // Writes the gradients of a filter's four values. Over all rows, `total` is the sum of the
  // gradient of the norm's result, and `moment` the sum of that times (sum - mean).
  VICINO_INLINE NormSlopes through_norm(int filter, double total, double moment,
                                        float* gradient) const {
    const auto set = [&](LayerVector vector, double value) {
      gradient[place_of(vector, filter)] = static_cast<float>(value);
    };
    const Norm of_filter = norm(filter);
    const double count = statistic(Statistic::count, filter);
    const double tilt = moment * of_filter.inverse_deviation * of_filter.inverse_deviation;
    set(LayerVector::gain, moment * of_filter.inverse_deviation);
    set(LayerVector::bias, total);
    set(LayerVector::mean, takes_batch ? 0 : -total * of_filter.scale);
    set(LayerVector::variance, takes_batch ? 0 : -tilt * of_filter.scale / 2);
    if (count == 0) return {};
    return {static_cast<float>(total / count), static_cast<float>(tilt / count)};
  }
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
  VICINO_INLINE LayerNorms norms(int layer) const {
    return {.parameters = parameters,
            .first_vector =
                shape.first_parameter(layer) + i64{shape.filters[layer]} * shape.channels(layer),
            .filters = shape.filters[layer],
            .statistics = statistics + shape.first_filter(layer),
            .all_filters = static_cast<int>(shape.first_filter(shape.depth)),
            .epsilon = epsilons[layer],
            .takes_batch = takes_batch(layer)};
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
