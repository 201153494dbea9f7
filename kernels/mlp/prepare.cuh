// What comes before the passes: packed weights and features, norms, and the list of rows. Sizes are
// read at run time, so one program serves every MLP of a type.
#pragma once

#include "mlp/elements.cuh"
#include "ptx/launch.cuh"
#include "tile/scan.cuh"

namespace vicino::kernels {

// In the order that WeightStep reads.
template <MlpKind kind>
VICINO_DEVICE void pack_weight(const MlpParams& params, int layer, bool transposed) {
  constexpr int chunk = chunk_bytes / size_of(kind.type);
  constexpr int word = chunk / 4;
  const MlpShape& shape = params.mlp.shape;
  const int filters = shape.filters[layer];
  const int channels = shape.channels(layer);
  const u32 slices = shape.slices_for(transposed ? filters : shape.places(layer));
  const bool pools = !params.backward && layer == shape.depth - 1;
  const float* weight = params.mlp.weight(layer);
  const float* gains = params.mlp.parameters + shape.place_of(layer, LayerVector::gain);
  auto* packed = reinterpret_cast<uint4*>((transposed ? params.transposed : params.weights) +
                                          shape.first_byte(layer, transposed));

  for_each_index(shape.packed_bytes(layer, transposed) / chunk_bytes, [&](u32 number) {
    const int thread = number % group_threads;
    const int slice = number / group_threads % slices;
    const int unit = number / group_threads / slices;
    packed[number] = rounded_chunk<kind>([&](int i) {
      int line = line_of(thread, i / word % 2);
      int k = i / word / 2 * chunk + thread % 4 * word + i % word;
      if constexpr (kind.multiplier == Multiplier::fma) {
        line = thread % unit_size;
        k = thread / unit_size * chunk + i;
      }
      if (transposed && layer == 0) line = line / 16 * 16 + line % 8 * 2 + line / 8 % 2;
      line += unit * unit_size;
      k += slice * 2 * chunk;
      const int filter = transposed ? k : line;
      const int column = shape.column_of(layer, transposed ? line : k);
      if (filter >= filters || column < 0) return 0.0F;
      const float value = weight[i64{filter} * channels + column];
      return pools && gains[filter] < 0 ? -value : value;
    });
  });
}

template <MlpKind kind>
VICINO_DEVICE void copy_features(const ChunkedRows& features, int rows, int channels) {
  constexpr int chunk = chunk_bytes / size_of(kind.type);
  const FeatureRows& given = features.given;
  if (features.chunks == given.values.data) return;
  const int chunks = ceil_div(channels, chunk);
  for_each_index(i64{rows} * chunks, [&](i64 number) {
    const auto row = static_cast<int>(number / chunks);
    const int first = static_cast<int>(number - i64{row} * chunks) * chunk;
    const i64 start = given.start_of(row) + first * given.column_stride;
    static_cast<uint4*>(features.chunks)[number] = rounded_chunk<kind>([&](int i) {
      return first + i < channels ? given.values.get(start + i * given.column_stride) : 0;
    });
  });
}

// Eight slots of one group or, if groups have one slot, eight groups.
struct Granule {
  VICINO_DEVICE Granule(const Groups& groups, int number) : single_(groups.cap == 1) {
    const int each = ceil_div(groups.cap, granule_rows);
    first_query_ = single_ ? number * granule_rows : number / each;
    first_slot_ = single_ ? 0 : number % each * granule_rows;
    VICINO_UNROLL
    for (int i = granule_rows - 1; i >= 0; --i) {
      const bool exists = query(i) < groups.all_queries() && slot(i) < groups.cap;
      points[i] = exists ? groups.member(query(i), slot(i)) : -1;
      if (points[i] >= 0) first = i, first_point = points[i];
    }
  }

  VICINO_DEVICE int query(int i) const { return first_query_ + (single_ ? i : 0); }
  VICINO_DEVICE int slot(int i) const { return first_slot_ + (single_ ? 0 : i); }

  int points[granule_rows];
  int first = -1;  // of those that exist
  int first_point = -1;

