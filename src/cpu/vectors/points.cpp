// The inner loops of the searches.
#include "cpu/vectors/lanes.hpp"

namespace vicino::cpu {
namespace {

template <class Scalar>
int search(const RunSearch<Scalar>& arguments, int* indices) {
  constexpr int lanes = lanes_of<Scalar>;
  const RunSearch<Scalar> ball = arguments;  // a copy, which stores to `indices` cannot alias
  const auto distances_at = distances_from(ball.query, ball.points);
  const auto test = [&](int at) { return at_most(distances_at(at), ball.limit - Whole<Scalar>{}); };
  int found = 0;
  const auto note = [&](int at, u32 hits) {
    const auto relative = load<Vector<u32, lanes>>(ball.points.indices + at) - ball.first;
    hits &= below<Scalar>(relative, ball.bound);
    store_chosen(indices + found, relative, hits);
    found += count_of(hits);
  };
  for (int run = 0; run < ball.run_count; ++run) {
    const int end = ball.runs[run].end;
    int at = ball.runs[run].begin;
    // Long runs, as in a scan, have long stretches without a hit.
    const bool is_long = end - at >= 8 * lanes;
    for (; is_long && end - at >= 4 * lanes; at += 4 * lanes) {
      const u32 hits[]{test(at), test(at + lanes), test(at + 2 * lanes), test(at + 3 * lanes)};
      if ((hits[0] | hits[1] | hits[2] | hits[3]) == 0) continue;
      for (int i = 0; i < 4; ++i) note(at + i * lanes, hits[i]);
    }
    for (; at < end; at += lanes) note(at, test(at) & ((1U << clamp(end - at, 0, lanes)) - 1));
  }
  return found;
}

template <class Scalar>
int measure(const Columns<Scalar>& points, Run run, const Point<Scalar>& query, Scalar limit,
            Scalar* distances, int* places) {
  return append_within(run, limit, distances, places, distances_from(query, points));
}

template <class Scalar>
int keep(const Scalar* all, Run run, Scalar limit, Scalar* distances, int* places) {
  return append_within(run, limit, distances, places,
                       [=](int at) { return load<Whole<Scalar>>(all + (at - run.begin)); });
}

template <class Scalar>
u32 boxes_nearer(const Boxes<Scalar>& boxes, const Point<Scalar>& point, const Scalar* limits) {
  u32 mask = (1U << fan_out) - 1;
  for (int at = 0; at < fan_out; at += lanes_of<Scalar>) {
    mask ^= at_most(load<Whole<Scalar>>(limits + at), gaps_of(boxes, at, point)) << at;
  }
  return mask;
}

// Distances are not negative, so their bits are in their order, and taking 1 off lets a tie count.
template <bool breaks_ties, class Scalar>
void count_nearer(const Scalar* distances, const int* indices, int count, int* ranks) {
  constexpr int lanes = lanes_of<Scalar>;
  using Words = Whole<Bits<Scalar>>;
  using Ints = Vector<int, lanes>;
  for (int at = 0; at < count; at += 2 * lanes) {
    const Words keys[]{load<Words>(distances + at), load<Words>(distances + at + lanes)};
    const Words key_indices[]{__builtin_convertvector(load<Ints>(indices + at), Words),
                              __builtin_convertvector(load<Ints>(indices + at + lanes), Words)};
    Words nearer[2]{};
    for (int other = 0; other < count; ++other) {
      const Words distance = Words{} + bit_cast<Bits<Scalar>>(distances[other]);
      for (int v = 0; v < 2; ++v) {
        Words rival = distance;
        if constexpr (breaks_ties) rival = key_indices[v] > indices[other] ? rival - 1 : rival;
        nearer[v] = rival < keys[v] ? nearer[v] + 1 : nearer[v];
      }
    }
    for (int v = 0; v < 2; ++v) {
      store(ranks + at + v * lanes, __builtin_convertvector(nearer[v], Ints));
    }
  }
}

// Ties double the work, and are rare. Without one, the ranks are all different, which their sum
// shows.
template <class Scalar>
void rank(const Scalar* distances, const int* indices, int count, int* ranks) {
  count_nearer<false>(distances, indices, count, ranks);
  int sum = 0;
  for (int i = 0; i < count; ++i) sum += ranks[i];
  if (2 * sum != count * (count - 1)) count_nearer<true>(distances, indices, count, ranks);
}

template <class Scalar>
int farthest(const Scalar* distances, const int* indices, int count) {
  constexpr int lanes = lanes_of<Scalar>;
  using V = Whole<Scalar>;
  V most = load<V>(distances);
  for (int at = lanes; at < count; at += lanes) most = greater(most, load<V>(distances + at));
  const Scalar wanted = greatest_lane(most);
  if (wanted < 0) return 0;
  int best = 0;
  int lowest = no_index;
  for (int first = 0; first < count; first += 64) {
    u64 ties = 0;
    for (int at = first; at < clamp(first + 64, 0, count); at += lanes) {
      ties |= u64{at_most(wanted - V{}, load<V>(distances + at))} << (at - first);
    }
    for (; ties != 0; ties &= ties - 1) {
      const int at = first + __builtin_ctzll(ties);
      best = indices[at] < lowest ? at : best;
      lowest = indices[best];
    }
  }
  return best;
}

// The distances from some queries to one block.
template <class Scalar, int queries, bool manhattan>
void measure_block(const Scalar* block, const Scalar* query, int axes, Scalar limit, Scalar* out,
                   i64 pitch) {
  using V = Whole<Scalar>;
  constexpr int lanes = lanes_of<Scalar>;
  constexpr int vectors = queries == 1 || vector_registers == 32 ? 4 : 2;
  for (int first = 0; first < wide_block; first += vectors * lanes) {
    V sums[queries][vectors]{};
    int look_at = limit < infinity<Scalar>() ? 5 : axes;
    for (int axis = 0; axis < axes; ++axis) {
      VICINO_UNROLL
      for (int q = 0; q < queries; ++q) {
        VICINO_UNROLL
        for (int v = 0; v < vectors; ++v) {
          const V step =
              load<V>(block + axis * wide_block + first + v * lanes) - query[q * axes + axis];
          sums[q][v] += manhattan ? greater(step, -step) : step * step;
        }
      }
      if (axis != look_at) continue;
      look_at += look_at / 2 + 1;
      V least = infinity<Scalar>() - V{};
      VICINO_UNROLL
      for (int i = 0; i < queries * vectors; ++i) {
        const V sum = sums[i / vectors][i % vectors];
        least = sum < least ? sum : least;
      }
      if (at_most(least, limit - V{}) == 0) break;  // a sum only grows
    }
    VICINO_UNROLL
    for (int q = 0; q < queries; ++q) {
      VICINO_UNROLL
      for (int v = 0; v < vectors; ++v) store(out + q * pitch + first + v * lanes, sums[q][v]);
    }
  }
}

template <class Scalar>
void measure_wide(const WidePairs<Scalar>& pairs) {
  const auto [blocks, block_count, axes, queries, query_count, distances, manhattan, limit] = pairs;
  const auto one = manhattan ? measure_block<Scalar, 1, true> : measure_block<Scalar, 1, false>;
  const auto many = manhattan ? measure_block<Scalar, 4, true> : measure_block<Scalar, 4, false>;
  const i64 pitch = block_count * wide_block;
  for (i64 first = 0; first < pitch; first += wide_block) {
    for (int q = 0; q < query_count;) {
      const bool four = query_count - q >= 4;
      (four ? many : one)(blocks + first * axes, queries + q * axes, axes, limit,
                          distances + q * pitch + first, pitch);
      q += four ? 4 : 1;
    }
  }
}

template <class Scalar>
DistanceKey<Scalar> lower_keys(const Scalar* distances, int count, DistanceKey<Scalar>* keys) {
  using Key = DistanceKey<Scalar>;
  Key least = ~Key{0};
#pragma omp simd reduction(min : least)
  for (int i = 0; i < count; ++i) {
    const auto key = kernels::bit_cast<Key>(distances[i]);
    keys[i] = key < keys[i] ? key : keys[i];
    least = key < least ? key : least;
  }
  return least;
}

// For `vectors` vectors of indices from `first` on at a time, and then fewer for the rest, how many
// of all are smaller.
template <int vectors>
void count_smaller(const int* indices, int count, int first, int* ranks) {
  constexpr int lanes = lanes_of<int>;
  for (; count - first > (vectors - 1) * lanes; first += vectors * lanes) {
    Whole<int> smaller[vectors]{};
    for (int i = 0; i < count; ++i) {
      VICINO_UNROLL
      for (int v = 0; v < vectors; ++v) {
        smaller[v] -= load<Whole<int>>(indices + first + v * lanes) > indices[i];
      }
    }
    VICINO_UNROLL
    for (int v = 0; v < vectors; ++v) store(ranks + first + v * lanes, smaller[v]);
  }
  if constexpr (vectors > 1) count_smaller<vectors - 1>(indices, count, first, ranks);
}

// An index's place is the number of smaller ones. That takes no unpredictable branch.
void sort_by_rank(const int* indices, int count, int* out) {
  int padded[most_ranked + vector_slack];
  __builtin_memcpy(padded, indices, count * sizeof(int));
  store(padded + count, Whole<int>{});
  int ranks[most_ranked];
  count_smaller<4>(padded, count, 0, ranks);
  for (int i = 0; i < count; ++i) out[ranks[i]] = indices[i];
}

void find_spans(const GridLookup& grid, int cloud, const Position& centre, Spans& spans) {
  static constexpr int dy[16]{-1, 0, 1, -1, 0, 1, -1, 0, 1};
  static constexpr int dz[16]{-1, -1, -1, 0, 0, 0, 1, 1, 1};
  const GridLookup lookup = grid;
  const Position at = centre;
#pragma omp simd
  for (int line = 0; line < round_up(ball_lines, lanes_of<int>); ++line) {
    const Span span = lookup.shape.span(cloud, at, lookup.radius, dy[line], dz[line]);
    spans.firsts[line] = span.size == 0 ? 0 : span.first;
    spans.stops[line] = span.size == 0 ? 0 : span.first + span.size;
  }
}

template <class Scalar>
void find_buckets(const GridShape& grid, int stride, const Columns<Scalar>& points, int count,
                  int* __restrict buckets) {
  const GridShape shape = grid;
  const Columns<Scalar> columns = points;
  for (int i = 0; i < count; ++i) {
    const Scalar x = columns.x[i], y = columns.y[i], z = columns.z[i];
    const bool valid = (x - x) + (y - y) + (z - z) == 0;  // NOLINT(misc-redundant-expression)
    const u32 bucket =
        shape.bucket(columns.indices[i], {shape.position(x), shape.position(y), shape.position(z)});
    buckets[i] = (columns.indices[i] * stride + static_cast<int>(bucket)) | (valid ? 0 : -1);
  }
}

template <class Scalar>
constexpr PointLoops<Scalar> point_loops(const TreeLoops<Scalar>* trees) {
  return {search<Scalar>,       measure<Scalar>,
          keep<Scalar>,         boxes_nearer<Scalar>,
          rank<Scalar>,         farthest<Scalar>,
          measure_wide<Scalar>, lower_keys<Scalar>,
          find_buckets<Scalar>, trees};
}

}  // namespace

namespace VICINO_LEVEL {
extern const std::array<void (*)(const RowReduction&), 4> row_loops;
extern const ConvLoops conv_loops;
extern const TreeLoops<float> float_trees;
extern const TreeLoops<double> double_trees;
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it is constinit
extern constinit const VectorLoops loops{level,
                                         point_loops(&float_trees),
                                         point_loops(&double_trees),
                                         find_spans,
                                         sort_by_rank,
                                         &row_loops,
                                         &conv_loops};
}  // namespace VICINO_LEVEL

}  // namespace vicino::cpu
