// How feature rows are laid over a warp's lanes, for the slice of channels in blockIdx.y.
#pragma once

#include "balls/collector_params.hpp"
#include "ptx/address.cuh"
#include "ptx/warp.cuh"

namespace vicino::kernels {

// A lane holds `depth` vectors of `width` channels. Each `lanes` lanes hold one row.
template <RowConfig config>
struct RowLanes {
  using Feature = Stored<config.type>;
  using Value = Widened<Feature>;

  static constexpr int lanes = config.lanes_per_row();
  static constexpr int rows_at_once = 32 / lanes;
  static constexpr int depth = config.vectors_per_lane();
  static constexpr int width = config.vector;

  using Vector = Pack<Feature, width>;

  // The first channel of this lane's d-th vector.
  VICINO_DEVICE static int channel(int d) {
    const int slice = config.slices() == 1 ? 0 : static_cast<int>(blockIdx.y);
    return slice * config.slice_channels() + (d * lanes + lane_id() % lanes) * width;
  }

  VICINO_DEVICE static bool in_row(int d) {
    return config.channels % config.slice_channels() == 0 || channel(d) < config.channels;
  }

  // Calls `visit(d, w)` for each channel of this lane.
  template <class Visit>
  VICINO_DEVICE static void for_each(Visit visit) {
    VICINO_UNROLL
    for (int d = 0; d < depth; ++d) {
      VICINO_UNROLL
      for (int w = 0; w < width; ++w) visit(d, w);
    }
  }

  // Combines the lanes that hold the same channels of different rows.
  template <class T, class Combine>
  VICINO_DEVICE static void join(T (&values)[depth][width], Combine combine) {
    VICINO_UNROLL
    for (int step = lanes; step < 32; step *= 2) {
      for_each([&](int d, int w) {
        values[d][w] = combine(values[d][w], from_partner(values[d][w], step));
      });
    }
  }

  // Loads this lane's channels of one row of a contiguous tensor.
  VICINO_DEVICE static void load_row(const void* tensor, int row, Value (&values)[depth][width]) {
    const Feature* start = static_cast<const Feature*>(tensor) + i64{row} * config.channels;
    Vector loaded[depth] = {};
    VICINO_UNROLL
    for (int d = 0; d < depth; ++d) {
      if (in_row(d)) loaded[d] = *reinterpret_cast<const Vector*>(start + channel(d));
    }
    for_each([&](int d, int w) { values[d][w] = widen(loaded[d].at[w]); });
  }

  // Reads the rows `indices[0..size)` of a cloud whose first row is at `start`. Calls
  // `use(index, d, w, value)` for this lane's share of them.
  template <class Use>
  VICINO_DEVICE static void read(const Rows& features, const void* start, const int* indices,
                                 int size, Use use) {
    const i64 column_stride = config.dense || width > 1 ? 1 : features.column_stride;
    const Source source{static_cast<const Feature*>(start) + channel(0) * column_stride,
                        features.row_stride, column_stride};
    const int* next = indices + lane_id() / lanes;

    constexpr int batch = config.in_flight * rows_at_once;
#pragma unroll 1
    for (; size >= batch; size -= batch, next += batch) {
      take<config.in_flight>(source, next, batch, use);
    }
    if (size > batch / 2) {
      take<config.in_flight>(source, next, size - lane_id() / lanes, use);
    } else if (size > 0) {
      take<ceil_div(config.in_flight, 2)>(source, next, size - lane_id() / lanes, use);
    }
  }

 private:
  // This lane's channels of a cloud's features.
  struct Source {
    const Feature* start;
    i64 row_stride;
    i64 column_stride;

    VICINO_DEVICE Vector load(int index, int d) const {
      const Feature* row =
          config.dense ? global_row<config.channels>(start, index) : start + index * row_stride;
      return *reinterpret_cast<const Vector*>(row + d * lanes * width * column_stride);
    }
  };

  // Loads up to `rows` rows, then uses them. `left` counts from this lane's first.
  template <int rows, class Use>
  VICINO_DEVICE static void take(const Source& source, const int* indices, int left, Use use) {
    Vector loaded[rows][depth] = {};
    VICINO_UNROLL
    for (int i = 0; i < rows; ++i) {
      VICINO_UNROLL
      for (int d = 0; d < depth; ++d) {
        if (i * rows_at_once < left && in_row(d)) {
          loaded[i][d] = source.load(indices[i * rows_at_once], d);
        }
      }
    }
    VICINO_UNROLL
    for (int i = 0; i < rows; ++i) {
      if (i * rows_at_once >= left) continue;
      for_each(
          [&](int d, int w) { use(indices[i * rows_at_once], d, w, widen(loaded[i][d].at[w])); });
    }
  }
};

}  // namespace vicino::kernels
