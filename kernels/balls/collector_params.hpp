// The collectors' configurations and parameters. collectors.cuh defines the interface.
#pragma once

#include "gather/scatter.hpp"
#include "index/clouds.hpp"

namespace vicino::kernels {

VICINO_ENUM(Reduction, max, min, sum, mean);

VICINO_INLINE constexpr bool adds(Reduction reduction) {
  return reduction == Reduction::sum || reduction == Reduction::mean;
}

// How a warp reads feature rows. A lane holds up to 16 bytes of a row, so a warp covers a slice of
// up to 512 bytes, or several short rows at once. Each slice of a longer row has its own blocks.
struct RowConfig {
  Type type;
  Reduction reduction;
  int channels;
  int vector;     // adjacent channels that one load reads
  bool dense;     // strides are (channels, 1)
  int in_flight;  // rows that a lane loads before it uses the first
  VICINO_FIELDS(RowConfig, type, reduction, channels, vector, dense, in_flight)

  VICINO_INLINE constexpr int vectors() const { return channels / vector; }

  VICINO_INLINE constexpr int lanes_per_row() const {
    int lanes = 1;
    while (lanes < 32 && lanes < vectors()) lanes *= 2;
    return lanes;
  }

  VICINO_INLINE constexpr int vectors_per_lane() const {
    return clamp(ceil_div(vectors(), 32), 1, 16 / (vector * size_of(type)));
  }

  VICINO_INLINE constexpr int slice_channels() const {
    return lanes_per_row() * vectors_per_lane() * vector;
  }

  VICINO_INLINE constexpr int slices() const { return ceil_div(channels, slice_channels()); }

  VICINO_INLINE constexpr RowConfig summed() const {
    return {type, Reduction::sum, channels, vector, dense, in_flight};
  }
};

VICINO_ENUM(Collect, values, winners, sent_shares, fetched_shares, indices);

struct CollectorConfig {
  Collect what;
  RowConfig rows;
  bool reproducible;  // whether the scattered gradient is summed in an order-independent way
  VICINO_FIELDS(CollectorConfig, what, rows, reproducible)

  // Whether several warps can split one query between them.
  VICINO_INLINE constexpr bool splits() const {
    return what != Collect::winners || rows.type != Type::float64;
  }

  // Bytes for the partial results of a split query, and for a count of its finished shards.
  VICINO_INLINE constexpr int partials_bytes() const {
    const int each = what == Collect::winners ? 12 : (rows.type == Type::float64 ? 8 : 4);
    return each * rows.slice_channels() + 16;
  }

  VICINO_INLINE constexpr ScatterConfig scatter() const { return {rows.type, reproducible}; }
};

struct PoolTensors {
  Rows features;
  void* values;
  int* counts;   // may be null
  int* winners;  // likewise; for each value, a row of the whole batch, or no_index
  u64 empty;     // its first bytes are the value of an empty ball, in the features' type

  template <class T>
  VICINO_INLINE T empty_value() const {
    T value;
    memcpy(&value, &empty, sizeof(T));
    return value;
  }
};

// The forward pass's neighbour counts, or null if only one gradient kernel is launched.
struct BallSizes {
  const int* counts;
  int queries;
};

// In the next three structs, `gradient` is contiguous, and is that of the pooled values.
struct SendTensors {
  const void* gradient;
  const int* counts;
  ScatterParams scatter;
};

struct FetchTensors {
  const void* gradient;
  const int* counts;
  const int* winners;
  void* sums;
  BallSizes sizes;  // unless the balls are small, the gathering kernel only writes zeros
};

struct WinnerParams {
  const int* winners;
  const void* gradient;
  i64 elements;
  int channels;
  int points;
  ScatterParams scatter;
  BallSizes sizes;  // if the balls are small, the scattering kernel exits
};

inline constexpr int winner_threads = 256;
inline constexpr int winner_tile = 4 * winner_threads;  // elements a block

// Lists of one `width`, or ragged lists at `offsets`. Without `indices`, the size of each list is
// written to the offset of its end.
struct ListTensors {
  int* indices;
  int width;
  int* counts;  // may be null
  i64* offsets;
  int longest = no_index;  // longer ragged lists are left to another kernel

  VICINO_INLINE bool leaves_out(int row) const {
    return longest != no_index && offsets[row + 1] - offsets[row] > longest;
  }
};

inline constexpr int offset_warps = 32;

struct OffsetParams {
  i64* offsets;
  int lists;
};

}  // namespace vicino::kernels
