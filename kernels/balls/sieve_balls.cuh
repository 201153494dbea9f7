// Ball search for small clouds with many queries. Each axis is cut into slabs a quarter of the
// radius wide, numbered modulo 32. A block builds a bit mask of the points within four slabs of
// each slab, and a query tests only the points in all three of its masks.
//
// The ball must be finite, and the batch not packed.
#pragma once

#include "balls/bit_lists.cuh"
#include "index/warp_box.cuh"
#include "ptx/launch.cuh"

namespace vicino::kernels {

// Bit j of lane i's result is bit i of lane j's word.
VICINO_DEVICE u32 transposed_bits(u32 word) {
  VICINO_UNROLL
  for (int step = 16; step > 0; step /= 2) {
    const u32 low = ~0U / ((1U << step) + 1);
    const bool upper = (lane_id() & step) != 0;
    const u32 other = from_partner(word, step);
    word = upper ? (word & ~low) | (other >> step & low) : (word & low) | (other << step & ~low);
  }
  return word;
}

// Packs the point's slab on each axis into five bits.
template <class Scalar>
VICINO_DEVICE u32 slabs_of(const GridShape& grid, const Point<Scalar>& point) {
  const auto slab = [&](Scalar x) {
    return static_cast<u32>(grid.position(x) >> (cell_bits - 2)) % 32;
  };
  return slab(point.x) | slab(point.y) << 5 | slab(point.z) << 10;
}

// One round of a cloud's points, in shared memory. They are collected in `passes`, each of which
// takes `stretch` of every lane's 32 bits.
template <class Scalar, int passes>
struct Sieve {
  static constexpr int stretch = 32 / passes;
  static_assert(stretch * passes == 32);

  Point<Scalar> points[scan_round];
  u32 near[3][32][33];  // by axis, slab and lane

  VICINO_DEVICE static int first_of(int lane, int pass) { return (32 * pass + lane) * stretch; }

  // One warp calls this, to add the 32 points that `lane` will have bits for.
  template <class PointAt>
  VICINO_DEVICE void fill(int lane, const GridShape& grid, PointAt point_at) {
    const int index = first_of(lane, lane_id() / stretch) + lane_id() % stretch;
    const Point<Scalar> point = points[index] = point_at(index);
    const u32 slabs = slabs_of(grid, point);
    VICINO_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      constexpr u64 window = 0xf000001ff000001f;
      const auto reached = static_cast<u32>(window << (slabs >> 5 * axis) % 32 >> 32);
      near[axis][lane_id()][lane] = transposed_bits(point.valid() ? reached : 0);
    }
  }

  VICINO_DEVICE u32 candidates(u32 slabs, int pass) const {
    const int lane = lane_id();
    const u32 all =
        near[0][slabs % 32][lane] & near[1][slabs / 32 % 32][lane] & near[2][slabs / 1024][lane];
    return all >> pass * stretch & ~0U >> (32 - stretch);
  }

  // Leaves the queue's hits at its front, in order, and returns their number.
  VICINO_DEVICE int keep_hits(int* queue, int size, const Point<Scalar>& query,
                              Scalar limit) const {
    int kept = 0;
#pragma unroll 1
    for (int i = lane_id(); i - lane_id() < size; i += 32) {
      const u32 index = queue[min(i, size - 1)];
      const bool hit = (i < size) & (squared_distance(points[index % scan_round], query) <= limit);
      const u32 hits = ballot(hit);
      __syncwarp();
      if (hit) queue[kept + __popc(hits & lanes_below())] = index;
      kept += __popc(hits);
    }
    __syncwarp();
    return kept;
  }
};

// A block has a share of one cloud's queries, and its warps take those in turn.
template <SieveConfig config, class Tensors>
VICINO_DEVICE void sieve_balls(const ScanParams<Tensors>& params) {
  using Scalar = Stored<config.coordinates.scalar()>;
  using Points = Sieve<Scalar, config.passes>;
  constexpr int n = sieve_queries;
  constexpr int capacity = 128;
  struct Shared {
    Points sieve;
    int queues[config.warps][capacity];
  };
  __shared__ Shared shared;
  auto& [sieve, queues] = *pinned_shared(&shared);

  const SearchParams& search = params.search;
  const Batch& batch = search.queries.batch;
  const int warp = warp_id();
  int* queue = pinned_shared(queues[warp]);
  const int blocks_each = ceil_div(batch.capacity, params.queries_per_block);
  const int id = blockIdx.x / blocks_each;
  const int first = blockIdx.x % blocks_each * params.queries_per_block;
  const int rows = min(params.queries_per_block, batch.capacity - first);
  const auto has = [&](int q) { return q * config.warps + warp < rows; };
  const auto row_of = [&](int q) {
    return id * batch.capacity + first + min(q * config.warps + warp, rows - 1);
  };
  follow_previous_kernel(params);

  const Cloud cloud = search.points.batch.cloud(id);
  const Point<Scalar> query = search.queries.point<Scalar, Stored<config.coordinates.queries>>(
      batch.cloud(id), row_of(lane_id() % n));
  Collector<config.collector> pools[n];
  VICINO_UNROLL
  for (int q = 0; q < n; ++q) pools[q].begin(params.tensors, row_of(q), cloud.first_row);

  for (int done = 0; done < cloud.size; done += scan_round) {
    if (done > 0) __syncthreads();
    VICINO_UNROLL
    for (int i = 0; i < 32 / config.warps; ++i) {
      sieve.fill(i * config.warps + warp, params.slabs, [&](int index) {
        return search.points.point<Scalar, Stored<config.coordinates.points>>(
            cloud, cloud.first_row + done + index);
      });
    }
    const u32 slabs = slabs_of(params.slabs, query);
    __syncthreads();
#pragma unroll 1
    for (int pass = 0; pass < config.passes; ++pass) {
      VICINO_UNROLL
      for (int q = 0; q < n; ++q) {
        if (!has(q)) continue;
        collect_bits<capacity>(params, cloud, done + Points::first_of(lane_id(), pass),
                               sieve.candidates(from_lane(slabs, q), pass), queue, pools[q],
                               [&](int size) {
                                 return sieve.keep_hits(queue, size, from_lane(query, q),
                                                        static_cast<Scalar>(search.limit));
                               });
      }
    }
  }
  VICINO_UNROLL
  for (int q = 0; q < n; ++q) {
    if (has(q)) pools[q].store(params.tensors, row_of(q));
  }
}

}  // namespace vicino::kernels
