// More inner loops of matrix products, which vectors/conv.cpp builds for each instruction set.
#pragma once

#include "cpu/vector_loops.hpp"

namespace vicino::cpu {

// For each of `count` rows and four filters, out[row * pitch + filter] is the dot product of
// inputs[row] and weights[filter].
struct DotProducts {
  static constexpr int filters = 4;

  int count;
  int depth;
  const float* const* inputs;
  const float* weights[filters];
  float* out;
  kernels::i64 pitch;
};

// One step of an online softmax. Each array has a panel's columns, and each column is a query.
struct SoftmaxStep {
  int keys;
  int width;
  float* scores;   // [key][query]; they become exp(score - maximum)
  float* maxima;   // so far
  float* totals;   // of those weights
  float* results;  // [width][query]; they are rescaled to the new maxima
};

// The same arrays in attention's backward pass.
struct SoftmaxSlopes {
  int keys;
  float* scores;  // they become the weights, exp(score - log_sum)
  float* slopes;  // of the weights; they become those of the scores, weight * (slope - mean_slope)
  const float* log_sums;
  const float* mean_slopes;
};

// Tiles that follow each other in the output. Each reads its inputs `advance` elements after the
// one before, so only the first needs pointers.
struct TileRun {
  int tiles = 1;
  kernels::i64 advance = 0;

  // Above 0 for a narrow panel, whose filters fit one vector. A vector of its weights then holds so
  // many channels, 1, 2 or 4, as [filter][channel].
  int together = 0;

  // If a depthwise tile lies in one row of the image, its pixels share inputs. These are then the
  // taps in a row of the kernel, and the layer's stride along it.
  int across = 0;
  int stride = 0;
};

struct ProductLoops {
  // Of a tile, in any instruction set.
  static constexpr int most_rows = 12;
  static constexpr int widest_panel = 32;

  // Those of the same instruction set.
  static const ProductLoops& beside(const ConvLoops& loops);

  const ConvLoops* conv;

  // Each filter's sums are multiplied by its scale before the bias is added, if there are `scales`.
  void (*multiply_scaled)(const ConvTile<float>&, const float* scales, TileRun);
  // The same epilogue alone, for a tile of sums whose rows are `pitch` apart.
  void (*finish_tile)(ConvTile<float>, const float* sums, long pitch, const float* scales);
  void (*dot_products)(const DotProducts&);
  void (*softmax_step)(const SoftmaxStep&);
  void (*softmax_slopes)(const SoftmaxSlopes&);
};

}  // namespace vicino::cpu
