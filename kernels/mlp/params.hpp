// What the host and the device agree on for the fused MLP.
//
// The rows that exist are listed in *granules* of eight, and taken in tiles of 64. Products are
// transposed, with filters down and rows across, so a thread's sums belong to two filters: their
// norms, statistics and maxima stay in its registers. A warp group computes one *unit* of 64
// filters at a time, and a *team* of groups takes a tile through all the layers. Between two layers
// a tile waits in shared memory, as a *stage* of 64 x 64 *squares*.
#pragma once

#include "gather/scatter.hpp"
#include "mlp/groups.hpp"
#include "mlp/norm.hpp"

namespace vicino::kernels {

inline constexpr int granule_rows = 8;
inline constexpr int group_threads = 128;
inline constexpr int mlp_threads = 256;      // of the kernels around the passes
inline constexpr int adding_threads = 1024;  // but of the one that adds up a weight's gradient

// A unit's sums, in loads of 16 bytes by each thread.
inline constexpr int unit_quads = unit_size * unit_size / group_threads / 4;

// Without tensor cores, a square has a spare line, which spreads its columns over the banks.
inline constexpr int fma_pitch = unit_size + 1;

// Which of a unit's 64 lines a thread of its group has, in the upper or lower `half` of its sums.
VICINO_INLINE constexpr int line_of(int thread, int half) {
  return thread / 32 * 16 + thread % 32 / 4 + 8 * half;
}

// What all passes of a call have in common.
struct MlpKind {
  Type type;
  Multiplier multiplier;
  bool winners;  // each maximum is kept with its row
  bool reproducible;
  VICINO_FIELDS(MlpKind, type, multiplier, winners, reproducible)

  // Operands are rounded to TF32 where they are stored.
  VICINO_INLINE constexpr bool tf32() const {
    return type == Type::float32 &&
           (multiplier == Multiplier::mma || multiplier == Multiplier::wgmma);
  }
  VICINO_INLINE constexpr ScatterConfig sums() const { return {Type::float32, reproducible}; }
};

// The sums of the inputs' gradients: a row for each point, and then one for each query.
struct InputSums {
  bool of_features;
  bool of_coordinates;
  VICINO_FIELDS(InputSums, of_features, of_coordinates)

  VICINO_INLINE constexpr bool any() const { return of_features || of_coordinates; }
  VICINO_INLINE constexpr int point_features(const MlpShape& shape) const {
    return of_features ? shape.query_place() : 0;
  }
  VICINO_INLINE constexpr int query_features(const MlpShape& shape) const {
    return of_features ? shape.step_place() - shape.query_place() : 0;
  }
  VICINO_INLINE constexpr int coordinates() const { return of_coordinates ? 4 : 0; }

  VICINO_INLINE constexpr i64 point_start(const MlpShape& shape, i64 point) const {
    return point * (point_features(shape) + coordinates());
  }
  VICINO_INLINE constexpr i64 query_start(const MlpShape& shape, int all_points, i64 query) const {
    return point_start(shape, all_points) + query * (query_features(shape) + coordinates());
  }
};

// How a pass uses a multiprocessor, which holds one block.
struct PassLayout {
  int teams;
  int groups;          // in a team
  int first_resident;  // weights before this layer's are streamed from global memory
  bool prefetches;     // a tile is gathered while the one before has its last products
  bool spills;         // the squares are too many for shared memory, and are in the workspace
  bool holds_weights;  // the weight's gradient stays in registers from tile to tile
  VICINO_FIELDS(PassLayout, teams, groups, first_resident, prefetches, spills, holds_weights)
};

// A tile's rows, in shared memory.
struct RowTable {
  int points[unit_size];
  int queries[unit_size];
  float copies[unit_size];
};

// One pass over the rows. It computes the layers of `shape`, and does its work on the last of them.
struct MlpPass {
  MlpKind kind;
  MlpShape shape;
  bool backward;
  bool pools;   // that layer is the MLP's last
  bool batch;   // and takes the batch's statistics
  bool single;  // each group has one row, and a granule is eight groups
  bool blends;  // a row's features are interpolated
  bool wide_xyz;
  Type stored;  // of the ChunkedRows
  InputSums inputs;
  PassLayout layout;
  VICINO_FIELDS(MlpPass, kind, shape, backward, pools, batch, single, blends, wide_xyz, stored,
                inputs, layout)

  VICINO_INLINE constexpr int layer() const { return shape.depth - 1; }
  VICINO_INLINE constexpr int team_threads() const { return layout.groups * group_threads; }
  VICINO_INLINE constexpr int threads() const { return layout.teams * team_threads(); }

