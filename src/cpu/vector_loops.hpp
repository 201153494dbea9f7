// The CPU back end's inner loops. The sources in vectors/ are built once for each instruction set.
#pragma once

#include <span>

#include "balls/collector_params.hpp"
#include "conv/params.hpp"
#include "index/box.hpp"

namespace vicino::cpu {

// How many elements past an array's used part the loops may read or write.
inline constexpr int vector_slack = 16;

struct Run {
  int begin;
  int end;
};

template <class Scalar>
struct RunSearch {
  const Scalar* x;
  const Scalar* y;
  const Scalar* z;
  const Run* runs;
  int run_count;
  kernels::Point<Scalar> query;
  Scalar limit;
};

// A new sample, and points with their squared distances to the earlier ones.
template <class Scalar>
struct Approach {
  const Scalar* x;
  const Scalar* y;
  const Scalar* z;
  Scalar* distances;
  Run run;
  kernels::Point<Scalar> sample;
};

// Points in order, nearest first. Whole vectors are used, so entries past `size` hold further ones.
template <class Scalar>
struct SortedPoints {
  static constexpr int most = 256;

  alignas(64) Scalar distances[most];
  alignas(64) kernels::Bits<Scalar> indices[most];
  int size;
};

template <class Scalar>
struct PointLoops {
  // Writes the places of the points that pass the distance test, and returns their number.
  int (*search)(const RunSearch<Scalar>&, int* places);
  // Lowers the distances, and returns the first place of the greatest.
  int (*approach)(const Approach<Scalar>&);
  // Puts each point in its place, and drops the farthest.
  void (*insert)(SortedPoints<Scalar>&, const kernels::Neighbour<Scalar>* points, int count);
};

inline constexpr int most_ranked = 256;

struct RowReduction {
  const void* start;  // of the cloud's features
  kernels::i64 row_stride;
  kernels::i64 column_stride;
  int channels;
  kernels::Reduction reduction;
  const int* indices;
  int count;
  void* out;
  // If not null, `out` is read, and this gets the lowest index with each channel's result.
  int* winners;
};

template <class Value>
struct ConvTile {
  int first_channel;
  int taps;
  int channels;
  bool depthwise;        // filter f reads channel f alone
  const Value* weights;  // [tap][channel][filter]
  const Value* bias;     // [filter]
  kernels::Nonlinearity activation;
  const Value* const* inputs = nullptr;  // [tap][pixel]: each a pixel's channels
  const Value* residual = nullptr;       // if there is one; it may be in `out`
  Value* out = nullptr;                  // [pixel][filter]
  kernels::i64 pitch = 0;                // from one pixel to the next, in those two
};

struct ConvLoops {
  int pixels;  // in a tile
  int panel;   // filters in a tile
  void (*multiply_float32)(const ConvTile<float>&);
  void (*multiply_int32)(const ConvTile<int>&);
};

struct VectorLoops {
  const char* name;
  PointLoops<float> float32;
  PointLoops<double> float64;
  // Sorts up to `most_ranked` distinct indices into `out`.
  void (*sort_by_rank)(const int* indices, int count, int* out);
  // By kernels::Type. A reduction needs at least one row.
  void (*reduce[4])(const RowReduction&);
  const ConvLoops* conv;

  template <class Scalar>
  const PointLoops<Scalar>& of() const {
    if constexpr (sizeof(Scalar) == 4) {
      return float32;
    } else {
      return float64;
    }
  }
};

// The builds that this processor can run, widest first.
std::span<const VectorLoops* const> supported_loops();

}  // namespace vicino::cpu
