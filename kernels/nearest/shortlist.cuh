// The k nearest in many dimensions. A matrix product gives lower bounds of the distances, each
// query keeps the points of its lowest bounds, and those are measured. Where that proves nothing,
// the query's first index becomes no_index, and nearest_wide.cuh measures every point.
#pragma once

#include "nearest/nearest.cuh"
#include "nearest/shortlist.hpp"
#include "ptx/address.cuh"
#include "tile/in_flight.cuh"
#include "tile/multiply.cuh"

namespace vicino::kernels {

// A block's product of its queries with 128 points, 32 axes at a time.
template <ShortlistConfig config>
struct BoundProduct {
  static constexpr CoordinateTypes types = config.coordinates;
  using Scalar = Stored<types.scalar()>;
  static constexpr int n = shortlist_queries;
  static constexpr int points = 32 * shortlist_warps;
  static constexpr Tile tile{Type::float32, config.multiplier, n* shortlist_warps, points, 32, 1,
                             points};

  union alignas(128) Shared {
    char operands[tile.stage_bytes()];  // the queries, and then the points
    struct {
      float products[tile.m][points + 8];
      float squares[points];
    } of_points;
  };

  const NearestParams& params;
  const Cloud& cloud;
  const QueryGroup& group;
  Shared& shared;
  int warp = warp_id();

  // A lane loads one axis of the warp's 32 points and of its queries, a step before it is used.
  struct Loaded {
    Stored<types.points> of_points[32];
    Stored<types.queries> of_queries[n], of_centre[1];
  } next{};

  // Of the group's queries, the last stands in for those that are missing.
  VICINO_DEVICE Scalar of_query(int number, int axis) const {
    const int index = group.first_row - group.cloud.first_row + min(number, group.members - 1);
    return params.queries.coordinate<Scalar, Stored<types.queries>>(group.cloud, index, axis);
  }

  // The group's first query. Any centre is right, and a near one makes the bounds tight.
  VICINO_DEVICE static Scalar centre(Scalar of_first) { return is_finite(of_first) ? of_first : 0; }

  // Clamping never lengthens a step, and rules out overflow. It also makes a NaN far.
  static constexpr float most_centred = 1e17F;
  VICINO_DEVICE static float centred(Scalar value, Scalar centre, float most = most_centred) {
    return within_size(static_cast<float>(value - centre), most);
  }

  // NaN for an invalid query.
  VICINO_DEVICE float query_square(int q) const {
    float square = 0;
    for (int axis = lane_id(); axis < params.points.axes; axis += 32) {
      const Scalar given = of_query(warp * n + q, axis);
      const float value =
          given == given ? centred(given, centre(of_query(0, axis))) : not_a_number<float>();
      square = fmaf(value, value, square);
    }
    VICINO_UNROLL
    for (int step = 16; step > 0; step /= 2) square += from_partner(square, step);
    return shortened(square, params.points.axes);
  }

  VICINO_DEVICE char* chunk_of(u32 row, u32 chunk) const {
    return shared.operands + constant<tile>().offset(row, chunk);
  }

  // Rows past the `last` repeat it.
  template <class T, int count>
  VICINO_DEVICE static void load_column(T (&values)[count], const Rows& rows, const Cloud& of,
                                        int first, int last, int axis) {
    const T* column = rows.start_of<T>(of) + axis * rows.column_stride;
    const auto stride = static_cast<u32>(rows.row_stride * sizeof(T));
    const auto load_from = [&](const void* start, auto row_at) {
      VICINO_UNROLL
      for (int i = 0; i < count; ++i)
        values[i] = *static_cast<const T*>(global_row(start, row_at(i), stride));
    };
    if (first + count - 1 <= last) {  // as nearly always, and with half the instructions
      load_from(global_row(column, first, stride), [](int i) { return i; });
    } else {
      load_from(column, [&](int i) { return min(first + i, last); });
    }
  }

  VICINO_DEVICE void load(int first, int first_axis) {
    const int axis = min(first_axis + lane_id(), params.points.axes - 1);
    load_column(next.of_points, params.points.xyz, cloud, first + 32 * warp, cloud.size - 1, axis);
    const int query = group.first_row - group.cloud.first_row;
    load_column(next.of_queries, params.queries.xyz, group.cloud, query + warp * n,
                query + group.members - 1, axis);
    load_column(next.of_centre, params.queries.xyz, group.cloud, query, query, axis);
  }

