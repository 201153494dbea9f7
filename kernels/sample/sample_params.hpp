// The configurations and parameters of farthest_points. docs/internals/sampling.md has the terms.
#pragma once

#include "index/sort_params.hpp"

namespace vicino::kernels {

// One block samples a cloud of up to so many points, and a cooperative group a larger one.
VICINO_INLINE constexpr int small_cloud(Type type) { return type == Type::float64 ? 2048 : 4096; }

struct SampleConfig {
  Type type;
  int warps;
  int in_registers;  // points a thread
  VICINO_FIELDS(SampleConfig, type, warps, in_registers)

  VICINO_INLINE constexpr int threads() const { return 32 * warps; }
  VICINO_INLINE constexpr int slots() const { return threads() * in_registers; }

  // The rounds' memory is dynamic where it would exceed the static 48 KiB.
  VICINO_INLINE constexpr int dynamic_bytes() const {
    return type == Type::float64 && slots() > 1024 ? 52 << 10 : 0;
  }
};

struct SampleParams {
  Clouds points;
  int count;
  int start;
  Batch starts;    // if it has a table, that holds a start for each cloud
  double ceiling;  // greater squared distances count as this
  double floor;    // sampling ends once no point is farther than this; -1 or 0
  int* indices;
  int small;         // the most points of a cloud that one block samples
  int in_turn;       // the samples that such a cloud takes one at a time
  bool order_known;  // each small cloud's first index says whether it is in order already

  VICINO_INLINE int start_in(const Cloud& cloud) const {
    const int wanted = starts.table == nullptr ? start : starts.entry(cloud.id);
    return wanted < cloud.size ? wanted : 0;
  }
};

inline constexpr int order_threads = 512;
inline constexpr int most_blocks = 256;  // in one cooperative launch
inline constexpr int most_listed = 128;  // by one block in one round

// A contender, which may be the next sample, also stands for close points that rank behind it. This
// is its sphere of influence: within this squared distance, one of them could lower another's.
template <class Scalar>
struct alignas(16) Sphere {
  Point<Scalar> centre;
  Scalar distance;
};

// A block's outgoing messages. It fills a cache line, since one with two writers is slow to read.
struct alignas(128) Mailbox {
  static constexpr int most_pairs = 2;
  Pack<u64, 2> pairs[2][most_pairs];
};

// The contenders that a block publishes in a round, encoded as shortlist.cuh describes.
template <class Scalar>
struct alignas(128) Shortlist {
  static constexpr int rank_words = sizeof(Neighbour<Scalar>) / 8;
  static constexpr int sphere_words = sizeof(Sphere<Scalar>) / 8;

  Pack<u64, sphere_words> spheres[most_listed];
  Pack<u64, rank_words> bound;  // no unlisted point ranks ahead of it
  Pack<u64, rank_words> ranks[most_listed];
};

// 32 points that are close together.
template <class Scalar>
struct alignas(16) Leaf {
  Box<Scalar> box;
  Scalar peak;       // the greatest distance
  Scalar influence;  // the squared radius of the peak's sphere of influence
  u32 contenders;
  int peak_lane;
};

struct RoundsConfig {
  Type type;
  int threads;
  int shared_bytes;
  VICINO_FIELDS(RoundsConfig, type, threads, shared_bytes)

  VICINO_INLINE constexpr int scalar_bytes() const { return type == Type::float64 ? 8 : 4; }

  // Room for the contenders of a whole cooperative group.
  VICINO_INLINE constexpr int slots() const {
    return shared_bytes >= 32768 * scalar_bytes()
               ? 2048
               : (shared_bytes >= 16384 * scalar_bytes() ? 1024 : 512);
  }

  // What is left for the points' own state.
  VICINO_INLINE constexpr int spare_bytes() const {
    return shared_bytes - 5632 - 8 * threads - 6 * (slots() + most_listed) * scalar_bytes();
  }
};

// The pointers are into the workspace.
struct RoundsParams {
  SampleParams sample;
  int listed_alone;  // contenders of a lone block; in a larger group, each block lists fewer
  CurveBuckets curve;
  const int* starts;
  void* records;     // in Morton order
  void* distances;   // one for each record
  void* leaves;      // one for each 32 records, and one for each cloud
  void* taken;       // a Neighbour for each row
  void* shortlists;  // zeros, for each block
  int* arrivals;     // a zero for each cloud, `arrival_spacing` apart
  Mailbox* mail;     // zeros, for each block
};

inline constexpr int arrival_spacing = 8;

inline constexpr int wide_sample_threads = 1024;

struct WideSampleParams {
  SampleParams sample;
  void* distances;  // one for each row
};

}  // namespace vicino::kernels
