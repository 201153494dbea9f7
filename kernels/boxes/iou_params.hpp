// The parameters of box_iou.
#pragma once

#include "boxes/overlap.hpp"

namespace vicino::kernels {

inline constexpr int iou_threads = 256;
inline constexpr int iou_tile_columns = 128;  // at most
inline constexpr int iou_tile_rows = 512;     // at most
inline constexpr int iou_turns = 32;          // the most pairs that a thread tests

struct IouParams {
  Strided a, b;
  int rows, columns;
  Overlap overlap;
  int tile_rows = 0, tile_columns = 0;
  void* out = nullptr;
};

}  // namespace vicino::kernels