  // Axes past the last are zero. An invalid point becomes a far one, which measuring then drops.
  VICINO_DEVICE void stage(int first_axis) const {
    const float most = first_axis + lane_id() < params.points.axes ? most_centred : 0;
    const Scalar middle = centre(widen(next.of_centre[0]));
    const auto put = [&](int row, auto value) {
      reinterpret_cast<float*>(chunk_of(row, lane_id() / 4))[lane_id() % 4] =
          centred(widen(value), middle, most);
    };
    __syncthreads();
    VICINO_UNROLL
    for (int i = 0; i < 32; ++i) put(tile.m + 32 * warp + i, next.of_points[i]);
    VICINO_UNROLL
    for (int q = 0; q < n; ++q) put(n * warp + q, next.of_queries[q]);
    __syncthreads();
  }

  template <int slices, class... Operands>
  VICINO_DEVICE static void add_product(Sums<tile, false>& sums, const Operands&... operands) {
    if constexpr (tile.is_tf32x3()) {
      multiply_by_tf32x3<slices, true>(sums, operands...);
    } else {
      multiply_first<slices>(sums, operands...);
    }
  }

  // Leaves p.q and |p|^2 in shared memory, for the points from `first` on. They must come in
  // order, after `load(first, 0)`.
  VICINO_DEVICE void multiply_from(int first) {
    const int axes = params.points.axes;
    const InShared<tile> queries{static_cast<u32>(__cvta_generic_to_shared(shared.operands))};
    const InShared<tile> others{queries.address + tile.m * tile.row_bytes()};
    Sums<tile, false> sums;
    float square = 0;
    for (int done = 0; done < axes; done += tile.k) {
      stage(done);
      const bool is_last = done + tile.k >= axes;
      load(is_last ? first + points : first, is_last ? 0 : done + tile.k);
      if (axes - done > tile.k / 2) {
        add_product<tile.slices()>(sums, queries, others);
      } else {
        add_product<tile.slices() / 2>(sums, queries, others);
      }
      VICINO_UNROLL
      for (int chunk = 0; chunk < tile.row_chunks(); ++chunk) {
        const auto run = *reinterpret_cast<Pack<float, 4>*>(chunk_of(tile.m + threadIdx.x, chunk));
        VICINO_UNROLL
        for (const float value : run.at) square = fmaf(value, value, square);
      }
    }
    __syncthreads();
    sums.apply([&](int row, int column, float sum) {
      return shared.of_points.products[row][column] = sum;
    });
    shared.of_points.squares[threadIdx.x] =
        first + threadIdx.x < cloud.size ? shortened(square, axes) : not_a_number<float>();
    __syncthreads();
  }

