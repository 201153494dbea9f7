// The nearest points that a search has met so far.
#pragma once

#include <vector>

#include "cpu/tree_loops.hpp"

namespace vicino::cpu {

// Gathers the points within a bound, and from time to time keeps only the k nearest, which tightens
// it. Ranking a few dozen at once costs far less than inserting each in its place.
template <class Scalar>
class Candidates : public Gathering<Scalar> {
 public:
  // `indices` are by place, or null if places are indices. At most `search_leaf` points come at a
  // time. For a small k, nothing is allocated.
  Candidates(int k, const int* indices, const PointLoops<Scalar>& loops);
  Candidates(const Candidates&) = delete;
  Candidates& operator=(const Candidates&) = delete;

  int k() const { return k_; }

  // With `is_tight`, the limit is expected to hold few more than k points.
  void start(Scalar limit, bool is_tight = false) {
    this->bound = {limit, kernels::no_index};
    this->count = 0;
    this->enough = is_tight ? full(k_) : k_;
    this->nearest_first = !is_tight;
  }

  // The points of a run of places, whose distances are `all`.
  void add(Run run, const Scalar* all);

  // Sorts them, and keeps at most k.
  void keep_nearest();

  // After that.
  const int* indices() const { return indices_; }

 private:
  static constexpr int small_k = 40;
  static constexpr int full(int k) { return 2 * k + 16; }
  static constexpr int room(int k) { return full(k) + search_leaf + 2 * vector_slack; }

  struct Entry {
    kernels::Neighbour<Scalar> neighbour;
    int place;
  };

  void sort_by_rank();
  void sort_in_buckets();

  int k_;
  const int* index_of_place_;
  const PointLoops<Scalar>& loops_;

  // The spares get the sorted list, and then change places with the others.
  int* indices_;
  Scalar* spare_distances_;
  int* spare_places_;
  int* spare_indices_;
  int* ranks_;

  Scalar few_scalars_[2 * room(small_k)];
  int few_ints_[5 * room(small_k)];
  std::vector<Scalar> many_scalars_;
  std::vector<int> many_ints_;
  std::vector<Entry> entries_;
  std::vector<int> bucket_starts_;
};

extern template class Candidates<float>;
extern template class Candidates<double>;

}  // namespace vicino::cpu
