#include "ops/ball_pool/cpu_crowded.hpp"

#include <cmath>
#include <limits>

#include "points/cpu_queries.hpp"
#include "points/kept_trees.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

// The mean number of points in a cloud's balls, from a sample of its pairs.
double estimate_ball_size(const SearchProblem& search, int id) {
  constexpr int balls = 32;
  const SearchParams& params = search.params;
  const TreeQueries<double> points(params.points, search.coordinates.points, id);
  const TreeQueries<double> queries(params.queries, search.coordinates.queries, id);
  const int further_axes = std::max(params.points.axes - 3, 0);
  double centres[tree_axes][balls];
  for (int q = 0; q < balls; ++q) {
    const auto [xyz, further] = queries.sample(q, balls);
    centres[0][q] = xyz.x;
    centres[1][q] = xyz.y;
    centres[2][q] = xyz.z;
    for (int axis = 0; axis < further_axes; ++axis) centres[3 + axis][q] = further[axis];
  }
  const int samples = 8 + std::min(points.cloud.size / 512, queries.cloud.size / 4);
  i64 hits = 0;
  for (int i = 0; i < samples; ++i) {
    // The golden ratio's multiples are spread evenly, and keep step with no scanner's pattern.
    const u64 fraction = (i + 1) * 0x9e3779b9U;
    const auto [xyz, further] = points[static_cast<int>(fraction * points.cloud.size >> 32)];
    double squares[balls];
    for (int q = 0; q < balls; ++q)
      squares[q] = kernels::squared_distance({centres[0][q], centres[1][q], centres[2][q]}, xyz);
    for (int axis = 0; axis < further_axes; ++axis) {
      for (int q = 0; q < balls; ++q) {
        const double step = centres[3 + axis][q] - further[axis];
        squares[q] += step * step;
      }
    }
    for (const double square : squares) hits += square <= params.limit ? 1 : 0;
  }
  return 1.0 * hits / balls / samples * points.cloud.size;
}

// The nanoseconds that the tree saves, for a cloud whose balls hold `size` points. The figures are
// rough fits to a Zen 3, on surfaces.
double time_saved(const PoolProblem& problem, int id, double size) {
  const SearchParams& params = problem.search.params;
  const double channels = problem.channels;
  const double listed = size * (1.2 + 0.1 * channels);
  const double rim = 100 + 14 * std::sqrt(size);
  const double walked = adds(problem.reduction)
                            ? rim * (std::ceil(channels / most_tree_channels) + 0.4 * channels)
                            : 300 * channels + (problem.tensors.counts != nullptr ? rim : 0);
  const double prepared = (problem.search.trees ? 0 : 20) + 6 * channels;
  return (listed - walked) * params.queries.batch.cloud(id).size -
         prepared * params.points.batch.cloud(id).size;
}

// Integers in the order in which features win: -0 is below +0, and NaN beats all.
template <class Feature>
struct Keys {
  using Key = Bits<Widened<Feature>>;
  static constexpr Key none = std::numeric_limits<Key>::min();
  static constexpr Key of_nan = std::numeric_limits<Key>::max();
  static constexpr Key magnitude = magnitude_mask<Feature>;

  Key flip;  // all ones for a minimum

  Key of(Feature feature) const {
    const Key bits = bit_cast<Bits<Feature>>(feature);
    if ((bits & magnitude) > infinity_bits<Feature>) return of_nan;
    return (bits < 0 ? bits ^ magnitude : bits) ^ flip;
  }

  Feature feature(Key key) const {
    if (key == of_nan) return not_a_number<Feature>();
    key ^= flip;
    return bit_cast<Feature>(static_cast<Bits<Feature>>(key < 0 ? key ^ magnitude : key));
  }
};

// One cloud's pooling.
template <class Scalar, class Feature>
struct CrowdedCloud {
  using Value = Widened<Feature>;
  using Key = Bits<Value>;

  const PoolProblem& problem;
  const KdTree<Scalar>& tree;
  const TreeQueries<Scalar>& queries;
  int threads;
  const TreeLoops<Scalar>& loops;

  TreeView<Scalar> view = tree.view();
  Scalar limit = static_cast<Scalar>(problem.search.params.limit);

  const auto& pooling() const {
    if constexpr (same<Value, float>) {
      return loops.pool32;
    } else {
      return loops.pool64;
    }
  }

  // Some channels in the tree's order, and their summaries.
  template <class T, class Summary>
  struct Channels {
    Buffer<T> values;
    Buffer<ByChild<Summary>> summaries;
    std::array<TreeChannel<T, Summary>, most_tree_channels> each{};
  };

  template <class T, class Summary, class Convert, class Combine>
  Channels<T, Summary> summarize(Run run, Convert convert, Summary none, Combine combine) const {
    const int count = run.end - run.begin;
    const std::size_t pitch = tree.size + vector_slack;
    Channels<T, Summary> channels{Buffer<T>(count * pitch),
                                  Buffer<ByChild<Summary>>(count * tree.nodes.size())};
    const Rows& rows = problem.tensors.features;
    const Feature* start =
        rows.start_of<Feature>(problem.search.params.points.batch.cloud(queries.cloud.id)) +
        run.begin * rows.column_stride;
    constexpr int step = 1 << 14;
    parallel_for(ceil_div(tree.size, step), threads, [&](int task, int) {
      for (int place = task * step; place < std::min(tree.size, (task + 1) * step); ++place) {
        const Feature* row = start + tree.indices[place] * rows.row_stride;
        for (int c = 0; c < count; ++c)
          channels.values[c * pitch + place] = convert(row[c * rows.column_stride]);
      }
    });
    parallel_for(count, std::min(count, threads), [&](int c, int) {
      T* values = &channels.values[c * pitch];
      ByChild<Summary>* summaries = channels.summaries.data() + c * tree.nodes.size();
      std::fill_n(values + tree.size, vector_slack, 0);
      tree.summarize(values, none, combine, summaries);
      channels.each[c] = {values, summaries};
    });
    return channels;
  }