  // |p|^2 - 2 p.q for one of those points, and one of the warp's queries.
  VICINO_DEVICE float bound(int q, int point) const {
    return fmaf(shared.of_points.products[warp * n + q][point], -2,
                shared.of_points.squares[point]);
  }
};

using Shortlist = NearestList<float>::Parked;

// The warp's shortlists stay in shared memory, which leaves the registers to the product.
template <class Product>
VICINO_DEVICE void make_shortlists(Product product, int length, Shortlist* lists) {
  const auto limit = static_cast<float>(product.params.limit);
  const int size = product.group.members > 0 ? product.cloud.size : 0;
  const int share = round_up<int>(ceil_div<int>(size, gridDim.y), Product::points);
  const int begin = blockIdx.y * share, end = min(begin + share, size);
  float square = 0;  // lane q has query q's
#pragma unroll 1
  for (int q = 0; q < Product::n; ++q) {
    NearestList<float>(length, lists[q].queue, limit).park(lists[q]);
    const float own = size > 0 ? product.query_square(q) : 0;
    if (lane_id() == q) square = own;
  }
  if (begin < end) product.load(begin, 0);
  for (int first = begin; first < end; first += Product::points) {
    product.multiply_from(first);
#pragma unroll 1
    for (int q = 0; q < Product::n; ++q) {
      const float of_query = from_lane(square, q);
      const auto bound = [&](int point) { return product.bound(q, point) + of_query; };
      NearestList<float> list(length, lists[q], limit);
      bool may_enter = false;
      VICINO_UNROLL
      for (int i = 0; i < Product::points; i += 32)
        may_enter |= bound(i + lane_id()) <= list.last().distance;
      if (ballot(may_enter) == 0) continue;
#pragma unroll 1
      for (int point = lane_id(); point < Product::points; point += 32)
        list.offer(true, {bound(point), first + point});
      list.park(lists[q]);
    }
  }
#pragma unroll 1
  for (int q = 0; q < Product::n; ++q) {
    NearestList<float> list(length, lists[q], limit);
    list.finish();
    list.park(lists[q]);
  }
}

template <CoordinateTypes types>
VICINO_DEVICE void measure_shortlist(const NearestParams& params, const Cloud& cloud, int row,
                                     const Neighbour<float>* list, int length,
                                     WideTile<types, 1>& tile) {
  using Scalar = Stored<types.scalar()>;
  const Neighbour<Scalar> none{static_cast<Scalar>(params.limit), no_index};
  Scalar distance[1]{not_a_number<Scalar>()};
  if (list[0].index != no_index) {
    tile.measure(
        params.points, cloud, [&](int i) { return list[i].index; }, params.queries,
        {params.queries.batch, row, 1}, distance);
  }
  const Neighbour<Scalar> mine{distance[0], list[lane_id()].index};
  const auto found = NearestList<Scalar>::sorted(mine.nearer_than(none) ? mine : none);
  // No point off a full list is nearer than the last one's bound.
  const Neighbour<float>& last = list[length - 1];
  if (last.index == no_index || from_lane(found.distance, params.k - 1) < last.distance) {
    store_neighbour(params, row, lane_id(), found);
  } else if (lane_id() == 0) {
    params.indices[i64{row} * params.k] = no_index;
  }
}

template <ShortlistConfig config>
VICINO_DEVICE void find_nearest_by_shortlist(const ShortlistParams& all) {
  const NearestParams& params = all.search;
  constexpr CoordinateTypes types = config.coordinates;
  constexpr int n = shortlist_queries;
  union Tiles {
    typename BoundProduct<config>::Shared of_bounds;
    WideTile<types, 1> of_distances[shortlist_warps];
  };
  static_assert(sizeof(Tiles) <= config.shared_bytes());
  Tiles& tiles = shared_at<Tiles>(dynamic_shared());
  __shared__ Shortlist lists[shortlist_warps * n];
  follow_previous_kernel();
  const int warp = warp_id();
  const int length = min(shortlist_length(params.k), 32);
  int row = blockIdx.x * shortlist_warps * n;
  for (const int end = min(row + shortlist_warps * n, params.queries.batch.rows); row < end;) {
    const QueryGroup group(params.queries.batch, row, end - row);
    const Cloud cloud = params.points.batch.cloud(group.cloud.id);
    const int served = max(group.members, 1);
    make_shortlists(BoundProduct<config>{params, cloud, group, tiles.of_bounds}, length,
                    lists + warp * n);
    __syncthreads();
    for (int q = warp * n; q < min(served, (warp + 1) * n); ++q) {
      if (all.splits == 1) {
        measure_shortlist(params, cloud, row + q, lists[q].items, length, tiles.of_distances[warp]);
      } else {
        all.lists[((row + q) * all.splits + blockIdx.y) * 32 + lane_id()] =
            lists[q].items[lane_id()];
      }
    }
    __syncwarp();
    row += served;
  }
}

// A warp takes one query.
template <ShortlistConfig config>
VICINO_DEVICE void merge_shortlists(const ShortlistParams& all) {
  const NearestParams& params = all.search;
  auto* tiles = &shared_at<WideTile<config.coordinates, 1>>(dynamic_shared());
  __shared__ Shortlist lists[shortlist_warps];
  follow_previous_kernel();
  const int warp = warp_id(), row = blockIdx.x * shortlist_warps + warp;
  if (row >= params.queries.batch.rows) return;
  const int length = min(shortlist_length(params.k), 32);
  NearestList<float> list(length, lists[warp].queue, static_cast<float>(params.limit));
  for_each_loaded<8>(
      0, all.splits, 1,
      [&](int split) { return all.lists[(row * all.splits + split) * 32 + lane_id()]; },
      [&](const Neighbour<float>& item) { list.merge(item); });
  list.park(lists[warp]);
  const Cloud cloud = params.points.batch.cloud(params.queries.batch.cloud_at(row).id);
  measure_shortlist(params, cloud, row, lists[warp].items, length, tiles[warp]);
}

}  // namespace vicino::kernels
