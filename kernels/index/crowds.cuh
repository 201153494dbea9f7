// Sorts each overfull bucket, or crowd, further with one block. The crowd is cut into cells of its
// tight bounding box, in Morton order. Coincident points, and all crowds of a hashed grid, are cut
// by row instead. A cell that is still overfull goes back into the work queue.
#pragma once

#include "index/sort_params.hpp"
#include "index/warp_box.cuh"
#include "ptx/launch.cuh"
#include "ptx/signal.cuh"
#include "tile/scan.cuh"

namespace vicino::kernels {

// The records must be complete: written by this block before a barrier, or by the launch's end.
VICINO_DEVICE void push_crowd(const Crowds& crowds, int begin, int end) {
  const int slot = atomicAdd(&crowds.counters->pushed, 1);
  if (slot >= crowds.capacity) return;
  atomicAdd(&crowds.counters->unfinished, 1);
  crowds.queue[slot].begin = begin;
  publish(&crowds.queue[slot].end, end);
}

// Returns an empty range once all crowds are done. Only running blocks hold unfinished ones.
VICINO_DEVICE Stretch next_crowd(const Crowds& crowds) {
  const int slot = atomicAdd(&crowds.counters->drawn, 1);
  while (slot < crowds.capacity) {
    const int end = observe(&crowds.queue[slot].end);
    if (end > 0) return {crowds.queue[slot].begin, end};
    if (observe(&crowds.counters->unfinished) == 0) break;
  }
  return {};
}

template <class Scalar>
class CrowdCells {
 public:
  static constexpr int bits = 12;

  VICINO_DEVICE CrowdCells(const Box<Scalar>& box, int lowest_row, int highest_row)
      : origin_(halved(box.low)),
        lowest_row_(lowest_row),
        row_shift_(max(0, 32 - __clz(highest_row - lowest_row) - bits)) {
    const Point<Scalar> end = halved(box.high);
    const Scalar side = greater(end.x - origin_.x, greater(end.y - origin_.y, end.z - origin_.z));
    scale_ = side > 0 ? 16 / side : 0;
  }

  VICINO_DEVICE int of(const Record<Scalar>& record) const {
    if (scale_ == 0) return (record.row - lowest_row_) >> row_shift_;
    const Point<Scalar> at = halved(record.point);
    return along(at.x - origin_.x) << 2 | along(at.y - origin_.y) << 1 | along(at.z - origin_.z);
  }

 private:
  // Differences of halves do not overflow.
  VICINO_DEVICE static Point<Scalar> halved(const Point<Scalar>& point) {
    return {point.x / 2, point.y / 2, point.z / 2};
  }

  // fmax also turns the NaN of an infinite scale into 0.
  VICINO_DEVICE int along(Scalar offset) const {
    return QueryOrder::spread(static_cast<u32>(fmin(fmax(offset * scale_, Scalar{0}), Scalar{15})));
  }

  Point<Scalar> origin_;
  Scalar scale_;
  int lowest_row_;
  int row_shift_;
};

template <SortConfig config>
class CrowdSort {
  using Scalar = Stored<config.types.scalar()>;
  using Cells = CrowdCells<Scalar>;
  static constexpr int warps = crowd_threads / 32;
  static constexpr int cells_each = (1 << Cells::bits) / crowd_threads;
  static constexpr int in_flight = 4;
  static_assert(warps == 32);

 public:
  struct Shared {
    Stretch crowd;
    Box<Scalar> boxes[warps];
    Stretch rows[warps];
    int sums[warps];
    Pack<int, cells_each> places[crowd_threads];
  };

  VICINO_DEVICE CrowdSort(const SortParams& params, Shared& shared)
      : params_(params),
        shared_(shared),
        crowd_(shared.crowd),
        records_(static_cast<Record<Scalar>*>(params.sorted_points)) {}

