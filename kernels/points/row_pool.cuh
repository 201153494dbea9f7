// The collector of ball_pool: a warp's running reduction over feature rows.
#pragma once

#include "points/reducer.cuh"
#include "points/row_lanes.cuh"

namespace vicino::kernels {

template <RowConfig config>
class RowPool {
 protected:
  using Lanes = RowLanes<config>;
  using Feature = typename Lanes::Feature;
  using Op = Reducer<config.reduction, typename Lanes::Value>;

 public:
  using Job = PoolJob;

  struct Meeting {
    typename Op::Shared values[Lanes::depth][Lanes::width][Lanes::lanes];
    int count;
  };

  VICINO_DEVICE static const void* source(const Job& job, const Cloud& cloud) {
    return job.features.start_of<Feature>(cloud);
  }

  VICINO_DEVICE RowPool() {
    Lanes::for_each([&](int d, int w) { values_[d][w] = Op::identity(); });
  }

  VICINO_DEVICE void begin(const Job&, int, int) {}
  VICINO_DEVICE int count() const { return count_; }

  VICINO_DEVICE void add(const Job& job, const void* source, const int* indices, int size) {
    count_ += size;
    Lanes::read(job.features, source, indices, size, [&](int, int d, int w, auto value) {
      values_[d][w] = Op::combine(values_[d][w], value);
    });
  }

  VICINO_DEVICE void store(const Job& job, int query_row) {
    if (count_ > 0) join_lanes();
    write(job, query_row);
  }

  VICINO_DEVICE static void open(Meeting& meeting) {
    if (lane_id() >= Lanes::lanes) return;
    Lanes::for_each(
        [&](int d, int w) { meeting.values[d][w][lane_id()] = Op::to_shared(Op::identity()); });
    if (lane_id() == 0) meeting.count = 0;
  }

  VICINO_DEVICE void bring_to(Meeting& meeting) {
    if (count_ == 0) return;
    join_lanes();
    if (lane_id() >= Lanes::lanes) return;
    Lanes::for_each(
        [&](int d, int w) { Op::combine_into(&meeting.values[d][w][lane_id()], values_[d][w]); });
    if (lane_id() == 0) atomicAdd(&meeting.count, count_);
  }

  VICINO_DEVICE void store(const Meeting& meeting, const Job& job, int query_row) {
    count_ = meeting.count;
    Lanes::for_each([&](int d, int w) {
      values_[d][w] = Op::from_shared(meeting.values[d][w][lane_id() % Lanes::lanes]);
    });
    write(job, query_row);
  }

 protected:
  VICINO_DEVICE void join_lanes() {
    Lanes::join(values_, [](auto a, auto b) { return Op::combine(a, b); });
  }

  VICINO_DEVICE void write(const Job& job, int query_row) const {
    Feature* row = static_cast<Feature*>(job.values) + i64{query_row} * config.channels;
    VICINO_UNROLL
    for (int d = 0; d < Lanes::depth; ++d) {
      typename Lanes::Vector result;
      VICINO_UNROLL
      for (int w = 0; w < Lanes::width; ++w) {
        result.at[w] = narrow<Feature>(Op::finish(values_[d][w], count_));
      }
      if (lane_id() < Lanes::lanes && Lanes::in_row(d)) {
        *reinterpret_cast<decltype(result)*>(row + Lanes::channel(d)) = result;
      }
    }
    if (job.counts != nullptr && lane_id() == 0 && Lanes::channel(0) == 0) {
      job.counts[query_row] = count_;
    }
  }

  typename Lanes::Value values_[Lanes::depth][Lanes::width];
  int count_ = 0;
};

}  // namespace vicino::kernels
