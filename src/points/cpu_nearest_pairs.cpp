// The k nearest points without a tree. Either every pair is measured, or a matrix product
// shortlists the pairs to measure, as docs/internals/nearest.md explains.
#include <deque>
#include <numeric>

#include "nearest/shortlist.hpp"
#include "points/cpu_candidates.hpp"
#include "points/cpu_nearest.hpp"
#include "points/cpu_slices.hpp"
#include "points/cpu_wide.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

// One cloud's search.
template <class Scalar>
struct Pairs {
  const NearestProblem& problem;
  Cloud cloud;
  Cloud query_cloud;
  int threads;
  const VectorLoops& loops;
  const UseNeighbours<Scalar>& use;

  const NearestParams& params = problem.params;
  int axes = params.points.axes;
  int k = std::clamp(cloud.size, 1, params.k);
  Scalar limit = static_cast<Scalar>(params.limit);

  void read_query(int index, Scalar* to) const {
    read_wide(params.queries, problem.coordinates.queries, query_cloud, index, to);
  }

  void report(int index, const Candidates<Scalar>& list) const {
    use({query_cloud.first_row + index, list.count, list.distances, list.indices()});
  }
};

template <class Scalar>
std::deque<Candidates<Scalar>> lists_of(int count, int k, const VectorLoops& loops,
                                        const int* by_place = nullptr) {
  std::deque<Candidates<Scalar>> lists;
  for (int i = 0; i < count; ++i) lists.emplace_back(k, by_place, loops.of<Scalar>());
  return lists;
}

// For the queries of these indices.
template <class Scalar>
void measure_all(const Pairs<Scalar>& pairs, const std::vector<int>& indices) {
  constexpr int most = WideCloud<Scalar>::most_queries;
  const auto total = static_cast<int>(indices.size());
  if (total == 0) return;
  const WideCloud<Scalar> cloud(pairs.params.points, pairs.problem.coordinates.points, pairs.cloud,
                                pairs.threads, pairs.problem.manhattan);
  parallel_for(ceil_div(total, most), pairs.threads, [&](int task, int) {
    const int first = task * most;
    const int count = std::min(most, total - first);
    std::deque lists = lists_of<Scalar>(count, pairs.k, pairs.loops);
    const Buffer<Scalar> queries(count * cloud.axes);
    for (int q = 0; q < count; ++q) {
      pairs.read_query(indices[first + q], &queries[q * cloud.axes]);
      lists[q].start(pairs.limit);
    }
    cloud.measure(
        queries.data(), count, {0, cloud.size}, pairs.loops.template of<Scalar>(),
        [&](int q, Run run, const Scalar* all) { lists[q].add(run, all); }, pairs.limit);
    for (int q = 0; q < count; ++q) {
      lists[q].keep_nearest();
      pairs.report(indices[first + q], lists[q]);
    }
  });
}

// Each query keeps the points of its lowest bounds, and measures those.
template <class Scalar>
class Shortlist {
  using Sliced = SlicedCloud<Scalar>;

 public:
  static constexpr int most_queries = Sliced::most_queries;

  Shortlist(const Pairs<Scalar>& pairs, const Sliced& sliced) : pairs_(pairs), sliced_(sliced) {}

  // Serves the queries of these indices, and returns those whose shortlists prove nothing.
  std::vector<int> search(std::span<const int> indices) const {
    const auto count = static_cast<int>(indices.size());
    const int axes = pairs_.axes, depth = sliced_.depth();
    const Buffer<Scalar> queries(count * axes);
    const Buffer<float> rows(count * depth);
    std::deque lists =
        lists_of<float>(count, shortlist_length(pairs_.k), pairs_.loops, sliced_.order.data());
    std::array<bool, most_queries> fits{};
    for (int q = 0; q < count; ++q) {
      pairs_.read_query(indices[q], &queries[q * axes]);
      fits[q] = sliced_.make_query_row(&queries[q * axes], &rows[q * depth]);
      lists[q].start(std::nextafter(static_cast<float>(pairs_.limit), INFINITY));
    }
    if (!sliced_.overflows) fill(queries.data(), rows.data(), lists);

    std::vector<int> unproved;
    Candidates<Scalar> nearest(pairs_.k, nullptr, pairs_.loops.template of<Scalar>());
    for (int q = 0; q < count; ++q) {
      Candidates<float>& list = lists[q];
      list.keep_nearest();
      nearest.start(pairs_.limit);
      measure(&queries[q * axes], {list.indices(), std::size_t(list.count)}, nearest);
      // No point off a full list is nearer than the last one's bound.
      if (fits[q] && (list.count < list.k() || nearest.bound.distance < list.bound.distance)) {
        pairs_.report(indices[q], nearest);
      } else {
        unproved.push_back(indices[q]);
      }
    }
    return unproved;
  }

