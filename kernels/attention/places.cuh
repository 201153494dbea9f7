// The small kernels around attention's products, and what the last blocks of those do.
#pragma once

#include "attention/params.hpp"
#include "ptx/atomic.cuh"
#include "ptx/launch.cuh"

namespace vicino::kernels {

VICINO_DEVICE bool is_place_of(const Runs& runs, int place, int row) {
  return runs.covers(place) && runs.order[place] == row;
}

// Finds each row's first place. The table needs no clearing: whatever an entry holds, `order` tells
// whether that is one of the row's places, and any other value counts as none.
template <AttentionTiles config>
VICINO_DEVICE void find_first_places(const AttentionParams& params) {
  const Runs& runs = params.runs;
  for_each_index(runs.places, [&](int place) {
    const i64 entry = runs.order[place];
    const bool is_row = entry >= 0 && entry < params.queries;
    const int row = is_row ? static_cast<int>(entry) : -1;
    if (!params.rows_are_given) params.rows[place] = row;
    if (!runs.covers(place)) return;
    if (!is_row) return params.reporter.report(BadValue::order, entry);
    volatile int* first = params.first_places + row;
    for (int seen = *first; seen > place || !is_place_of(runs, seen, row);) {
      const int expected = seen;
      seen = atomicCAS(params.first_places + row, expected, place);
      if (seen == expected) break;
    }
  });
}

// The blocks after the tiles' check the offsets, and write the zeros of what is in no run.
template <AttentionTiles config>
VICINO_DEVICE void tidy_up(const AttentionParams& params) {
  using T = Stored<config.type>;
  const Runs& runs = params.runs;
  const u32 heads = params.batches[2];
  const u32 parts = heads / params.heads_per_thread;  // of a row
  const i64 count = i64{parts} * max(max(params.queries, runs.places), runs.count + 1);
#pragma unroll 1
  for (i64 item = (blockIdx.x - params.tile_blocks) * config.threads() + threadIdx.x; item < count;
       item += (gridDim.x - params.tile_blocks) * config.threads()) {
    const auto i = static_cast<int>(item / parts), first = static_cast<int>(item % parts);
    if (first == 0 && i <= runs.count && !runs.has_right_offset(i))
      params.reporter.report(BadValue::run_offsets, i);
    const bool clears_sums =
        !config.gradient && params.log_sums != nullptr && i < runs.places && !runs.covers(i);
    const bool clears_row =
        i < params.queries &&
        !(config.grouping == Attending::ordered ? is_place_of(runs, params.first_places[i], i)
                                                : runs.covers(i));
#pragma unroll 1
    for (u32 head = first; head < heads && (clears_sums || clears_row); head += parts) {
      const auto clear = [&](const Matrices& tensor) {
        const Strided rows = matrix_of<config>(params, tensor, head);
#pragma unroll 4
        for (int c = 0; c < config.width; ++c) const_cast<T&>(rows.at<T>(i, c)) = T{};
      };
      if (clears_sums) params.log_sums[i64{head} * runs.places + i] = 0;
      if (!clears_row) continue;
      if constexpr (config.gradient) {
        clear(params.of_q);
        clear(params.of_k);
        clear(params.of_v);
      } else {
        clear(params.out);
      }
    }
  }
}

// Where a key's or a value's gradient at a row's later place waits.
template <AttentionTiles config>
VICINO_DEVICE auto* repeat_of(const AttentionParams& params, int place, bool of_value, int head) {
  return static_cast<Stored<config.type>*>(params.repeats) +
         ((i64{place} * 2 + of_value) * params.batches[2] + head) * config.width;
}

// Adds those to the gradients of the first places. gridDim.y is 2.
template <AttentionTiles config>
VICINO_DEVICE void add_repeats(const AttentionParams& params) {
  using T = Stored<config.type>;
  const u32 heads = params.batches[2];
  for_each_index(i64{params.runs.places} * heads, [&](i64 i) {
    const auto place = static_cast<int>(i / heads), head = static_cast<int>(i % heads);
    const int row = params.rows[place];
    if (!params.is_row(row) || !params.runs.covers(place) || params.first_places[row] == place)
      return;
    const T* from = repeat_of<config>(params, place, blockIdx.y == 1, head);
    const Strided to = matrix_of<config>(params, blockIdx.y == 1 ? params.of_v : params.of_k, head);
    T values[config.width];
    VICINO_UNROLL
    for (int c = 0; c < config.width; ++c) values[c] = from[c];
    VICINO_UNROLL
    for (int c = 0; c < config.width; ++c) atomic_add(const_cast<T*>(&to.at<T>(row, c)), values[c]);
  });
}

}  // namespace vicino::kernels
