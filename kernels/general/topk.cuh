// Top-k in three kinds of launch. Radix selection shortens long rows, a bitonic network (Batcher,
// 1968) sorts what is left, and if that is too much for one block, sorted runs are merged.
#pragma once

#include "general/topk.hpp"
#include "ptx/launch.cuh"
#include "tile/scan.cuh"

namespace vicino::kernels {

// Where one row's entries come from and go to.
template <Type type>
struct TopKRow {
  using Key = SortKey<Computed<type>>;
  using Entry = Keyed<Key>;

  const TopKParams& params;
  u32 row;
  Walk<2>::Offsets offsets = params.walk.locate(row);

  VICINO_DEVICE Element<type> element(u32 index) const {
    return static_cast<const Element<type>*>(
        params.x)[offsets.of[0] + static_cast<int>(index) * params.x_stride];
  }

  // All loads come before the first use.
  template <int count>
  VICINO_DEVICE void read(const u32 (&places)[count], Entry (&entries)[count]) const {
    if (params.from != nullptr) {
      VICINO_UNROLL
      for (int i = 0; i < count; ++i) entries[i] = earlier()[places[i]];
    } else {
      VICINO_UNROLL
      for (int i = 0; i < count; ++i)
        entries[i] = {places[i], sort_key(value_of<type>(element(places[i])), params.largest)};
    }
  }

  VICINO_DEVICE const Entry* earlier() const {
    return static_cast<const Entry*>(params.from) + u64{row} * params.count;
  }

  VICINO_DEVICE void keep(u32 place, Entry entry) const {
    static_cast<Entry*>(params.to)[u64{row} * params.to_count + place] = entry;
  }