 private:
  bool single_;
  int first_query_, first_slot_;
};

// Each block has a run of all the granules, in turns of one for each thread.
struct GranuleRun {
  VICINO_DEVICE explicit GranuleRun(const Groups& groups) {
    const auto all = static_cast<int>(RowList::most_granules(groups));
    const int each = round_up<int>(ceil_div<int>(all, gridDim.x), mlp_threads);
    begin = min(all, static_cast<int>(blockIdx.x) * each);
    end = min(all, begin + each);
  }

  int begin, end;
};

template <MlpKind kind>
VICINO_DEVICE void mlp_prepare(const MlpParams& params) {
  const MlpWeights& mlp = params.mlp;
  const MlpShape& shape = mlp.shape;
  const Groups& groups = params.groups;
  __shared__ int scratch[mlp_threads / 32];
  follow_previous_kernel();
  const GranuleRun run(groups);
  int count = 0;
  for (int number = run.begin + threadIdx.x; number < run.end; number += mlp_threads)
    count += Granule(groups, number).first >= 0 ? 1 : 0;
  count = block_sum(count, scratch).total;
  if (threadIdx.x == 0) params.list.counts[blockIdx.x] = count;

#pragma unroll 1
  for (int matrix = 0; matrix < shape.depth * (params.backward ? 2 : 1); ++matrix)
    pack_weight<kind>(params, matrix % shape.depth, matrix >= shape.depth);
  copy_features<kind>(params.features, groups.all_points(), shape.features);
  copy_features<kind>(params.query_features, groups.all_queries(), shape.query_features);

  for_each_index(shape.first_norm(shape.depth), [&](int number) {
    int layer = 0;
    while (shape.first_norm(layer + 1) <= number) ++layer;
    const int filter = number - static_cast<int>(shape.first_norm(layer));
    const bool exists = filter < shape.filters[layer];
    if (exists && !params.backward) mlp.use_running_statistics(layer, filter);
    params.norms[number] = exists ? mlp.norm(layer, filter) : Norm{};
  });
  if (params.backward) return;
  for_each_index(i64{groups.all_queries()} * shape.filters[shape.depth - 1], [&](i64 i) {
    static_cast<typename MaximumKey<kind.winners>::Word*>(params.maxima)[i] = 0;
  });
}

// On the same grid. The list is in the granules' order, so it is the same in every run.
template <MlpKind kind>
VICINO_DEVICE void mlp_list(const MlpParams& params) {
  const Groups& groups = params.groups;
  const RowList& list = params.list;
  __shared__ int scratch[mlp_threads / 32];
  follow_previous_kernel();
  int listed = 0;
  for (u32 block = threadIdx.x; block < blockIdx.x; block += mlp_threads)
    listed += list.counts[block];
  listed = block_sum(listed, scratch).total;

  const GranuleRun run(groups);
  for (int start = run.begin; start < run.end; start += mlp_threads) {
    const int number = start + threadIdx.x;
    const Granule granule(groups, min(number, run.end - 1));
    const bool exists = number < run.end && granule.first >= 0;
    __syncthreads();
    const BlockSum counted = block_sum(exists ? 1 : 0, scratch);
    const int at = listed + counted.before;
    listed += counted.total;
    if (!exists) continue;

    const int first_copies = list.copies == nullptr ? 0
                                                    : groups.copies(granule.query(granule.first),
                                                                    granule.slot(granule.first));
    Pack<int, granule_rows> points, queries;
    Pack<float, granule_rows> copies;
    VICINO_UNROLL
    for (int i = 0; i < granule_rows; ++i) {
      const bool own = granule.points[i] >= 0;
      points.at[i] = own ? granule.points[i] : granule.first_point;
      queries.at[i] = granule.query(own ? i : granule.first);
      copies.at[i] = i == granule.first ? first_copies : (own ? 1 : 0);
    }
    reinterpret_cast<decltype(points)*>(list.points)[at] = points;
    reinterpret_cast<decltype(queries)*>(list.queries)[at] = queries;
    if (list.copies != nullptr) reinterpret_cast<decltype(copies)*>(list.copies)[at] = copies;
  }
  if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) *list.size = listed * granule_rows;
}

}  // namespace vicino::kernels
