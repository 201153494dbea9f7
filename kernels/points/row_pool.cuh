// A warp's running reduction over feature rows, for the slice of channels in blockIdx.y.
#pragma once

#include "points/reducer.cuh"
#include "ptx/address.cuh"
#include "ptx/warp.cuh"

namespace vicino::kernels {

template <RowConfig config>
class RowPool {
  using Feature = Stored<config.type>;
  using Value = Widened<Feature>;
  using Op = Reducer<config.reduction, Value>;

  static constexpr int lanes = config.lanes_per_row();
  static constexpr int rows_at_once = 32 / lanes;
  static constexpr int depth = config.vectors_per_lane();
  static constexpr int width = config.vector;

  using Vector = Pack<Feature, width>;

 public:
  // Where the warps that share a query meet, in shared memory.
  struct Meeting {
    typename Op::Shared values[depth][width][lanes];
    int count;
  };

  VICINO_DEVICE RowPool() {
    for_each_value([](Value& value, int, int) { value = Op::identity(); });
  }

  VICINO_DEVICE int count() const { return count_; }

  // Takes in the rows `indices[0..size)` of one cloud, whose first row is at `start`.
  VICINO_DEVICE void add(const Rows& features, const Feature* start, const int* indices, int size) {
    const i64 column_stride = config.dense || width > 1 ? 1 : features.column_stride;
    const Source source{start + channel(0) * column_stride, features.row_stride, column_stride};
    const int* next = indices + lane_id() / lanes;
    count_ += size;

    constexpr int batch = config.in_flight * rows_at_once;
#pragma unroll 1
    for (; size >= batch; size -= batch, next += batch) take<config.in_flight>(source, next, batch);
    if (size > batch / 2) {
      take<config.in_flight>(source, next, size - lane_id() / lanes);
    } else if (size > 0) {
      take<ceil_div(config.in_flight, 2)>(source, next, size - lane_id() / lanes);
    }
  }

  VICINO_DEVICE void store(const PoolParams& params, int query_row) {
    if (count_ > 0) join_lanes();
    write(params, query_row);
  }

  VICINO_DEVICE static void open(Meeting& meeting) {
    if (lane_id() >= lanes) return;
    RowPool().for_each_value([&](Value& value, int d, int w) {
      meeting.values[d][w][lane_id()] = Op::to_shared(value);
    });
    if (lane_id() == 0) meeting.count = 0;
  }

  VICINO_DEVICE void bring_to(Meeting& meeting) {
    if (count_ == 0) return;
    join_lanes();
    if (lane_id() >= lanes) return;
    for_each_value([&](Value& value, int d, int w) {
      Op::combine_into(&meeting.values[d][w][lane_id()], value);
    });
    if (lane_id() == 0) atomicAdd(&meeting.count, count_);
  }

  VICINO_DEVICE static void store(const Meeting& meeting, const PoolParams& params, int query_row) {
    RowPool pool;
    pool.count_ = meeting.count;
    pool.for_each_value([&](Value& value, int d, int w) {
      value = Op::from_shared(meeting.values[d][w][lane_id() % lanes]);
    });
    pool.write(params, query_row);
  }

 private:
  // This lane's part of a cloud's features.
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

  // Loads up to `rows` rows, then combines them. `left` counts from this lane's first.
  template <int rows>
  VICINO_DEVICE void take(const Source& source, const int* indices, int left) {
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
      for_each_value([&](Value& value, int d, int w) {
        value = Op::combine(value, widen(loaded[i][d].at[w]));
      });
    }
  }

  // The first channel of this lane's d-th vector.
  VICINO_DEVICE static int channel(int d) {
    const int slice = config.slices() == 1 ? 0 : static_cast<int>(blockIdx.y);
    return slice * config.slice_channels() + (d * lanes + lane_id() % lanes) * width;
  }

  VICINO_DEVICE static bool in_row(int d) {
    return config.channels % config.slice_channels() == 0 || channel(d) < config.channels;
  }

  template <class Visit>
  VICINO_DEVICE void for_each_value(Visit visit) {
    VICINO_UNROLL
    for (int d = 0; d < depth; ++d) {
      VICINO_UNROLL
      for (int w = 0; w < width; ++w) visit(values_[d][w], d, w);
    }
  }

  // Combines the lanes that read the same channels of different rows.
  VICINO_DEVICE void join_lanes() {
    VICINO_UNROLL
    for (int step = lanes; step < 32; step *= 2) {
      for_each_value([&](Value& value, int, int) {
        value = Op::combine(value, __shfl_xor_sync(all_lanes, value, step));
      });
    }
  }

  VICINO_DEVICE void write(const PoolParams& params, int query_row) const {
    Feature* row = static_cast<Feature*>(params.values) + i64{query_row} * config.channels;
    VICINO_UNROLL
    for (int d = 0; d < depth; ++d) {
      Vector result;
      VICINO_UNROLL
      for (int w = 0; w < width; ++w) {
        result.at[w] = narrow<Feature>(Op::finish(values_[d][w], count_));
      }
      if (lane_id() < lanes && in_row(d)) *reinterpret_cast<Vector*>(row + channel(d)) = result;
    }
    if (params.counts != nullptr && lane_id() == 0 && channel(0) == 0) {
      params.counts[query_row] = count_;
    }
  }

  Value values_[depth][width];
  int count_ = 0;
};

}  // namespace vicino::kernels