  // `pool(query, out, wants_count)` writes the values of a query that has points to search, and
  // returns their number.
  template <class Pool>
  void for_each_query(Run run, Pool pool) const {
    int* counts = run.begin == 0 ? problem.tensors.counts : nullptr;
    queries.in_tasks(threads, [&](auto each) {
      each([&](int row, const TreePoint<Scalar>& query) {
        Feature* out =
            static_cast<Feature*>(problem.tensors.values) + i64{row} * problem.channels + run.begin;
        std::fill_n(out, run.end - run.begin, problem.tensors.empty_value<Feature>());
        const int count =
            query.xyz.valid() && tree.size > 0 ? pool(query, out, counts != nullptr) : 0;
        if (counts != nullptr) counts[row] = count;
      });
    });
  }

  void find_extremes(Run run) const {
    const Keys<Feature> keys{problem.reduction == Reduction::min ? -1 : 0};
    const auto channels = summarize<Key>(
        run, [=](Feature feature) { return keys.of(feature); }, keys.none,
        [](Key a, Key b) { return std::max(a, b); });
    for_each_query(run, [&](const TreePoint<Scalar>& query, Feature* out, bool wants_count) {
      for (int c = 0; c < run.end - run.begin; ++c) {
        const Key key = pooling().maximum(view, query, limit, channels.each[c], keys.none);
        if (key == keys.none) return 0;
        out[c] = keys.feature(key);
      }
      return wants_count ? pooling().sums(view, query, limit, nullptr, 0, nullptr) : 0;
    });
  }

  void find_sums(Run run) const {
    const auto channels = summarize<Value>(
        run, [](Feature feature) { return widen(feature); }, 0.0, std::plus<double>());
    for_each_query(run, [&](const TreePoint<Scalar>& query, Feature* out, bool /*wants_count*/) {
      double totals[most_tree_channels];
      const int width = run.end - run.begin;
      const int count = pooling().sums(view, query, limit, channels.each.data(), width, totals);
      const double divisor = problem.reduction == Reduction::mean ? count : 1;
      for (int c = 0; c < width && count > 0; ++c)
        out[c] = narrow<Feature>(static_cast<Value>(totals[c] / divisor));
      return count;
    });
  }
};

template <class Scalar>
void pool_on_trees(const PoolProblem& problem, const VectorLoops& loops) {
  const SearchProblem& search = problem.search;
  const SearchParams& params = search.params;
  KeptTrees own(params.points, search.coordinates.points);
  const std::vector<KdTree<Scalar>>& trees = (search.trees ? *search.trees : own).in<Scalar>();
  const Batch& batch = params.queries.batch;
  const int threads = threads_for(batch.rows + params.points.batch.rows / 64, 64);
  const auto pool_cloud = [&](int id, int cloud_threads) {
    TreeQueries<Scalar> queries(params.queries, search.coordinates.queries, id);
    if (queries.rows == 0) return;
    queries.are(params.points, search.coordinates.points) ? queries.follow(trees[id])
                                                          : queries.sort(cloud_threads);
    with_stored(problem.feature_type, [&]<class Feature>(Feature) {
      const CrowdedCloud<Scalar, Feature> cloud{problem, trees[id], queries, cloud_threads,
                                                *loops.of<Scalar>().trees};
      for (int first = 0; first < problem.channels; first += most_tree_channels) {
        const Run run{first, std::min(problem.channels, first + most_tree_channels)};
        adds(problem.reduction) ? cloud.find_sums(run) : cloud.find_extremes(run);
      }
    });
  };
  for_each_cloud(
      batch.clouds, threads, 0.5 / threads, [&](int id) { return batch.cloud(id).size; },
      pool_cloud);
}

}  // namespace

bool is_crowded(const PoolProblem& problem) {
  const SearchParams& params = problem.search.params;
  if (params.cap != no_cap || problem.tensors.winners != nullptr || params.points.axes > tree_axes)
    return false;
  double saved = 0;
  for (int id = 0; id < params.points.batch.clouds; ++id) {
    // A small cloud's sample would cost more than it could save.
    const int size = params.points.batch.cloud(id).size;
    const bool may_gain = size >= 4096 && time_saved(problem, id, size) > 0;
    saved += time_saved(problem, id, may_gain ? estimate_ball_size(problem.search, id) : 0);
  }
  return saved > 0;
}

void pool_crowded(const PoolProblem& problem, const VectorLoops& loops) {
  const bool doubles = problem.search.coordinates.scalar() == Type::float64;
  (doubles ? pool_on_trees<double> : pool_on_trees<float>)(problem, loops);
}

}  // namespace vicino::cpu