  VICINO_DEVICE void write(u32 place, Entry entry) const {
    if (params.to != nullptr) return keep(place, entry);
    if (place >= params.k) return;
    const int offset = offsets.of[1] + static_cast<int>(place) * params.out_stride;
    if (params.values != nullptr)
      static_cast<Element<type>*>(params.values)[offset] = element(entry.index);
    if (params.indices != nullptr) params.indices[offset] = entry.index;
  }
};

// The bin that holds a certain entry, and that entry's number within it, counted from 1.
struct BinPlace {
  int bin, number;
};

// For one warp.
VICINO_DEVICE BinPlace find_bin(const int (&bins)[256], int wanted) {
  int counts[8];
  int sum = 0;
  VICINO_UNROLL
  for (int i = 0; i < 8; ++i) sum += counts[i] = bins[8 * lane_id() + i];
  int below = warp_running_sum(sum) - sum;
  const int holder = __popc(ballot(below < wanted)) - 1;
  int bin = 8 * lane_id();
  bool goes_on = true;
  VICINO_UNROLL
  for (int i = 0; i < 7; ++i) {
    goes_on &= below + counts[i] < wanted;
    below += goes_on ? counts[i] : 0;
    bin += goes_on;
  }
  return {from_lane(bin, holder), wanted - from_lane(below, holder)};
}

// A block keeps the best k of one part, in the order that they had. It finds the k-th key a byte at
// a time, and of the entries that tie with it, keeps the first.
template <Type type>
VICINO_DEVICE void select_best(const TopKParams& params) {
  using Key = typename TopKRow<type>::Key;
  __shared__ int histograms[sizeof(Key)][256];
  __shared__ BinPlace found[sizeof(Key)];
  __shared__ int warp_sums[most_topk_threads / 32];
  u32 number = blockIdx.x;
  const u32 part = params.parts.divide(number);
  const TopKRow<type> row{params, number};
  const u32 first = part * params.part_size + threadIdx.x * select_items;
  const u32 end = min(params.count, (part + 1) * params.part_size);
  for (u32 i = threadIdx.x; i < sizeof(Key) * 256; i += blockDim.x)
    histograms[i / 256][i % 256] = 0;
  if (threadIdx.x < 32) warp_sums[threadIdx.x] = 0;
  __syncthreads();
  follow_previous_kernel();

  u32 places[select_items];
  Keyed<Key> entries[select_items];
  VICINO_UNROLL
  for (int i = 0; i < select_items; ++i) places[i] = min(first + i, end - 1);
  row.read(places, entries);

  int wanted = min(params.k, end - part * params.part_size);  // of those that match the prefix
  Key prefix = 0, mask = 0;
  VICINO_UNROLL
  for (int byte = sizeof(Key) - 1; byte >= 0; --byte) {
    VICINO_UNROLL
    for (int i = 0; i < select_items; ++i) {
      if (first + i < end && (entries[i].key & mask) == prefix)
        atomicAdd(&histograms[byte][entries[i].key >> 8 * byte & 255], 1);
    }
    __syncthreads();
    if (threadIdx.x < 32) {
      const BinPlace place = find_bin(histograms[byte], wanted);
      if (threadIdx.x == 0) found[byte] = place;
    }
    __syncthreads();
    const int bin = found[byte].bin;
    wanted = found[byte].number;
    prefix |= static_cast<Key>(bin) << 8 * byte;
    mask |= Key{255} << 8 * byte;
    if (histograms[byte][bin] == wanted) break;
  }

  // One sum counts the better entries in its low half, and the tied ones in its high half.
  constexpr int tied = 1 << 16;
  static_assert(most_selected_from < tied / 2);
  int marks[select_items];
  int sum = 0;
  VICINO_UNROLL
  for (int i = 0; i < select_items; ++i) {
    const Key key = entries[i].key & mask;
    sum += marks[i] = first + i >= end || key > prefix ? 0 : (key == prefix ? tied : 1);
  }
  u32 before = block_sum(sum, warp_sums).before;
  VICINO_UNROLL
  for (int i = 0; i < select_items; ++i) {
    if (marks[i] == 1 || (marks[i] == tied && before / tied < wanted))
      row.keep(part * params.k + before % tied + min(before / tied, static_cast<u32>(wanted)),
               entries[i]);
    before += marks[i];
  }
}

// Sorts each part, whose size is a power of two. A block has two entries for each thread, and so
// takes several short rows.
template <Type type>
VICINO_DEVICE void sort_parts(const TopKParams& params) {
  using Entry = typename TopKRow<type>::Entry;
  __shared__ Entry exchanged[2][most_topk_threads];
  const u32 size = params.part_size;
  const int size_bits = __ffs(size) - 1;
  u32 number = blockIdx.x * (2 * blockDim.x >> size_bits) + (2 * threadIdx.x >> size_bits);
  const u32 first = params.parts.divide(number) * size + (2 * threadIdx.x & (size - 1));
  const u32 end = number < params.rows ? params.count : 0;
  const TopKRow<type> row{params, min(number, params.rows - 1)};
  follow_previous_kernel();

  const u32 places[2] = {min(first, params.count - 1), min(first + 1, params.count - 1)};
  Entry pair[2];
  row.read(places, pair);
  VICINO_UNROLL
  for (int i = 0; i < 2; ++i) {
    if (first + i >= end) pair[i] = {~0U, ~decltype(Entry::key){}};
  }

  // Each round merges the bitonic runs of `span` threads, which rise and fall in turn.
  for (u32 span = 1; span < size; span *= 2) {
    const bool rises = 2 * span == size || (threadIdx.x & span) == 0;
    for (u32 flip = span / 2; flip > 0; flip /= 2) {
      Entry others[2];
      if (flip >= 32) {
        __syncthreads();
        for (int i = 0; i < 2; ++i) exchanged[i][threadIdx.x] = pair[i];
        __syncthreads();
        for (int i = 0; i < 2; ++i) others[i] = exchanged[i][threadIdx.x ^ flip];
      } else {
        for (int i = 0; i < 2; ++i)
          others[i] = {from_partner(pair[i].index, flip), from_partner(pair[i].key, flip)};
      }
      const bool keeps_lower = rises == ((threadIdx.x & flip) == 0);
      for (int i = 0; i < 2; ++i)
        pair[i] = (others[i] < pair[i]) == keeps_lower ? others[i] : pair[i];
    }
    const Entry low = pair[0], high = pair[1];
    const bool swaps = (high < low) == rises;
    pair[0] = swaps ? high : low;
    pair[1] = swaps ? low : high;
  }
  VICINO_UNROLL
  for (int i = 0; i < 2; ++i) {
    if (first + i < end) row.write(first + i, pair[i]);
  }
}

// Merges sorted parts in pairs. Each entry finds its place by a binary search of the other part.
template <Type type>
VICINO_DEVICE void merge_parts(const TopKParams& params) {
  for_each_index(i64{params.rows} * params.count, [&](u32 number) {
    const TopKRow<type> row{params, number / params.count};
    const u32 place = number % params.count, size = params.part_size;
    const auto entry = row.earlier()[place];
    const u32 other = min((place ^ size) & ~(size - 1), params.count);
    u32 low = other, high = min(other + size, params.count);
    while (low < high) {
      const u32 middle = low + (high - low) / 2;
      if (row.earlier()[middle] < entry) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    row.write((place & ~size) + (low - other), entry);
  });
}

}  // namespace vicino::kernels
