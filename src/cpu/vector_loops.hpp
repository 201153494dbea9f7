// The CPU back end's inner loops. The sources in vectors/ are built once for each instruction set.
#pragma once

#include <span>

#include "points/pool_params.hpp"

namespace vicino::cpu {

// How many elements past an array's used part the loops may read or write.
inline constexpr int vector_slack = 16;

struct Run {
  int begin;
  int end;
};

template <class Scalar>
struct BallSearch {
  const Scalar* x;
  const Scalar* y;
  const Scalar* z;
  const Run* runs;
  int run_count;
  kernels::Point<Scalar> query;
  Scalar limit;
};

struct RowReduction {
  const void* start;  // of the cloud's features
  kernels::i64 row_stride;
  kernels::i64 column_stride;
  int channels;
  kernels::Reduction reduction;
  const int* indices;
  int count;  // at least 1
  void* out;
};

template <class Value>
struct ConvTile {
  const Value* const* inputs;  // [tap][pixel]: each a pixel's channels
  int first_channel;
  int taps;
  int channels;
  bool depthwise;        // filter f reads channel f alone
  const Value* weights;  // [tap][channel][filter]
  Value* sums;           // [pixel][filter]
};

struct ConvLoops {
  int pixels;  // in a tile
  int panel;   // filters in a tile
  void (*multiply_float32)(const ConvTile<float>&);
  void (*multiply_int32)(const ConvTile<int>&);
};

struct VectorLoops {
  const char* name;
  // Write the places of the sorted points that pass the distance test, and return their number.
  int (*search_float32)(const BallSearch<float>&, int* places);
  int (*search_float64)(const BallSearch<double>&, int* places);
  // By kernels::Type.
  void (*reduce[4])(const RowReduction&);
  const ConvLoops* conv;
};

// The builds that this processor can run, widest first.
std::span<const VectorLoops* const> supported_loops();

}  // namespace vicino::cpu
