// The collector of ball_pool: a warp's running reduction over feature rows.
#pragma once

#include "balls/reducer.cuh"
#include "balls/row_lanes.cuh"

namespace vicino::kernels {

template <RowConfig config>
class RowPool {
 protected:
  using Lanes = RowLanes<config>;
  using Feature = typename Lanes::Feature;
  using Op = Reducer<config.reduction, typename Lanes::Value>;

 public:
  using Tensors = PoolTensors;

  struct Partials {
    typename Op::Shared values[Lanes::depth][Lanes::width][Lanes::lanes];
    int count;
  };

  VICINO_DEVICE static const void* source(const Tensors& tensors, const Cloud& cloud) {
    return tensors.features.start_of<Feature>(cloud);
  }

  VICINO_DEVICE RowPool() {
    Lanes::for_each([&](int d, int w) { values_[d][w] = Op::identity(); });
  }

  VICINO_DEVICE void begin(const Tensors&, int, int) {}
  VICINO_DEVICE int count() const { return count_; }

  VICINO_DEVICE void add(const Tensors& tensors, const void* source, const int* indices, int size) {
    count_ += size;
    Lanes::read(tensors.features, source, indices, size, [&](int, int d, int w, auto value) {
      values_[d][w] = Op::combine(values_[d][w], value);
    });
  }

  VICINO_DEVICE void store(const Tensors& tensors, int query_row) {
    if (count_ > 0) join_lanes();
    write(tensors, query_row);
  }

  VICINO_DEVICE static void open(Partials& partials) {
    if (lane_id() >= Lanes::lanes) return;
    Lanes::for_each(
        [&](int d, int w) { partials.values[d][w][lane_id()] = Op::to_shared(Op::identity()); });
    if (lane_id() == 0) partials.count = 0;
  }

  VICINO_DEVICE void merge_into(Partials& partials) {
    if (count_ == 0) return;
    join_lanes();
    if (lane_id() >= Lanes::lanes) return;
    Lanes::for_each(
        [&](int d, int w) { Op::combine_into(&partials.values[d][w][lane_id()], values_[d][w]); });
    if (lane_id() == 0) atomicAdd(&partials.count, count_);
  }

  VICINO_DEVICE void store(const Partials& partials, const Tensors& tensors, int query_row) {
    count_ = partials.count;
    Lanes::for_each([&](int d, int w) {
      values_[d][w] = Op::from_shared(partials.values[d][w][lane_id() % Lanes::lanes]);
    });
    write(tensors, query_row);
  }

 protected:
  VICINO_DEVICE void join_lanes() {
    Lanes::join(values_, [](auto a, auto b) { return Op::combine(a, b); });
  }

  VICINO_DEVICE void write(const Tensors& tensors, int query_row) const {
    Feature* row = static_cast<Feature*>(tensors.values) + i64{query_row} * config.channels;
    VICINO_UNROLL
    for (int d = 0; d < Lanes::depth; ++d) {
      typename Lanes::Vector result;
      VICINO_UNROLL
      for (int w = 0; w < Lanes::width; ++w) {
        result.at[w] = count_ == 0 ? tensors.template empty_value<Feature>()
                                   : narrow<Feature>(Op::finish(values_[d][w], count_));
      }
      if (lane_id() < Lanes::lanes && Lanes::in_row(d)) {
        *reinterpret_cast<decltype(result)*>(row + Lanes::channel(d)) = result;
      }
    }
    if (tensors.counts != nullptr && lane_id() == 0 && Lanes::channel(0) == 0) {
      tensors.counts[query_row] = count_;
    }
  }

  typename Lanes::Value values_[Lanes::depth][Lanes::width];
  int count_ = 0;
};

}  // namespace vicino::kernels
