// The backward pass of a residual connection and the layer norm after it, as every back end sees
// it:
//
//   sum = residual + branch, and normed = layer_norm(sum)
//
// The branch is layer_norm(x), or x times a scale for each row. The norms' statistics are computed
// again, since the rows are read anyway. Nothing is atomic, so every run gives the same bits.
#pragma once

#include "general/values.hpp"

namespace vicino::kernels {

inline constexpr int gradient_threads = 256;
inline constexpr int totalling_threads = 1024;

// Sums over the rows. The last is the gradient of a bias that was added to x.
enum class RowSum { of_next_weight, of_next_bias, of_weight, of_bias, of_x, end };
inline constexpr int row_sums = static_cast<int>(RowSum::end);

struct NormGradientConfig {
  Type wide;    // of the sum, its gradient and the weights
  Type narrow;  // of x and `normed`
  bool norms_x;
  int width;  // adjacent elements in one load
  int lanes;  // that share a row
  int loads;  // of a thread
  VICINO_FIELDS(NormGradientConfig, wide, narrow, norms_x, width, lanes, loads)
};

// All tensors are contiguous.
struct NormGradientParams {
  int rows, channels;
  const void *of_sum, *of_normed, *sum, *x;
  const void *weight, *next_weight;
  const float* scales;  // may be null
  float epsilon, next_epsilon;
  void *of_residual = nullptr, *of_x = nullptr;
  float* totals = nullptr;  // [RowSum][channel]
  float* parts = nullptr;   // the same for each block
  int blocks = 0;
};

}  // namespace vicino::kernels
