// Operators in which each pixel of the output comes from some pixels of the same channel.
//
// Such a filter has two sides, `y` and `x`, whose `taps(coordinate)` say which rows or
// columns an output reads. Its `compute` then gives some parts of one row, each of which is
// adjacent channels of a pixel. It may leave something in a `Kept` for the row below.
#pragma once

#include "general/codes.hpp"
#include "general/walk.hpp"

// A loop over adjacent channels. GCC vectorizes such a loop better than its unrolled form.
#ifdef __CUDACC__
#define VICINO_SIMD VICINO_UNROLL

#else
#define VICINO_SIMD _Pragma("omp simd")

#endif

namespace vicino::kernels {

inline constexpr int image_threads = 256;

// The tracks of a walk over the output. That of x leads to a channel's first pixel.
struct ImageTrack {
  static constexpr int out = 0, x = 1, row = 2, column = 3, count = 4;
};

template <Type type>
struct Plane {
  const Element<type>* start;
  int row_stride, column_stride;

  template <int width>
  VICINO_INLINE ElementRun<type, width> at(int row, int column) const {
    ElementRun<type, width> run;
    run.load(start + (row * row_stride + column * column_stride));
    return run;
  }
};

VICINO_ENUM(FilterKind, max, mean, nearest, bilinear);

// What a filter's code depends on. A small window is unrolled, so that all its loads are in flight
// together, and others have size 0 here.
struct ImageMethod {
  FilterKind kind;
  int height = 0, width = 0;
  VICINO_FIELDS(ImageMethod, kind, height, width)
};

struct ImageConfig {
  ImageMethod method;
  Type type;
  int width;       // adjacent elements of a thread
  bool straddles;  // each has its own pixel; otherwise they are channels of one
  VICINO_FIELDS(ImageConfig, method, type, width, straddles)
};

template <class Filter>
struct ImageParams {
  const void* x;
  void* out;
  u32 count;  // of the walk's elements
  int rows;   // of the output, in one of those
  int row_stride, column_stride;
  int out_height, out_row_stride;
  Filter filter;
  Walk<ImageTrack::count> walk;
};

}  // namespace vicino::kernels
