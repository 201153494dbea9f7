// The operators that list the points of balls, and a collector that keeps such lists.
#pragma once

#include <vector>

#include "cpu/ball_search.hpp"

namespace vicino::cpu {

class BallLists final : public Collector {
 public:
  explicit BallLists(const BallSearch& search)
      : places_(search.queries()), stores_(search.threads()) {}

  void collect(const Ball& ball, int thread) override;
  std::span<int> of(int query_row);

  // Drops the lists so far.
  void clear();

 private:
  struct Place {
    std::size_t first;
    int size;
    int thread;
  };
  struct alignas(64) Store {
    std::vector<int> indices;
  };

  Buffer<Place> places_;
  std::vector<Store> stores_;
};

void ball_query(const kernels::ListJob& job, const BallSearch& search);
void radius_search(kernels::i64* offsets, const Allocate& allocate, const BallSearch& search);

}  // namespace vicino::cpu
