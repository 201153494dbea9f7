// The walks of a k-d tree.
#include "cpu/tree_loops.hpp"
#include "cpu/vectors/lanes.hpp"

namespace vicino::cpu {
namespace {

// For each lane, all ones if its bit is set.
template <class T>
Whole<Bits<T>> lanes_in(u64 bits) {
  using Words = Whole<Bits<T>>;
  static constexpr Bits<T> powers[]{1,   2,   4,    8,    16,   32,   64,    128,
                                    256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
  return ((Words{} + static_cast<Bits<T>>(bits)) & load<Words>(powers)) != 0;
}

// Calls `visit(i, at)` for each vector of a leaf: its first point is the i-th, and is read at place
// `at`. Leaves' sizes vary, so a loop's end would be mispredicted, which costs more than a few
// cheap vectors do. With `is_cheap`, there are always those of a full leaf. The caller masks the
// surplus.
template <int lanes, bool is_cheap, class Visit>
VICINO_INLINE void for_each_vector(Run leaf, Visit visit) {
  if constexpr (is_cheap && search_leaf / lanes <= 6) {
    VICINO_UNROLL
    for (int i = 0; i < search_leaf; i += lanes) visit(i, lesser(leaf.begin + i, leaf.end));
  } else {
    for (int at = leaf.begin; at < leaf.end; at += lanes) visit(at - leaf.begin, at);
  }
}

// A bit for each point of a leaf.
VICINO_INLINE u64 points_of(Run leaf) {
  static_assert(search_leaf < 64);
  return (u64{1} << (leaf.end - leaf.begin)) - 1;
}

template <class V>
auto least_lane(V vector) {
  return across_lanes(vector, [](auto a, auto b) { return lesser(a, b); });
}

// A value for each child of a node, in registers.
template <class T>
struct Children {
  static constexpr int lanes = lanes_of<T>;
  static constexpr int vectors = fan_out / lanes;

  Whole<T> at[vectors];

  template <class ValuesAt>
  VICINO_INLINE static Children of(ValuesAt values_at) {
    Children children;
    VICINO_UNROLL
    for (int v = 0; v < vectors; ++v) children.at[v] = values_at(v * lanes);
    return children;
  }

  VICINO_INLINE u32 within(T limit) const {
    u32 mask = 0;
    VICINO_UNROLL
    for (int v = 0; v < vectors; ++v) mask |= at_most(at[v], limit - Whole<T>{}) << v * lanes;
    return mask;
  }

  // Of those in the mask.
  VICINO_INLINE T least(u32 mask) const {
    Whole<T> lowest = infinity<T>() - Whole<T>{};
    VICINO_UNROLL
    for (int v = 0; v < vectors; ++v)
      lowest = lanes_in<T>(mask >> v * lanes) ? lesser(lowest, at[v]) : lowest;
    return least_lane(lowest);
  }
};

// A query's squared distances to a tree's points and boxes. Without `wide`, it has no further axes.
template <class Scalar, bool wide>
struct Ruler {
  using V = Whole<Scalar>;
  static constexpr int lanes = lanes_of<Scalar>;

  const TreeView<Scalar>& tree;
  const TreePoint<Scalar>& query;

  // Returns a function of the first place. It holds copies, which no store can alias.
  VICINO_INLINE auto to_points() const {
    return [in_xyz = distances_from(query.xyz, tree.points), axes = wide ? tree.further_axes : 0,
            columns = tree.further, pitch = tree.pitch, further = query.further](int at) {
      V sum = in_xyz(at);
      for (int axis = 0; wide && axis < axes; ++axis) {
        const V step = load<V>(columns + axis * pitch + at) - further[axis];
        sum += step * step;
      }
      return sum;
    };
  }

  // `along(low, high, coordinate)` gives the step on one axis.
  template <class Along>
  VICINO_INLINE Children<Scalar> to_boxes(int number, Along along) const {
    const TreeNode<Scalar>& node = tree.nodes[number];
    return Children<Scalar>::of([&](int at) {
      V sum = squared_length(along(node.low[0] + at, node.high[0] + at, query.xyz.x),
                             along(node.low[1] + at, node.high[1] + at, query.xyz.y),
                             along(node.low[2] + at, node.high[2] + at, query.xyz.z));
      for (int axis = 0; wide && axis < tree.further_axes; ++axis) {
        const i64 row = axis * tree.node_count + number;
        const V step = along(tree.further_lows[row].at + at, tree.further_highs[row].at + at,
                             query.further[axis]);
        sum += step * step;
      }
      return sum;
    });
  }

  // Rounding is monotonic, so no point of a child is nearer than its gap, or beyond its reach.
  VICINO_INLINE Children<Scalar> gaps(int number) const {
    return to_boxes(number, [](auto... axis) { return gap_along(axis...); });
  }
  VICINO_INLINE Children<Scalar> reaches(int number) const {
    return to_boxes(number, [](const Scalar* low, const Scalar* high, Scalar coordinate) {
      return greater(coordinate - load<V>(low), load<V>(high) - coordinate);
    });
  }

  // Whether the query is within an eighth of a node's diagonal of its box. The node is not the
  // root.
  VICINO_INLINE bool is_close_to(const TreeNode<Scalar>& node) const {
    Scalar gap = 0;
    Scalar diagonal = 0;
    const auto add = [&](const Scalar* lows, const Scalar* highs, Scalar coordinate) {
      const Scalar low = lows[node.slot], high = highs[node.slot];
      const Scalar step = lesser(greater(coordinate, low), high) - coordinate;
      gap += step * step;
      diagonal += (high - low) * (high - low);
    };
    const TreeNode<Scalar>& parent = tree.nodes[node.parent];
    add(parent.low[0], parent.high[0], query.xyz.x);
    add(parent.low[1], parent.high[1], query.xyz.y);
    add(parent.low[2], parent.high[2], query.xyz.z);
    for (int axis = 0; wide && axis < tree.further_axes; ++axis) {
      const i64 row = axis * tree.node_count + node.parent;
      add(tree.further_lows[row].at, tree.further_highs[row].at, query.further[axis]);
    }
    return 64 * gap < diagonal;
  }

  // A bit for each point of a leaf that is within the limit.
  VICINO_INLINE u64 hits(Run run, Scalar limit) const {
    const auto distances_at = to_points();
    u64 bits = 0;
    for_each_vector<lanes, !wide>(
        run, [&](int i, int at) { bits |= u64{at_most(distances_at(at), limit - V{})} << i; });
    return bits & points_of(run);
  }

  // Of a leaf's nearest points, the first, which has the lowest index.
  VICINO_INLINE int nearest(Run run, Scalar& distance) const {
    const auto distances_at = to_points();
    V distances[search_leaf / lanes];
    V least = infinity<Scalar>() - V{};
    for_each_vector<lanes, !wide>(run, [&](int i, int at) {
      const V some = distances[i / lanes] = distances_at(at);
      least =
          lesser(least, lanes_in<Scalar>(points_of(run) >> i) ? some : infinity<Scalar>() - V{});
    });
    distance = least_lane(least);
    u64 ties = 0;
    for_each_vector<lanes, !wide>(run, [&](int i, int /*at*/) {
      ties |= u64{at_most(distances[i / lanes], distance - V{})} << i;
    });
    return run.begin + __builtin_ctzll(ties);
  }
};

template <class Scalar, class Use>
VICINO_INLINE auto with_ruler(const TreeView<Scalar>& tree, const TreePoint<Scalar>& query,
                              Use use) {
  return tree.further_axes == 0 ? use(Ruler<Scalar, false>{tree, query})
                                : use(Ruler<Scalar, true>{tree, query});
}

template <class Scalar>
u32 children_within(const TreeView<Scalar>& tree, int node, const TreePoint<Scalar>& query,
                    Scalar limit) {
  return with_ruler(tree, query, [&](auto ruler) { return ruler.gaps(node).within(limit); }) &
         tree.nodes[node].all();
}

template <class Scalar>
u32 children_nearer(const TreeView<Scalar>& tree, int node, const TreePoint<Scalar>& query,
                    const Scalar* limits) {
  return with_ruler(tree, query, [&](auto ruler) {
    const Children<Scalar> gaps = ruler.gaps(node);
    u32 mask = tree.nodes[node].all();
    VICINO_UNROLL
    for (int at = 0; at < fan_out; at += gaps.lanes)
      mask &= ~(at_most(load<Whole<Scalar>>(limits + at), gaps.at[at / gaps.lanes]) << at);
    return mask;
  });
}

template <class Scalar>
int list_within(const TreeView<Scalar>& tree, Run run, const TreePoint<Scalar>& query, Scalar limit,
                int bound, int* indices) {
  constexpr int lanes = lanes_of<Scalar>;
  u64 hits = with_ruler(tree, query, [&](auto ruler) { return ruler.hits(run, limit); });
  const int* all = tree.points.indices;
  int found = 0;
  for (int at = run.begin; at < run.end; at += lanes, hits >>= lanes) {
    const auto some = load<Vector<u32, lanes>>(all + at);
    const u32 kept = hits & below<Scalar>(some, bound);
    store_chosen(indices + found, some, kept);
    found += count_of(kept);
  }
  return found;
}

template <class Scalar>
void approach(const TreeView<Scalar>& tree, Run run, const TreePoint<Scalar>& sample,
              Scalar* distances) {
  with_ruler(tree, sample, [&](auto ruler) {
    const auto distances_at = ruler.to_points();
    Scalar* next = distances;
    for (int at = run.begin; at < run.end; at += ruler.lanes, next += ruler.lanes)
      store(next, lesser(load<Whole<Scalar>>(next), distances_at(at)));
  });
}

// Calls `search(node, run)` for each leaf that may hold a point nearer than `bound`, which it may
// lower.
template <class Ruler, class Scalar, class Search>
struct Walk {
  Ruler ruler;
  const Neighbour<Scalar>& bound;
  const bool& nearest_first;
  Search search;

  // On the way down, each level waits for the one above. On the way up from a hint, the processor
  // tests all levels at once, and most have no other child in reach.
  VICINO_INLINE void from(int hint) const {
    const TreeNode<Scalar>* nodes = ruler.tree.nodes;
    int number = hint != 0 && ruler.is_close_to(nodes[hint]) ? hint : 0;
    below(number, nodes[number].all());
    while (number != 0) {
      const u32 done = 1U << nodes[number].slot;
      number = nodes[number].parent;
      const u32 others = ruler.gaps(number).within(bound.distance) & nodes[number].all() & ~done;
      if (others != 0) below(number, others);
    }
  }

  void below(int number, u32 children) const {
    const TreeNode<Scalar>& node = ruler.tree.nodes[number];
    const Children<Scalar> gaps = ruler.gaps(number);
    for (u32 left = gaps.within(bound.distance) & children; left != 0;) {
      const int child = __builtin_ctz(nearest_first ? gaps.within(gaps.least(left)) & left : left);
      left &= ~(1U << child);
      const Scalar gap = gaps.at[child / gaps.lanes][child % gaps.lanes];
      if (gap == bound.distance && node.lowest[child] > bound.index) continue;
      const int next = node.nodes[child];
      next == 0 ? search(number, node.run(child)) : below(next, ruler.tree.nodes[next].all());
      if (nearest_first) left &= gaps.within(bound.distance);
    }
  }
};

template <class Ruler, class Scalar, class Search>
Walk(Ruler, Neighbour<Scalar>, bool, Search) -> Walk<Ruler, Scalar, Search>;

template <class Scalar>
int find_nearest(const TreeView<Scalar>& tree, const TreePoint<Scalar>& query, int& hint,
                 Neighbour<Scalar>& nearest) {
  int nearest_place = -1;
  with_ruler(tree, query, [&](auto ruler) {
    const auto search = [&, ruler](int node, Run run) {
      Scalar distance;
      const int place = ruler.nearest(run, distance);
      const Neighbour<Scalar> found{distance, tree.points.indices[place]};
      if (!found.nearer_than(nearest)) return;
      nearest = found;
      nearest_place = place;
      hint = node;
    };
    Walk{ruler, nearest, true, search}.from(hint);
  });
  return nearest_place;
}

template <class Scalar>
void gather(const TreeView<Scalar>& tree, const TreePoint<Scalar>& query, int& hint,
            Gathering<Scalar>& list) {
  with_ruler(tree, query, [&](auto ruler) {
    const auto search = [&, ruler](int node, Run run) {
      hint = list.count == 0 ? node : hint;
      constexpr int lanes = lanes_of<Scalar>;
      const auto distances_at = ruler.to_points();
      const auto limit = list.bound.distance - Whole<Scalar>{};
      Scalar* distances = list.distances;
      int* places = list.places;
      int count = list.count;
      for_each_vector<lanes, true>(run, [&](int i, int at) {
        const Whole<Scalar> values = distances_at(at);
        const u32 hits = at_most(values, limit) & points_of(run) >> i;
        store_chosen(distances + count, values, hits);
        store_chosen(places + count, places_from<lanes>(at), hits);
        count += count_of(hits);
      });
      list.count = count;
      if (list.count >= list.enough) list.select(list);
    };
    Walk{ruler, list.bound, list.nearest_first, search}.from(hint);
  });
}

// Of the first `count` keys, the greatest of those that have a bit, or else `floor`.
template <class Key>
VICINO_INLINE Key greatest_of(const Key* keys, int count, u64 bits, Key floor) {
  Whole<Key> most = Whole<Key>{} + floor;
  for (int i = 0; i < count; i += lanes_of<Key>)
    most = lanes_in<Key>(bits >> i) ? greater(most, load<Whole<Key>>(keys + i)) : most;
  return greatest_lane(most);
}

// Branch and bound: children come by falling maximum, until none can improve on `best`.
template <class Ruler, class Scalar, class Key>
Key maximum_below(const Ruler& ruler, int number, Scalar limit, TreeChannel<Key, Key> channel,
                  Key best) {
  using Float = Choose<sizeof(Key) == 4, float, double>;
  const TreeNode<Scalar>& node = ruler.tree.nodes[number];
  const Key* maxima = channel.summaries[number].at;
  const u32 inside = ruler.reaches(number).within(limit);
  for (u32 left = ruler.gaps(number).within(limit) & node.all();;) {
    const Key top = greatest_of(maxima, fan_out, left, best);
    if (top == best) return best;
    const auto has_top = Children<Float>::of([&](int at) {
      return load<Whole<Key>>(maxima + at) == top ? Whole<Float>{} : Whole<Float>{} + 1;
    });
    const u32 holders = has_top.within(0) & left;
    if ((holders & inside) != 0) return top;
    const int child = __builtin_ctz(holders);
    left &= ~(1U << child);
    const Run run = node.run(child);
    best = node.nodes[child] != 0 ? maximum_below(ruler, node.nodes[child], limit, channel, best)
                                  : greatest_of(channel.values + run.begin, run.end - run.begin,
                                                ruler.hits(run, limit), best);
  }
}

template <class Scalar, class Key>
Key maximum(const TreeView<Scalar>& tree, const TreePoint<Scalar>& query, Scalar limit,
            TreeChannel<Key, Key> channel, Key floor) {
  return with_ruler(tree, query,
                    [&](auto ruler) { return maximum_below(ruler, 0, limit, channel, floor); });
}

// Adds up the values of a run that have a bit. Each lane has a sum of its own.
template <class Value, bool is_leaf>
VICINO_INLINE Whole<double> sums_of(const Value* values, Run run, u64 bits) {
  using V = Whole<Value>;
  V sum{};
  for_each_vector<lanes_of<Value>, is_leaf>(
      run, [&](int i, int at) { sum += lanes_in<Value>(bits >> i) ? load<V>(values + at) : V{}; });
  if constexpr (same<Value, double>) {
    return sum;
  } else {
    const auto halves = bit_cast<Pack<Unaligned<Vector<float, lanes_of<double>>>, 2>>(sum);
    return __builtin_convertvector(halves.at[0].vector + halves.at[1].vector, Whole<double>);
  }
}

// Only the children that the ball's surface cuts are opened.
template <class Ruler, class Scalar, class Value>
int add_below(const Ruler& ruler, int number, Scalar limit,
              const TreeChannel<Value, double>* channels, int channel_count, Whole<double>* sums) {
  const TreeNode<Scalar>& node = ruler.tree.nodes[number];
  const u32 inside = ruler.reaches(number).within(limit) & node.all();
  const u32 cut = ruler.gaps(number).within(limit) & node.all() & ~inside;
  for (int c = 0; c < channel_count; ++c)
    sums[c] += sums_of<double, false>(channels[c].summaries[number].at, {0, fan_out}, inside);
  int count = 0;
  for (int child = 0; child < fan_out; ++child)
    count += (node.first[child + 1] - node.first[child]) & -static_cast<int>(inside >> child & 1);
  for (u32 left = cut; left != 0; left &= left - 1) {
    const int child = __builtin_ctz(left);
    if (node.nodes[child] != 0) {
      count += add_below(ruler, node.nodes[child], limit, channels, channel_count, sums);
      continue;
    }
    const Run run = node.run(child);
    const u64 hits = ruler.hits(run, limit);
    count += __builtin_popcountll(hits);
    for (int c = 0; c < channel_count; ++c)
      sums[c] += sums_of<Value, true>(channels[c].values, run, hits);
  }
  return count;
}

template <class Scalar, class Value>
int sums(const TreeView<Scalar>& tree, const TreePoint<Scalar>& query, Scalar limit,
         const TreeChannel<Value, double>* channels, int channel_count, double* totals) {
  Whole<double> by_lane[most_tree_channels]{};
  const int count = with_ruler(tree, query, [&](auto ruler) {
    return add_below(ruler, 0, limit, channels, channel_count, by_lane);
  });
  for (int c = 0; c < channel_count; ++c)
    totals[c] = across_lanes(by_lane[c], [](auto a, auto b) { return a + b; });
  return count;
}

template <class Scalar>
constexpr TreeLoops<Scalar> tree_loops{children_within<Scalar>,
                                       children_nearer<Scalar>,
                                       list_within<Scalar>,
                                       approach<Scalar>,
                                       find_nearest<Scalar>,
                                       gather<Scalar>,
                                       {maximum<Scalar, int>, sums<Scalar, float>},
                                       {maximum<Scalar, i64>, sums<Scalar, double>}};

}  // namespace

namespace VICINO_LEVEL {
extern const TreeLoops<float> float_trees = tree_loops<float>;
extern const TreeLoops<double> double_trees = tree_loops<double>;
}  // namespace VICINO_LEVEL

}  // namespace vicino::cpu
