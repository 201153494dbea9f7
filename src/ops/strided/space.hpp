// The elements that an operator visits, and where each is in several tensors: see Walk.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "base/tensor.hpp"
#include "general/pointwise.hpp"

namespace vicino::ops {

using Strides = std::array<std::int64_t, TensorView::max_rank>;

struct Space {
  using Offsets = std::array<kernels::i64, kernels::max_tracks>;

  struct Axis {
    kernels::i64 size = 1;
    Offsets strides{};
  };

  int tracks = 0;
  int rank = 0;
  std::array<Axis, kernels::max_walk_axes>
      axes{};  // fastest first; those past the rank have size 1

  Space() = default;

  // The axes of `shape` whose bit is set in `mask`, with one list of strides for each track. They
  // are put in the memory order of track `leader`, or with -1 in row-major order, and neighbours
  // are merged where every track allows it. At least one axis remains.
  Space(std::span<const std::int64_t> shape, std::span<const Strides> strides, int leader,
        unsigned mask = ~0U);

  kernels::i64 count() const;

  // Of element `number` of the axes from `first_axis` on.
  Offsets locate(std::int64_t number, int first_axis = 0) const;

  // The track's strides are multiples of `width`, from `first_axis` on.
  bool steps_by(int track, int width, int first_axis = 0) const;

  // Runs of `width` elements along the fastest axis are adjacent, aligned and within one row.
  bool has_vectors(int track, int width, const TensorView& tensor) const;

  // With runs of `width` along the fastest axis as its elements.
  Space in_runs(int width) const;

  // For a space whose count and offsets are under 2^31.
  template <int walk_tracks>
  void fill(kernels::Walk<walk_tracks>& walk) const {
    walk.rank = rank;
    for (int axis = 0; axis < rank; ++axis) {
      walk.axes[axis].size = kernels::Divisor::of(std::max(static_cast<int>(axes[axis].size), 1));
      for (int track = 0; track < std::min(tracks, walk_tracks); ++track)
        walk.axes[axis].strides[track] = static_cast<int>(axes[axis].strides[track]);
    }
  }
};

inline std::span<const std::int64_t> sizes_of(const TensorView& tensor) {
  return std::span(tensor.shape).first(tensor.rank);
}

// Small blocks spread a small grid over the GPU. But an H100 starts only about 770 blocks in a
// microsecond, so a large grid of short threads needs larger ones, up to `most` threads.
int block_size_for(kernels::i64 threads, int most);

// For `width` elements that are loaded or stored together. Null counts as aligned.
bool is_aligned(const TensorView& tensor, int width);

}  // namespace vicino::ops
