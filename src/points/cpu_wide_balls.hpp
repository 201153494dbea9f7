// One cloud's balls, where a tree is of no use. Either every pair is measured, or a matrix product
// finds the pairs to measure, as it does for knn's shortlists.
#pragma once

#include <functional>
#include <span>

#include "points/cpu_hits.hpp"
#include "points/cpu_wide.hpp"
#include "points/search.hpp"

namespace vicino::cpu {

template <class Scalar>
class WideBalls {
  using Sliced = SlicedCloud<Scalar>;

 public:
  static constexpr int most_queries = Sliced::most_queries;

  WideBalls(const SearchProblem& problem, int id, const VectorLoops& loops, int threads);

  // The indices of the cloud's queries, in the order that suits `search`.
  std::vector<int> query_order() const;

  // Fills `hits[q]` for the query of `indices[q]`. Either all of them are padding, or none.
  void search(std::span<const int> indices, Hits<Scalar>* hits) const;

 private:
  // It may change the list.
  using UseCandidates = std::function<void(int query, std::vector<int>& indices)>;

  Buffer<Scalar> read_queries(std::span<const int> indices) const;
  void find_candidates(const Scalar* queries, int count, const UseCandidates& use) const;
  bool bounds_prune() const;

  const SearchProblem& problem_;
  const VectorLoops& loops_;
  kernels::Cloud cloud_;
  kernels::Cloud query_cloud_;
  int axes_ = problem_.params.points.axes;
  Scalar limit_ = static_cast<Scalar>(problem_.params.limit);
  std::shared_ptr<const Sliced> sliced_;  // or else `all_` is measured
  WideCloud<Scalar> all_;
};

extern template class WideBalls<float>;
extern template class WideBalls<double>;

}  // namespace vicino::cpu
