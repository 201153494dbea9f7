// The inner loops of pooling, upsampling and transposition, which vectors/images.cpp builds for
// each instruction set.
#pragma once

#include "general/upsample.hpp"
#include "general/window_pool.hpp"

namespace vicino::cpu {

// A line is the fastest axis of the walk, with one element for each channel and pixel.
template <class Filter>
struct ImageLines {
  kernels::FilterKind kind;
  kernels::Type type;
  const kernels::ImageParams<Filter>& params;
  int first, end;
};

struct ImageLoops {
  void (*pool)(const ImageLines<kernels::WindowPool>&);
  void (*upsample)(const ImageLines<kernels::Upsample>&);
  // As in cpu/transpose.hpp.
  void (*transpose)(const float* from, kernels::i64 pitch, int rows, int columns, float* to,
                    kernels::i64 to_pitch);
};

// The widest build that this processor can run.
const ImageLoops& image_loops();

}  // namespace vicino::cpu
