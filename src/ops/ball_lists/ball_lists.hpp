// The operators that list the points of balls, and a collector that keeps such lists.
#pragma once

#include <vector>

#include "points/cpu_balls.hpp"
#include "points/gpu_balls.hpp"

namespace vicino::ops {

// Turns the lists' sizes, from the second offset on, into offsets. It then waits for their total,
// and allocates the first output for it.
void add_list_allocation(Prepared& call, int lists,
                         const std::function<kernels::i64*(const Buffers&)>& offsets_in);

template <class View>
struct BallQueryArgs {
  Search<View> search;
  double radius;
  SizeOf<View> max_neighbors;
  bool closed = true;
  VICINO_FIELDS(BallQueryArgs, search, radius, max_neighbors, closed)
};

struct BallQuery final : BallOperator {
  template <class View>
  using Args = BallQueryArgs<View>;
  static constexpr OpInfo info{
      .name = "ball_query", .outputs = {"indices", "counts"}, .discrete = true};

  explicit BallQuery(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    const View& queries = args.search.queries;
    return {per_row(queries, {args.max_neighbors}, DType::int32),
            per_row(queries, {}, DType::int32)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan_as(const Limits& limits, BallChoice choice) const override;
};

template <class View>
struct RadiusSearchArgs {
  Search<View> search;
  double radius;
  bool closed = true;
  VICINO_FIELDS(RadiusSearchArgs, search, radius, closed)
};

struct RadiusSearch final : BallOperator {
  template <class View>
  using Args = RadiusSearchArgs<View>;
  static constexpr OpInfo info{
      .name = "radius_search", .outputs = {"indices", "offsets"}, .discrete = true};

  explicit RadiusSearch(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    const View& queries = args.search.queries;
    SizeOf<View> rows = 1;
    for (int axis = 0; axis < queries.rank - 1; ++axis) rows = rows * queries.shape[axis];
    return {layout(queries, 0, {unknown_size<View>()}, DType::int32),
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
