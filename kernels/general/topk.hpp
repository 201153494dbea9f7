// The order of top-k, as every back end sees it.
#pragma once

#include "general/values.hpp"
#include "general/walk.hpp"

namespace vicino::kernels {

inline constexpr int select_items = 8;  // of a thread
inline constexpr int most_topk_threads = 1024;
inline constexpr int most_selected_from = select_items * most_topk_threads;  // by one block
inline constexpr int longest_sorted_run = 2 * most_topk_threads;
inline constexpr int merge_threads = 256;

template <class Value>
using SortKey = Choose<sizeof(Value) == 8, u64, u32>;

// The best value has the lowest key. NaN is above everything, and both zeros are equal.
template <class Value>
VICINO_INLINE SortKey<Value> sort_key(Value value, bool largest) {
  using Key = SortKey<Value>;
  constexpr Key sign = Key{1} << (8 * sizeof(Key) - 1);
  Key key = bit_cast<Key>(value + 0) ^ sign;
  if constexpr (is_real<Value>) {
    if (key < sign) key ^= ~sign;
    if (value != value) key = ~Key{};  // NOLINT(misc-redundant-expression): NaN
  }
  return largest ? ~key : key;
}

// No two of a row are equal, so any correct sort or selection gives the same result.
template <class Key>
struct alignas(2 * sizeof(Key)) Keyed {
  u32 index;
  Key key;

  VICINO_INLINE bool operator<(const Keyed& other) const {
    if constexpr (sizeof(Key) == 4) {
      return (u64{key} << 32 | index) < (u64{other.key} << 32 | other.index);
    } else {
      return key < other.key || (key == other.key && index < other.index);
    }
  }
};

// One launch, which cuts each row's `count` entries into `parts` of `part_size`.
struct TopKParams {
  const void* x;
  void* values;
  i64* indices;
  const void* from;  // rows of Keyed, or null for x itself
  void* to;          // likewise, or null for the outputs
  u32 rows, count, to_count, k;
  u32 part_size;
  Divisor parts;
  int x_stride, out_stride;
  bool largest;
  Walk<2> walk;  // over the rows of x and of the outputs
};

}  // namespace vicino::kernels
