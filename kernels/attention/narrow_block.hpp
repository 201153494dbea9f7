// The layers around attention in a transformer block of few channels. See narrow_block.cuh.
#pragma once

#include "sparse/matrix.hpp"
#include "tile/epilogue.hpp"

namespace vicino::kernels {

struct NarrowBlockConfig {
  static constexpr int threads = 128;
  static constexpr int warp_rows = 32;
  static constexpr int panel = 32;  // columns; channels and filters are whole panels
  static constexpr int most_channels = 64;

  int channels;
  bool has_mlp;
  Finish hidden;  // only its activation counts
  bool aligned;   // every input's rows are contiguous, and start at a multiple of 16 bytes
  VICINO_FIELDS(NarrowBlockConfig, channels, has_mlp, hidden, aligned)
};

// All are float16. A vector is one row, whose data is null if it is absent.
struct NarrowBlockParams {
  struct Layer {
    Strided weight{}, bias{};
    float epsilon = 0;  // of a norm
  };

  Strided x, residual;
  Layer branch;  // from x to what joins the residual: a norm, or with an MLP, a linear layer
  Layer norm;    // of that sum
  Layer wide;    // a linear layer to `filters`
  Layer back{};  // the MLP's second
  int rows, filters;
  Float16* sums = nullptr;
  Float16* wide_rows = nullptr;  // without an MLP
};

}  // namespace vicino::kernels
