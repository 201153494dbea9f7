// The CPU back end's inner loops. The sources in vectors/ are built once for each instruction set.
#pragma once

#include <array>
#include <span>

#include "balls/collector_params.hpp"
#include "conv/params.hpp"
#include "index/box.hpp"
#include "index/grid.hpp"

namespace vicino::cpu {

// How many elements past an array's used part the loops may read or write.
inline constexpr int vector_slack = 16;

struct Run {
  int begin;
  int end;
};

// Points in sorted order, as a struct of arrays. Whole vectors can be read past the last.
template <class Scalar>
struct Columns {
  const Scalar* x;
  const Scalar* y;
  const Scalar* z;
  const int* indices;

  VICINO_INLINE kernels::Point<Scalar> point(int place) const {
    return {x[place], y[place], z[place]};
  }
};

template <class Scalar>
struct RunSearch {
  Columns<Scalar> points;
  const Run* runs;
  int run_count;
  kernels::Point<Scalar> query;
  Scalar limit;
  kernels::u32 first;  // is taken off each index, which must then be under `bound`
  kernels::u32 bound;
};

// The buckets of a ball's lines, padded to a vector. One span may pass the table's end.
struct Spans {
  kernels::u32 firsts[16];
  kernels::u32 stops[16];
};

inline constexpr int fan_out = 16;

// Boxes that are tested together, by axis.
template <class Scalar>
struct alignas(64) Boxes {
  Scalar low[3][fan_out];
  Scalar high[3][fan_out];

  VICINO_INLINE kernels::Box<Scalar> operator[](int i) const {
    return {{low[0][i], low[1][i], low[2][i]}, {high[0][i], high[1][i], high[2][i]}};
  }

  VICINO_INLINE void set(int i, const kernels::Box<Scalar>& box) {
    low[0][i] = box.low.x;
    low[1][i] = box.low.y;
    low[2][i] = box.low.z;
    high[0][i] = box.high.x;
    high[1][i] = box.high.y;
    high[2][i] = box.high.z;
  }
};

// Wide points come in blocks, which hold one axis after another.
inline constexpr int wide_block = 64;

template <class Scalar>
struct WidePairs {
  const Scalar* blocks;
  int block_count;
  int axes;
  const Scalar* queries;  // [query][axis]
  int query_count;
  Scalar* distances;  // [query][point]
  bool manhattan;
  Scalar limit;  // a distance past this may come out as any other that is past it
};

inline constexpr int most_ranked = 256;

template <class Scalar>
struct TreeLoops;

// All distances are squared. A mask has a bit for each box.
// As unsigned integers, distances keep their order, and NaN is above them.
template <class Scalar>
using DistanceKey = std::make_unsigned_t<kernels::Bits<Scalar>>;

template <class Scalar>
struct PointLoops {
  using Point = kernels::Point<Scalar>;

  // Each writes the indices or places of the points within the limit, and returns their number.
  int (*search)(const RunSearch<Scalar>&, int* indices);
  int (*measure)(const Columns<Scalar>&, Run, const Point&, Scalar limit, Scalar* distances,
                 int* places);
  int (*keep)(const Scalar* all, Run, Scalar limit, Scalar* distances, int* places);

  // The mask of the boxes that are nearer than their own limits.
  kernels::u32 (*boxes_nearer)(const Boxes<Scalar>&, const Point&, const Scalar* limits);

  // For each point, how many are nearer.
  void (*rank)(const Scalar* distances, const int* indices, int count, int* ranks);

  // For sampling. `distances` is padded with -1 to whole vectors.
  int (*farthest)(const Scalar* distances, const int* indices, int count);

  void (*measure_wide)(const WidePairs<Scalar>&);

  // Lowers each key to its distance's, and returns the least of those.
  DistanceKey<Scalar> (*lower_keys)(const Scalar* distances, int count, DistanceKey<Scalar>* keys);

  // Here `indices` are the points' clouds, whose tables are `stride` apart. An invalid point gets
  // -1.
  void (*find_buckets)(const kernels::GridShape&, int stride, const Columns<Scalar>&, int count,
                       int* buckets);

  const TreeLoops<Scalar>* trees;
};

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

// out = activation(sum * scale + bias + residual), from one pixel and one filter on.
template <class Value>
struct Epilogue {
  const Value* bias;
  const Value* scales = nullptr;  // if there are any
  kernels::Nonlinearity activation = kernels::Nonlinearity::none;
  kernels::u32 slope = 0;
  const Value* residual = nullptr;  // if there is one; it may be in `out`
  Value* out = nullptr;             // [pixel][filter]
  kernels::i64 pitch = 0;           // from one pixel to the next, in those two

  VICINO_INLINE Epilogue from(int pixel, int filter) const {
    Epilogue later = *this;
    later.bias += filter;
    if (scales != nullptr) later.scales += filter;
    if (residual != nullptr) later.residual += pixel * pitch + filter;
    later.out += pixel * pitch + filter;
    return later;
  }
};

template <class Value>
struct ConvTile {
  int first_channel;
  int taps;
  int channels;
  int filters;                           // at most a panel's
  const Value* weights;                  // [tap][channel][filter]
  const Value* const* inputs = nullptr;  // [tap][pixel]: each a pixel's channels
  const Value* padding = nullptr;  // an input of zeros; a tap is skipped if all pixels have it
  Epilogue<Value> to{};
};

// For each of `count` rows, outputs[row][first_column + f] += the sum over k under `depth` of
// inputs[row][k * step] * panel[k][f].
struct RowProducts {
  int count;
  int depth;
  const float* const* inputs;
  kernels::i64 step;
  const float* panel;
  float* const* outputs;
  int first_column;
};

struct ConvLoops {
  int pixels;  // in a tile
  int panel;   // filters in a tile
  void (*multiply_float32)(const ConvTile<float>&);
  void (*multiply_int32)(const ConvTile<int>&);
  void (*add_products)(const RowProducts&);
};

struct VectorLoops {
  const char* name;
  PointLoops<float> float32;
  PointLoops<double> float64;
  void (*find_spans)(const kernels::GridLookup&, int cloud, const kernels::Position&, Spans&);
  // Sorts up to `most_ranked` distinct indices into `out`.
  void (*sort_by_rank)(const int* indices, int count, int* out);
  // By kernels::Type. A reduction needs at least one row.
  const std::array<void (*)(const RowReduction&), 4>* reduce;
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
