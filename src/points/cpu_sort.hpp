// A stable, threaded counting sort of a batch's rows.
#pragma once

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>
#include <vector>

#include "cpu/buffer.hpp"
#include "cpu/vector_loops.hpp"
#include "points/cpu_rows.hpp"

namespace vicino::cpu {

// `find_buckets(first_row, points, count, buckets)` gets blocks of rows, whose `indices` are their
// clouds. Rows that it gives -1 are left out. This calls `put(place, row, point)` for the others,
// and returns the start of each bucket and the total. A place may first be put zeros.
//
// A radix pass first deals the rows into a few hundred bins, by their buckets' high bits. One
// thread then sorts each bin, within its cache.
template <class Scalar, class FindBuckets, class Put>
Buffer<int> sort_rows(const kernels::Clouds& clouds, kernels::Type type, int buckets,
                      FindBuckets find_buckets, Put put) {
  struct Item {
    kernels::Point<Scalar> point;
    int row;
    int bucket;
  };
  const int rows = clouds.batch.rows;
  const int threads = threads_for(rows, 4096);
  const int shift = std::max(10, static_cast<int>(std::bit_width(buckets - 1U)) - 8);
  const int bins = kernels::ceil_div(buckets, 1 << shift);
  const auto share_start = [&](int share) {
    return static_cast<int>(1LL * rows * share / threads);
  };

  const Buffer<int> bucket_buffer(rows);
  int* row_buckets = bucket_buffer.data();
  std::vector<std::vector<int>> cursors(threads);
  parallel_for(threads, threads, [&](int share, int) {
    std::array<std::array<int, 256>, 4> counts{};
    constexpr int block = 256;
    for (int first = share_start(share), end = share_start(share + 1); first < end;
         first += block) {
      if (first % 65536 < block) check_interrupt();
      const int count = std::min(block, end - first);
      Scalar x[block], y[block], z[block];
      int ids[block];
      for_each_row<Scalar>(clouds, type, first, first + count,
                           [&, first](const auto& cloud, int row, auto point) {
                             x[row - first] = point.x;
                             y[row - first] = point.y;
                             z[row - first] = point.z;
                             ids[row - first] = cloud.id;
                           });
      find_buckets(first, Columns<Scalar>{x, y, z, ids}, count, row_buckets + first);
      // Sensors emit neighbours one after another, and increments of one counter would serialize.
      for (int i = 0; i < count; ++i) {
        if (const int bucket = row_buckets[first + i]; bucket >= 0)
          ++counts[i % 4][bucket >> shift];
      }
    }
    for (int bin = 0; bin < bins; ++bin) {
      cursors[share].push_back(counts[0][bin] + counts[1][bin] + counts[2][bin] + counts[3][bin]);
    }
  });

  std::vector<int> bin_starts(bins + 1);
  int total = 0;
  for (int bin = 0; bin < bins; ++bin) {
    for (std::vector<int>& cursor : cursors) total += std::exchange(cursor[bin], total);
    bin_starts[bin + 1] = total;
  }

  constexpr int ahead = 8;  // the processor does not follow so many streams by itself
  const Buffer<Item> item_buffer(total + ahead);
  Item* items = item_buffer.data();
  parallel_for(threads, threads, [&](int share, int) {
    std::vector<int> cursor = cursors[share];
    for_each_row<Scalar>(clouds, type, share_start(share), share_start(share + 1),
                         [=, next = cursor.data()](const auto&, int row, auto point) {
                           const int bucket = row_buckets[row];
                           if (bucket < 0) return;
                           Item* item = items + next[bucket >> shift]++;
                           __builtin_prefetch(item + ahead, 1);
                           *item = {point, row, bucket};
                         });
  });

  Buffer<int> starts(buckets + 1);
  starts[buckets] = total;
  parallel_for(bins, threads, [&](int bin, int) {
    int* first = &starts[bin << shift];
    int* last = &starts[std::min(buckets, (bin + 1) << shift)];
    const int begin = bin_starts[bin];
    const int end = bin_starts[bin + 1];
    std::fill(first, last, 0);
    for (int i = begin; i < end; ++i) ++starts[items[i].bucket];
    // Memory arrives much sooner in order than for the scattered stores below.
    for (int place = begin; place < end; place += 8) put(place, 0, kernels::Point<Scalar>{});
    std::inclusive_scan(first, last, first, std::plus(), begin);
    for (int i = end - 1; i >= begin; --i) {
      put(--starts[items[i].bucket], items[i].row, items[i].point);
    }
  });
  return starts;
}

}  // namespace vicino::cpu
