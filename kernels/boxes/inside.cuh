// points_in_boxes. Each block builds the slabs of inside_params.hpp for itself, in shared memory.
#pragma once

#include "boxes/inside_params.hpp"
#include "ptx/launch.cuh"
#include "tile/scan.cuh"

namespace vicino::kernels {

// For the rows from `begin` to `end` of one cloud, and its boxes from `first` on.
template <CoordinateTypes types>
VICINO_DEVICE void test_some_boxes(const InsideParams& params, const Cloud& cloud, int begin,
                                   int end, const Cloud& boxes, int first) {
  using Scalar = Stored<types.scalar()>;
  constexpr int words = inside_threads / 32;
  __shared__ BoxFrame<Scalar> frames[inside_threads];
  __shared__ u32 masks[2][words][slab_count];
  __shared__ int scratch[words];
  const auto point_at = [&](int row) {
    if (row >= end) return Point<Scalar>::invalid();
    return params.batch.points.point<Scalar, Stored<types.points>>(cloud, row);
  };
  Point<Scalar> next = point_at(begin + threadIdx.x);

  const int count = min(boxes.size - first, inside_threads);
  Disc disc{0, 0, not_a_number<float>(), 0};
  int exponent = 0;
  if (static_cast<int>(threadIdx.x) < count) {
    const auto frame = params.batch.frame<Scalar>(types.queries, boxes, first + threadIdx.x);
    frames[threadIdx.x] = frame;
    disc = frame.disc();
    exponent = Slabs::exponent_of(frame, disc);
  }
  for (int i = threadIdx.x; i < words * slab_count; i += inside_threads)
    masks[0][i / slab_count][i % slab_count] = masks[1][i / slab_count][i % slab_count] = 0;
  constexpr int number_bits = 10;  // one sum holds the exponents, and below them their number
  const int sums = block_sum(exponent << number_bits | (exponent > 0), scratch).total;
  const Slabs slabs = Slabs::of(sums >> number_bits, sums % (1 << number_bits));
  slabs.for_each(disc, [&](int axis, int slab) {
    atomicOr(&masks[axis][threadIdx.x / 32][slab], 1U << lane_id());
  });
  __syncthreads();

  for (int row = begin + threadIdx.x; row < end; row += inside_threads) {
    const Point<Scalar> point = next;
    next = point_at(row + inside_threads);
    int found = first == 0 ? -1 : params.lowest[row];
    if (point.valid()) {
      const int x = slabs.at(point.x);
      const int y = slabs.at(point.y);
      for (int word = 0; 32 * word < count; ++word) {
        found = params.test(point, row, masks[0][word][x] & masks[1][word][y], frames + 32 * word,
                            first + 32 * word, found);
      }
    }
    params.lowest[row] = found;
  }
  __syncthreads();
}

template <CoordinateTypes types>
VICINO_DEVICE void find_boxes(const InsideParams& params) {
  const Batch& batch = params.batch.points.batch;
  const int end = min(i64{blockIdx.x + 1} * params.block_rows, i64{batch.rows});
  follow_previous_kernel(params);
  for (int begin = blockIdx.x * params.block_rows; begin < end;) {
    const Cloud cloud = batch.cloud_at(begin);
    const Cloud boxes = params.batch.boxes.batch.cloud(cloud.id);
    const int stop =
        clamp(cloud.first_row + (batch.packed ? cloud.size : batch.capacity), begin + 1, end);
    for (int first = 0; first == 0 || first < boxes.size; first += inside_threads)
      test_some_boxes<types>(params, cloud, begin, stop, boxes, first);
    begin = stop;
  }
}

}  // namespace vicino::kernels
