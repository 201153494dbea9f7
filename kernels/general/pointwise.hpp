// What the host and the device agree on for a pointwise expression.
#pragma once

#include "general/codes.hpp"
#include "general/walk.hpp"

namespace vicino::kernels {

inline constexpr int max_instructions = 64;
inline constexpr int max_operands = 16;
inline constexpr int max_sizes = 8;
inline constexpr int max_numbers = 24;

// Track 0 is the output. Then come the operands and coordinates that the expression reads, and
// last, in a tiled launch, the coordinate along the split axis.
inline constexpr int max_tracks = 1 + max_operands + 6 + 1;

inline constexpr int most_pointwise_threads = 512;

// An instruction, which a configuration holds as one integer. A leaf's first input is its track,
// or its place among the numbers or the sizes.
struct Step {
  Code code;
  Type type;
  int inputs[3];

  VICINO_INLINE constexpr int packed() const {
    return static_cast<int>(code) | static_cast<int>(type) << 6 | inputs[0] << 10 |
           inputs[1] << 16 | inputs[2] << 22;
  }

  VICINO_INLINE static constexpr Step unpack(int word) {
    return {static_cast<Code>(word & 63),
            static_cast<Type>(word >> 6 & 15),
            {word >> 10 & 63, word >> 16 & 63, word >> 22 & 63}};
  }
};
static_assert(code_count <= 64 && max_instructions <= 64);

// How a thread reaches its adjacent elements of one track.
struct TrackAccess {
  static constexpr int strided = 0;  // one by one
  static constexpr int uniform = 1;  // they are all the same element
  static constexpr int vector = 2;   // together
  static constexpr int dense = 3;    // together, and an element's offset is its number
};

struct PointwiseConfig {
  int length;
  int steps[max_instructions];
  int tracks;
  int accesses[max_tracks];
  int width;       // adjacent elements that a thread takes
  int repeats;     // how many times it does so
  bool straddles;  // adjacent elements may be in different rows
  bool tiled;      // the last track must be under `limit`
  VICINO_FIELDS(PointwiseConfig, length, steps, tracks, accesses, width, repeats, straddles, tiled)
};

struct PointwiseParams {
  u32 count;
  int limit;
  i64 starts[max_tracks];  // a tensor's address, or the first value of a coordinate
  Walk<max_tracks> walk;
  i64 sizes[max_sizes];
  u64 numbers[max_numbers];  // each has the bits of its computed type, in its first bytes
};

}  // namespace vicino::kernels