 private:
  // Each query starts at its own slice, so that its list's bound soon rules out most others.
  void fill(const Scalar* queries, const float* rows, std::deque<Candidates<float>>& lists) const {
    const auto total = static_cast<int>(lists.size());
    Scalar keys[most_queries];
    int homes[most_queries];
    for (int q = 0; q < total; ++q) {
      keys[q] = queries[q * pairs_.axes + sliced_.axis];
      homes[q] = sliced_.slice_of(keys[q]);
    }
    const auto visit = [&](int slice, bool at_home) {
      if (slice < 0 || slice >= std::ssize(sliced_.slices)) return;
      const float* inputs[most_queries];
      Candidates<float>* takers[most_queries];
      int count = 0;
      for (int q = 0; Candidates<float>& list : lists) {
        inputs[count] = rows + q * sliced_.depth();
        takers[count] = &list;
        const bool may_gain = sliced_.slices[slice].least_distance(keys[q]) < list.bound.distance;
        count += int{may_gain} & int{(homes[q++] == slice) == at_home};
      }
      if (count > 0) offer(slice, inputs, {takers, std::size_t(count)});
    };
    for (int q = 0; q < total; ++q) {
      if (std::find(homes, homes + q, homes[q]) == homes + q) visit(homes[q], true);
    }
    const int middle = homes[total / 2];
    for (int away = 0; away < std::ssize(sliced_.slices); ++away) {
      visit(middle + away, false);
      visit(middle - away - 1, false);
    }
  }

  void offer(int slice, const float* const* inputs, std::span<Candidates<float>*> takers) const {
    alignas(64) typename Sliced::Bounds bounds;
    const Run run = sliced_.find_bounds(slice, {inputs, takers.size()}, *pairs_.loops.conv, bounds);
    for (std::size_t q = 0; q < takers.size(); ++q) {
      for (float& bound : bounds[q]) bound = greater(0.0F, bound);  // which keeps a NaN
      takers[q]->add(run, bounds[q]);
    }
  }

  void measure(const Scalar* query, std::span<const int> indices, Candidates<Scalar>& list) const {
    measure_each(pairs_.params.points, pairs_.problem.coordinates.points, pairs_.cloud, query,
                 indices, [&](int index, Scalar distance) {
                   list.distances[list.count] = distance;
                   list.places[list.count] = index;
                   list.count += distance <= pairs_.limit ? 1 : 0;
                 });
    list.keep_nearest();
  }

  const Pairs<Scalar>& pairs_;
  const Sliced& sliced_;
};

}  // namespace

template <class Scalar>
void find_nearest_in_pairs(const NearestProblem& problem, int id, int threads,
                           const VectorLoops& loops, const UseNeighbours<Scalar>& use) {
  const Batch& queries = problem.params.queries.batch;
  const Pairs<Scalar> pairs{
      problem, problem.params.points.batch.cloud(id), queries.cloud(id), threads, loops, use};
  const int rows = queries.packed ? pairs.query_cloud.size : queries.capacity;
  constexpr int most = Shortlist<Scalar>::most_queries;
  // A pair on a shortlist costs as much as some dozens of products.
  const bool shortlists = !problem.manhattan && pairs.axes >= SlicedCloud<Scalar>::least_axes &&
                          (rows >= most || problem.slices) &&
                          pairs.cloud.size >= 48 * shortlist_length(pairs.k);
  std::vector<int> left;
  if (shortlists) {
    const auto sliced = sliced_cloud<Scalar>(problem.params.points, problem.coordinates.points, id,
                                             problem.slices, loops, threads);
    const Shortlist<Scalar> shortlist(pairs, *sliced);
    const std::vector<int> order = sliced->sorted(sliced->keys_of(
        problem.params.queries, problem.coordinates.queries, pairs.query_cloud, rows));
    std::vector<std::vector<int>> unproved(ceil_div(rows, most));
    parallel_for(ceil_div(rows, most), threads, [&](int task, int) {
      unproved[task] = shortlist.search(
          std::span(order).subspan(task * most, std::min(most, rows - task * most)));
    });
    for (const std::vector<int>& some : unproved) left.insert(left.end(), some.begin(), some.end());
  } else {
    left.resize(rows);
    std::iota(left.begin(), left.end(), 0);
  }
  measure_all(pairs, left);
}

template void find_nearest_in_pairs(const NearestProblem&, int, int, const VectorLoops&,
                                    const UseNeighbours<float>&);
template void find_nearest_in_pairs(const NearestProblem&, int, int, const VectorLoops&,
                                    const UseNeighbours<double>&);

}  // namespace vicino::cpu