  VICINO_INLINE constexpr Tile tile() const {
    const int k = kind.multiplier == Multiplier::fma ? unit_size : panel_bytes / size_of(kind.type);
    return Tile{kind.type, kind.multiplier, unit_size, unit_size, k, 1, group_threads}.chained();
  }

  // Stage l holds layer l's inputs. A backward pass adds one for the gradient of its sums.
  VICINO_INLINE constexpr int squares(int stage) const {
    return stage < 0 ? 0 : units_for(shape.places(stage));
  }
  VICINO_INLINE constexpr int units() const { return squares(layer() + 1); }
  VICINO_INLINE constexpr int weight_units() const { return units() * squares(layer()); }

  // Stages follow each other round a ring, which must hold all that are in use at once.
  VICINO_INLINE constexpr int ring() const {
    int most = squares(layer()) + (layout.prefetches ? squares(0) : 0) +
               (backward ? squares(layer() - 1) + units() : 0);
    for (int stage = 1; stage <= layer(); ++stage) {
      if (const int pair = squares(stage - 1) + squares(stage); pair > most) most = pair;
    }
    return most;
  }

  VICINO_INLINE constexpr int square_bytes() const {
    const int lines = kind.multiplier == Multiplier::fma ? fma_pitch : unit_size;
    return lines * unit_size * size_of(kind.type);
  }
  VICINO_INLINE constexpr i64 ring_bytes() const { return i64{ring()} * square_bytes(); }

  // Shared memory holds the resident weights, for tf32x3 on wgmma each group's low parts of one
  // step, the teams' rings or else each group's Staging, and two tables for each team.
  VICINO_INLINE constexpr bool has_staging() const {
    return layout.spills && kind.multiplier != Multiplier::fma;
  }
  VICINO_INLINE constexpr i64 resident_bytes() const {
    return shape.first_byte(shape.depth) - shape.first_byte(layout.first_resident);
  }
  VICINO_INLINE constexpr int low_bytes() const {
    return tile().b_in_parts() ? unit_size * panel_bytes : 0;
  }
  VICINO_INLINE constexpr i64 first_ring() const {
    return resident_bytes() + layout.teams * layout.groups * low_bytes();
  }
  VICINO_INLINE constexpr i64 first_table() const {
    if (has_staging()) return first_ring() + 2 * layout.groups * square_bytes();
    return first_ring() + (layout.spills ? 0 : layout.teams * ring_bytes());
  }
  VICINO_INLINE constexpr i64 shared_bytes() const {
    return first_table() + 2 * layout.teams * i64{sizeof(RowTable)};
  }
};

// The rows of the granules in which any exists. The others in such a granule repeat one that does,
// with no copies, so they change no maximum and no sum.
struct RowList {
  int* counts;  // of each listing block's granules
  int* size;    // in rows
  int* points;
  int* queries;
  float* copies;  // null if no layer takes statistics
  i8* members;    // of every granule, for counting those

  VICINO_INLINE static constexpr i64 most_granules(const Groups& groups) {
    const i64 queries = i64{groups.clouds} * groups.queries;
    if (groups.cap == 1) return ceil_div<i64>(queries, granule_rows);
    return queries * ceil_div(groups.cap, granule_rows);
  }
};

// Features as the passes read them: contiguous rows of whole chunks, in the MLP's type. Relative
// features that this type would round are kept `unrounded`, in float32, with the same padding.
struct ChunkedRows {
  FeatureRows given;
  void* chunks;  // the given ones, or a copy
  bool unrounded;
};

// The gradient of one maximum's norm, and the row that it goes to.
struct alignas(8) Winner {
  int row;
  float gradient;
};

// The blocks of the first launch, in this order.
struct PrepareJobs {
  int listing, weights, norms, features, query_features, maxima;

  VICINO_INLINE constexpr int blocks() const {
    return listing + weights + norms + features + query_features + maxima;
  }
};

using Floats4 = Pack<float, 4>;

struct MlpParams {
  MlpWeights mlp;
  Groups groups;
  ChunkedRows features, query_features;
  GatherParams nearest;  // if a pass blends
  bool backward;
  void* values;  // or their gradient
  void* maxima;  // of the last layer's sums, as MaximumKeys
  float* of_parameters;
  InputGradients of_inputs;
  InputSums inputs;

  PrepareJobs jobs;
  RowList list;
  char* weights;
  char* transposed;
  Norm* norms;
  NormSlopes* norm_slopes;
  Winner* winners;
  char* spilled;
  char* gradients;  // of a hidden layer's norm: a row of squares for each tile
  int gradient_units;
  ScatterParams scatter;
  Reporter reporter;

  // What the last pass left for this layer: a part from each team, as [team][unit][quad][thread].
  int layer;
  int parts;
  Floats4* norm_parts;
  Floats4* weight_parts;
};

}  // namespace vicino::kernels
