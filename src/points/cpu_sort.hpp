// A stable, threaded counting sort of a batch's rows.
#pragma once

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>
#include <vector>

#include "base/tensor.hpp"
#include "cpu/buffer.hpp"
#include "cpu/parallel.hpp"
#include "index/clouds.hpp"

namespace vicino::cpu {

// Calls `visit(cloud, row, point)` for the rows from `begin` to `end` of a checked batch.
template <class Scalar, class Visit>
void for_each_row(const kernels::Clouds& clouds, kernels::Type type, int begin, int end,
                  Visit visit) {
  static constexpr int stretch = 1 << 16;  // rows between checks for an interrupt
  with_stored(type, [=]<class T>(T) {
    for (int row = begin; row < end;) {
      if (end - row > stretch) check_interrupt();
      const kernels::Cloud cloud = clouds.batch.cloud_at(row);
      const int last = std::min(end, row + stretch);
      const int first = cloud.first_row;
      const T* start = clouds.xyz.start_of<T>(cloud);
      for (const int stop = std::min(last, first + cloud.size); row < stop; ++row) {
        const T* xyz = start + (row - first) * clouds.xyz.row_stride;
        visit(cloud, row, kernels::load_point<Scalar>(xyz, clouds.xyz.column_stride));
      }
      const int padding_end = clouds.batch.packed ? row : first + clouds.batch.capacity;
      for (; row < std::min(last, padding_end); ++row) {
        visit(cloud, row, kernels::Point<Scalar>::invalid());
      }
    }
  });
}

// The same for every row, on several threads.
template <class Scalar, class Visit>
void for_all_rows(const kernels::Clouds& clouds, kernels::Type type, Visit visit) {
  constexpr int step = 16384;
  const int rows = clouds.batch.rows;
  parallel_for(kernels::ceil_div(rows, step), threads_for(rows, step), [&](int task, int) {
    for_each_row<Scalar>(clouds, type, task * step, std::min(rows, (task + 1) * step), visit);
  });
}

// Sorts by `bucket_of(cloud, row, point)`, leaving out rows for which it is -1. Calls
// `put(place, row, point)` for the others, and returns the start of each bucket and the total.
//
// Rows are first dealt into a few hundred parts by their buckets' high bits. Each part is then
// sorted by one thread, within its cache.
template <class Scalar, class BucketOf, class Put>
Buffer<int> sort_rows(const kernels::Clouds& clouds, kernels::Type type, int buckets,
                      BucketOf bucket_of, Put put) {
  struct Item {
    kernels::Point<Scalar> point;
    int row;
    int bucket;
  };
  const int rows = clouds.batch.rows;
  const int threads = threads_for(rows, 4096);
  const int shift = std::max(10, static_cast<int>(std::bit_width(buckets - 1U)) - 8);
  const int parts = kernels::ceil_div(buckets, 1 << shift);
  const auto for_each_in_share = [&](int share, auto visit) {
    for_each_row<Scalar>(clouds, type, static_cast<int>(1LL * rows * share / threads),
                         static_cast<int>(1LL * rows * (share + 1) / threads), visit);
  };

  const Buffer<int> bucket_buffer(rows);
  int* row_buckets = bucket_buffer.data();
  std::vector<std::vector<int>> cursors(threads);
  parallel_for(threads, threads, [&](int share, int) {
    std::vector<int> counts(parts);
    for_each_in_share(share, [=, count = counts.data()](const auto& cloud, int row, auto point) {
      const int bucket = row_buckets[row] = bucket_of(cloud, row, point);
      if (bucket >= 0) ++count[bucket >> shift];
    });
    cursors[share] = std::move(counts);
  });

  std::vector<int> part_starts(parts + 1);
  int total = 0;
  for (int part = 0; part < parts; ++part) {
    for (std::vector<int>& cursor : cursors) total += std::exchange(cursor[part], total);
    part_starts[part + 1] = total;
  }

  const Buffer<Item> item_buffer(total);
  Item* items = item_buffer.data();
  parallel_for(threads, threads, [&](int share, int) {
    std::vector<int> cursor = cursors[share];
    for_each_in_share(share, [=, next = cursor.data()](const auto&, int row, auto point) {
      const int bucket = row_buckets[row];
      if (bucket >= 0) items[next[bucket >> shift]++] = {point, row, bucket};
    });
  });

  Buffer<int> starts(buckets + 1);
  starts[buckets] = total;
  parallel_for(parts, threads, [&](int part, int) {
    int* first = &starts[part << shift];
    int* last = &starts[std::min(buckets, (part + 1) << shift)];
    const int begin = part_starts[part];
    const int end = part_starts[part + 1];
    std::fill(first, last, 0);
    for (int i = begin; i < end; ++i) ++starts[items[i].bucket];
    std::inclusive_scan(first, last, first, std::plus(), begin);
    for (int i = end - 1; i >= begin; --i) {
      put(--starts[items[i].bucket], items[i].row, items[i].point);
    }
  });
  return starts;
}

}  // namespace vicino::cpu
