// What the host and the device agree on for farthest_points.
#pragma once

#include "index/box.hpp"

namespace vicino::kernels {

struct SampleConfig {
  Type type;
  int warps;
  int in_registers;  // points a thread
  bool in_rounds;    // otherwise no cloud has more points than a block has slots
  VICINO_FIELDS(SampleConfig, type, warps, in_registers, in_rounds)

  VICINO_INLINE constexpr int threads() const { return 32 * warps; }
  VICINO_INLINE constexpr int slots() const { return threads() * in_registers; }
};

// A point and its squared distance from the samples so far: -1 if it is one of them, or invalid.
template <class Scalar>
struct alignas(16) Candidate {
  Point<Scalar> point;
  Scalar distance;
};

// Splits a cloud's points into 2^bits stripes, in a new order each time round. Points that are
// close in space so end up in different stripes, whatever the period of the sensor's scan.
struct Stripes {
  int bits;  // at least 1
  int size;

  VICINO_INLINE int count() const { return 1 << bits; }
  VICINO_INLINE int turns() const { return ceil_div(size, count()); }

  // In the last turn, this may be past the cloud's end.
  VICINO_INLINE int index(int stripe, int turn) const {
    return turn << bits | (stripe ^ twist(turn));
  }

  // Stripes are stored one after another.
  VICINO_INLINE int place(int stripe, int turn) const { return stripe * turns() + turn; }
  VICINO_INLINE int place_of(int index) const {
    return place((index & (count() - 1)) ^ twist(index >> bits), index >> bits);
  }

  // Room for so many rows, in clouds of at least eight turns.
  VICINO_INLINE static i64 places(i64 rows) { return rows + rows / 8; }

  VICINO_INLINE int twist(int turn) const {
    return static_cast<int>(static_cast<u32>(turn) * 0x9e3779b1U >> (32 - bits));
  }
};

// How far a cloud's rounds have come. It starts as zeros.
struct Progress {
  u64 tickets;  // given out so far; each is for one stripe in one round
  int round;    // no_index after the last
  int updated;  // stripes in this round
  int applied;  // samples that the candidates knew of before this round
  int taken;
  char rest_of_line[104];  // waiting blocks poll it
};

struct SampleRounds {
  int stripe_bits;
  int listed;        // points of each stripe; at most 32
  Progress* clouds;  // one for each
  void* candidates;  // in stripes
  void* shortlists;  // Neighbours; a cloud's start at its first row
};

struct SampleParams {
  Clouds points;
  int count;
  int start;
  Batch starts;    // if it has a table, that holds a start for each cloud
  double ceiling;  // greater squared distances count as this
  double floor;    // sampling ends once no point is farther than this; -1 or 0
  int* indices;
  SampleRounds rounds;

  VICINO_INLINE int start_in(const Cloud& cloud) const {
    const int wanted = starts.table == nullptr ? start : starts.entry(cloud.id);
    return wanted < cloud.size ? wanted : 0;
  }
};

inline constexpr int wide_sample_threads = 1024;

struct WideSampleParams {
  SampleParams sample;
  void* distances;  // one for each row
};

}  // namespace vicino::kernels
