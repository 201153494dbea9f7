// More inner loops of matrix products, which vectors/ builds for each instruction set.
#pragma once

#include "conv/params.hpp"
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
};

// Consecutive pixels in one row of a depthwise layer's output. Steps are in elements.
template <class Value>
struct DepthwiseLine {
  int pixels;
  int channels;        // if they fill no vector, input, weights, bias and scales are padded
  int rows;            // of the kernel, without those that lie in the padding
  kernels::Axis axis;  // along the line
  kernels::i64 left;   // the column under the first pixel's first tap
  int width;           // of the input
  const Value* input;  // column 0 of the first of those rows
  kernels::i64 row_step;
  kernels::i64 column_step;  // positive
  const Value* weights;      // [tap][channel], from that row on
  kernels::i64 tap_step;
  Epilogue<Value> to;
};

struct DepthwiseLoops {
  int lanes;
  void (*float32)(const DepthwiseLine<float>&);
  void (*int32)(const DepthwiseLine<int>&);

  void multiply(const DepthwiseLine<float>& line) const { float32(line); }
  void multiply(const DepthwiseLine<int>& line) const { int32(line); }
};

struct ProductLoops {
  // Of a tile, in any instruction set.
  static constexpr int most_rows = 12;
  static constexpr int widest_panel = 32;

  // Those of the same instruction set.
  static const ProductLoops& beside(const ConvLoops& loops);

  const ConvLoops* conv;
  const DepthwiseLoops* depthwise;

  void (*multiply_run)(const ConvTile<float>&, TileRun);
  // The epilogue alone, for at most one tile of pixels. Their rows of sums are `pitch` apart, and
  // are padded to whole vectors.
  void (*finish)(Epilogue<float>, const float* sums, long pitch, int pixels, int filters);
  void (*dot_products)(const DotProducts&);
  void (*softmax_step)(const SoftmaxStep&);
  void (*softmax_slopes)(const SoftmaxSlopes&);
};

}  // namespace vicino::cpu
