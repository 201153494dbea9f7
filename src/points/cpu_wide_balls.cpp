#include "points/cpu_wide_balls.hpp"

#include <array>
#include <cmath>
#include <numeric>

namespace vicino::cpu {

using namespace kernels;

template <class Scalar>
WideBalls<Scalar>::WideBalls(const SearchProblem& problem, int id, const VectorLoops& loops,
                             int threads)
    : problem_(problem),
      loops_(loops),
      cloud_(problem.params.points.batch.cloud(id)),
      query_cloud_(problem.params.queries.batch.cloud(id)) {
  const kernels::Clouds& points = problem.params.points;
  const Type type = problem.coordinates.points;
  if (query_cloud_.size == 0) return;
  // With fewer queries, slices that turn out not to prune would be too great a loss.
  constexpr int least_queries = 2048 / sizeof(Scalar);
  if (axes_ >= Sliced::least_axes && cloud_.size >= 2 * Sliced::slice_size &&
      (query_cloud_.size >= least_queries || problem.slices != nullptr)) {
    sliced_ = sliced_cloud<Scalar>(points, type, id, problem.slices, loops, threads);
    if (sliced_->overflows || !bounds_prune()) sliced_.reset();
  }
  if (!sliced_) all_ = {points, type, cloud_, threads};
}

// Whether the lower bounds rule out enough points, as a few of the queries tell.
template <class Scalar>
bool WideBalls<Scalar>::bounds_prune() const {
  const int trials = std::min(query_cloud_.size / 16 + 1, 8);
  std::vector<int> indices(trials);
  for (int i = 0; i < trials; ++i)
    indices[i] = static_cast<int>(i64{i} * query_cloud_.size / trials);
  i64 candidates = 0;
  find_candidates(read_queries(indices).data(), trials,
                  [&](int, const std::vector<int>& some) { candidates += std::ssize(some); });
  // Costs, in units of what a product saves on one pair. An index also saves a copy of its points.
  constexpr double of_a_candidate = same<Scalar, float> ? 256 : 64, of_copying_a_point = 200;
  const double saved = query_cloud_.size + (problem_.slices != nullptr ? of_copying_a_point : 0);
  return of_a_candidate * candidates / trials * query_cloud_.size < saved * cloud_.size;
}

template <class Scalar>
std::vector<int> WideBalls<Scalar>::query_order() const {
  if (sliced_) {
    return sliced_->sorted(sliced_->keys_of(problem_.params.queries, problem_.coordinates.queries,
                                            query_cloud_, query_cloud_.size));
  }
  std::vector<int> indices(query_cloud_.size);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

template <class Scalar>
Buffer<Scalar> WideBalls<Scalar>::read_queries(std::span<const int> indices) const {
  Buffer<Scalar> queries(indices.size() * axes_);
  for (std::size_t q = 0; q < indices.size(); ++q) {
    read_wide(problem_.params.queries, problem_.coordinates.queries, query_cloud_, indices[q],
              &queries[q * axes_]);
  }
  return queries;
}

// The points whose lower bounds are within the limit, some dozens at a time.
template <class Scalar>
void WideBalls<Scalar>::find_candidates(const Scalar* queries, int count,
                                        const UseCandidates& use) const {
  const Sliced& sliced = *sliced_;
  const Buffer<float> rows(count * sliced.depth());
  for (int q = 0; q < count; ++q) {
    float* row = &rows[q * sliced.depth()];
    // Zeros are lower bounds too, and cannot overflow.
    if (!sliced.make_query_row(&queries[q * axes_], row)) std::fill_n(row, sliced.depth(), 0);
  }
  const float limit = std::nextafter(static_cast<float>(limit_), INFINITY);
  std::array<std::vector<int>, most_queries> found;
  for (int slice = 0; slice < std::ssize(sliced.slices); ++slice) {
    const float* inputs[most_queries];
    int takers[most_queries];
    std::size_t near = 0;
    for (int q = 0; q < count; ++q) {
      inputs[near] = &rows[q * sliced.depth()];
      takers[near] = q;
      near +=
          sliced.slices[slice].least_distance(queries[q * axes_ + sliced.axis]) <= limit_ ? 1 : 0;
    }
    if (near == 0) continue;
    alignas(64) typename Sliced::Bounds bounds;
    const Run run = sliced.find_bounds(slice, {inputs, near}, *loops_.conv, bounds);
    for (std::size_t i = 0; i < near; ++i) {
      float kept_bounds[Sliced::slice_size + vector_slack];
      int places[Sliced::slice_size + vector_slack];
      const int kept = loops_.of<float>().keep(bounds[i], run, limit, kept_bounds, places);
      std::vector<int>& some = found[takers[i]];
      for (const int place : std::span(places, kept)) some.push_back(sliced.order[place]);
      if (some.size() < 64) continue;
      use(takers[i], some);
      some.clear();
    }
  }
  for (int q = 0; q < count; ++q) use(q, found[q]);
}

template <class Scalar>
void WideBalls<Scalar>::search(std::span<const int> indices, Hits<Scalar>* hits) const {
  const auto count = static_cast<int>(indices.size());
  for (int q = 0; q < count; ++q) hits[q].start({}, cloud_.size);
  if (indices[0] >= query_cloud_.size) return;
  const Buffer<Scalar> queries = read_queries(indices);
  if (sliced_) {
    return find_candidates(queries.data(), count, [&](int q, std::vector<int>& some) {
      std::erase_if(some, [&](int index) { return !hits[q].wants(index); });
      measure_each(problem_.params.points, problem_.coordinates.points, cloud_, &queries[q * axes_],
                   some, [&](int index, Scalar distance) { hits[q].add_one(index, distance); });
    });
  }
  constexpr int most = WideCloud<Scalar>::most_queries;
  for (int first = 0; first < count; first += most) {
    all_.measure(
        &queries[first * axes_], std::min(most, count - first), {0, cloud_.size},
        loops_.of<Scalar>(),
        [&](int q, Run run, const Scalar* all) { hits[first + q].add_measured(run, all); }, limit_);
  }
}

template class WideBalls<float>;
template class WideBalls<double>;

}  // namespace vicino::cpu