  VICINO_DEVICE void run() {
    int* places = shared_.places[0].at;
    shared_.places[threadIdx.x] = {};
    const Cells cells = find_cells();

    // The coordinates are read again from the input, so only the rows need a copy.
    const auto record_at = [&](int place) { return records_[place]; };
    for_each(record_at, [&](int place, const Record<Scalar>& record) {
      const int cell = cells.of(record);
      atomicAdd(places + cell, 1);
      params_.tickets[place] = {cell, record.row};
    });
    __syncthreads();

    const Pack<int, cells_each> counts = shared_.places[threadIdx.x];
    int total = 0;
    for (const int count : counts.at) total += count;
    const int first = crowd_.begin + block_sum(total, shared_.sums).before;
    for_each_cell(first, counts,
                  [&](int i, int begin, int) { shared_.places[threadIdx.x].at[i] = begin; });
    __syncthreads();

    const auto moved_from = [&](int place) {
      const auto [cell, row] = params_.tickets[place];
      const Cloud cloud = params_.points.batch.cloud_at(row);
      return Move{{params_.points.point<Scalar, Stored<config.types.points>>(cloud, row), row},
                  cell};
    };
    for_each(moved_from, [&](int, const Move& move) {
      records_[atomicAdd(places + move.cell, 1)] = move.record;
    });
    __syncthreads();
    for_each_cell(first, counts, [&](int, int begin, int end) {
      if (end - begin > unsorted_limit) push_crowd(params_.crowds, begin, end);
    });
  }

 private:
  struct Move {
    Record<Scalar> record;
    int cell;
  };

  template <class Load, class Use>
  VICINO_DEVICE void for_each(Load load, Use use) const {
    int place = crowd_.begin + threadIdx.x;
    for (; place + (in_flight - 1) * crowd_threads < crowd_.end;
         place += in_flight * crowd_threads) {
      decltype(load(0)) loaded[in_flight];
      VICINO_UNROLL
      for (int i = 0; i < in_flight; ++i) loaded[i] = load(place + i * crowd_threads);
      VICINO_UNROLL
      for (int i = 0; i < in_flight; ++i) use(place + i * crowd_threads, loaded[i]);
    }
#pragma unroll 1
    for (; place < crowd_.end; place += crowd_threads) use(place, load(place));
  }

  template <class Visit>
  VICINO_DEVICE static void for_each_cell(int begin, const Pack<int, cells_each>& counts,
                                          Visit visit) {
    VICINO_UNROLL
    for (int i = 0; i < cells_each; begin += counts.at[i++]) visit(i, begin, begin + counts.at[i]);
  }

  VICINO_DEVICE Cells find_cells() const {
    Box<Scalar> box = Box<Scalar>::empty();
    Stretch rows{no_index, 0};
    for_each([&](int place) { return records_[place]; },
             [&](int, const Record<Scalar>& record) {
               if constexpr (config.along_curve) box.add(record.point);
               rows = {min(rows.begin, record.row), max(rows.end, record.row)};
             });
    if constexpr (config.along_curve) box = warp_box(box);
    rows = {warp_min(rows.begin), warp_max(rows.end)};
    if (lane_id() == 0) {
      shared_.boxes[threadIdx.x / 32] = box;
      shared_.rows[threadIdx.x / 32] = rows;
    }
    __syncthreads();
    if constexpr (config.along_curve) box = warp_box(shared_.boxes[lane_id()]);
    rows = shared_.rows[lane_id()];
    return {box, warp_min(rows.begin), warp_max(rows.end)};
  }

  const SortParams& params_;
  Shared& shared_;
  Stretch crowd_;
  Record<Scalar>* records_;
};

template <SortConfig config>
VICINO_DEVICE void sort_crowds(const SortParams& params) {
  __shared__ typename CrowdSort<config>::Shared shared;
  follow_previous_kernel();
  if (params.gate.is_shut()) return;
  if (params.crowds.counters->pushed == 0) return;
  while (true) {
    if (threadIdx.x == 0) shared.crowd = next_crowd(params.crowds);
    __syncthreads();
    if (shared.crowd.end == 0) return;
    CrowdSort<config>(params, shared).run();
    __syncthreads();
    if (threadIdx.x == 0) add_and_signal(&params.crowds.counters->unfinished, -1);
  }
}

}  // namespace vicino::kernels
