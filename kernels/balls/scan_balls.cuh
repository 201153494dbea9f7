// Brute-force ball search for small clouds: a warp tests every point against a few queries. In up
// to three dimensions the radius must be finite, so that the distance test rejects invalid points.
#pragma once

#include "balls/bit_lists.cuh"
#include "index/wide.cuh"
#include "ptx/launch.cuh"

namespace vicino::kernels {

// Tests one round of `size` points. For each query, bit j of lane i's word is point 32 i + j.
template <ScanConfig config, class Scalar, class T, int n>
VICINO_DEVICE void test_round(const T* start, const Clouds& all, int size,
                              const Point<Scalar> (&queries)[n], Scalar limit, u32 (&hits)[n]) {
  const i64 row_stride = config.dense_points ? 3 : all.xyz.row_stride;
  const i64 column_stride = config.dense_points ? 1 : all.xyz.column_stride;
  const int axes = config.dense_points ? 3 : all.axes;
#pragma unroll 1
  for (int step = 0; step * 32 < size; step += config.in_flight) {
    const int first = step * 32 + lane_id();
    const T* row = start + first * row_stride;
    Point<Scalar> points[config.in_flight];
    VICINO_UNROLL
    for (int i = 0; i < config.in_flight; ++i) {
      points[i] = i * 32 < size - first
                      ? load_point<Scalar>(row + i * 32 * row_stride, column_stride, axes)
                      : Point<Scalar>::invalid();
    }
    VICINO_UNROLL
    for (int i = 0; i < config.in_flight; ++i) {
      VICINO_UNROLL
      for (int q = 0; q < n; ++q) {
        const u32 word = ballot(squared_distance(points[i], queries[q]) <= limit);
        if (lane_id() - step == i) hits[q] = word;
      }
    }
  }
}

// The same for points of more than three coordinates, from `first` on.
template <ScanConfig config, int n>
VICINO_DEVICE void test_wide_round(const SearchParams& search, const Cloud& cloud, int first,
                                   const QueryGroup& group, u32 (&hits)[n]) {
  using Scalar = Stored<config.coordinates.scalar()>;
  __shared__ WideTile<config.coordinates, n> tiles[config.warps];
  constexpr int sharers = config.shares_queries ? config.warps : 1;
  for (int step = warp_id() % sharers; step < 32 && first + 32 * step < cloud.size;
       step += sharers) {
    Scalar distances[n];
    tiles[warp_id()].measure(
        search.points, cloud, [&](int i) { return first + 32 * step + i; }, search.queries, group,
        distances);
    VICINO_UNROLL
    for (int q = 0; q < n; ++q) {
      const u32 word = ballot(distances[q] <= static_cast<Scalar>(search.limit));
      if (lane_id() == step) hits[q] = word;
    }
  }
  if constexpr (config.shares_queries) {
    __shared__ u32 words[n][32];
    __syncthreads();
    VICINO_UNROLL
    for (int q = 0; q < n; ++q) {
      if (lane_id() % sharers == warp_id()) words[q][lane_id()] = hits[q];
    }
    __syncthreads();
    VICINO_UNROLL
    for (int q = 0; q < n; ++q) hits[q] = words[q][lane_id()];
  }
}

template <class Tensors, class Pool>
VICINO_DEVICE void collect_round(const ScanParams<Tensors>& params, const Cloud& cloud,
                                 int first_point, u32 hits, int* queue, Pool& pool) {
  collect_bits<queue_capacity>(params, cloud, first_point + 32 * lane_id(), hits, queue, pool,
                               [](int size) { return size; });
}

template <ScanConfig config, class Tensors>
VICINO_DEVICE void scan_balls(const ScanParams<Tensors>& params) {
  using Scalar = Stored<config.coordinates.scalar()>;
  using PointType = Stored<config.coordinates.points>;
  using QueryType = Stored<config.coordinates.queries>;
  constexpr int n = config.queries_per_warp;
  constexpr int collectors = config.collecting_warps();
  __shared__ int queues[collectors][queue_capacity];

  const SearchParams& search = params.search;
  const int warp = config.shares_queries ? 0 : warp_id();
  const bool collects = !config.shares_queries || warp_id() == 0;
  const int first_row = (blockIdx.x * collectors + warp) * n;
  const int rows = min(n, search.queries.batch.rows - first_row);
  int* queue = pinned_shared(queues[warp]);
  follow_previous_kernel(params);

  // The warp's queries are usually in one cloud. Each pass serves those in the same one.
  for (int done = 0; done < rows;) {
    const QueryGroup group(search.queries.batch, first_row + done, rows - done);
    const int members = group.members;
    Point<Scalar> queries[n];
    VICINO_UNROLL
    for (int q = 0; q < n; ++q) {
      queries[q] = q < members
                       ? search.queries.point<Scalar, QueryType>(group.cloud, first_row + done + q)
                       : Point<Scalar>::invalid();
    }

    const Cloud cloud = search.points.batch.cloud(group.cloud.id);
    const PointType* start = search.points.xyz.start_of<PointType>(cloud);
    Collector<config.collector> pools[n];
    VICINO_UNROLL
    for (int q = 0; q < n; ++q) {
      if (collects)
        pools[q].begin(params.tensors, first_row + done + (q < members ? q : 0), cloud.first_row);
    }
    for (int first = 0; first < (members > 0 ? cloud.size : 0); first += scan_round) {
      u32 hits[n] = {};
      if constexpr (config.wide) {
        test_wide_round<config>(search, cloud, first, group, hits);
      } else {
        test_round<config>(start + first * search.points.xyz.row_stride, search.points,
                           min(scan_round, cloud.size - first), queries,
                           static_cast<Scalar>(search.limit), hits);
      }
      if (!collects) continue;
      VICINO_UNROLL
      for (int q = 0; q < n; ++q) collect_round(params, cloud, first, hits[q], queue, pools[q]);
    }

    // A padding row gets a pass of its own, which finds nothing.
    const int served = max(members, 1);
    VICINO_UNROLL
    for (int q = 0; q < n; ++q) {
      if (collects && q < served) pools[q].store(params.tensors, first_row + done + q);
    }
    done += served;
  }
}

}  // namespace vicino::kernels
