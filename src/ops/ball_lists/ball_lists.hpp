// The operators that list the points of balls, and a collector that keeps such lists.
#pragma once

#include <vector>

#include "points/cpu_balls.hpp"
#include "points/gpu_balls.hpp"

namespace vicino::ops {

// Turns the lists' sizes, from the second offset on, into offsets. It then waits for their total,
// and allocates the first output with `width` elements for each.
void add_list_allocation(Prepared& call, int lists, int width,
                         const std::function<kernels::i64*(const Buffers&)>& offsets_in);

struct BallQuery final : BallOperator {
  BallQuery(const Points& points, const vicino::Clouds& queries, double radius, std::int64_t width,
            bool closed);

  template <class View>
  static std::vector<View> layouts(const View& queries, const SizeOf<View>& width) {
    return {per_row(queries, {width}, DType::int32), per_row(queries, {}, DType::int32)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan_as(const Limits& limits, BallChoice choice) const override;
};

// Its outputs are the indices, which it gets from Buffers::allocate, and their offsets.
struct RadiusSearch final : BallOperator {
  RadiusSearch(const Points& points, const vicino::Clouds& queries, double radius, bool closed);

  template <class View>
  static std::vector<View> layouts(const View& queries, const SizeOf<View>& total) {
    const SizeOf<View> rows =
        size_from_end(queries, 2) * (queries.rank == 3 ? queries.shape[0] : 1);
    return {layout(queries, 0, {total}, DType::int32),
            layout(queries, 0, {rows + 1}, DType::int64)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan_as(const Limits& limits, BallChoice choice) const override;
};

}  // namespace vicino::ops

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

void ball_query(const kernels::ListTensors& tensors, const BallSearch& search);
void radius_search(Buffers& buffers, const BallSearch& search);

}  // namespace vicino::cpu
