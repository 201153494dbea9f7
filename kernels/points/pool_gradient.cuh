// The collectors of ball_pool's gradient. They walk the balls again, so the forward pass keeps no
// list of neighbours.
#pragma once

#include "points/row_lanes.cuh"
#include "points/scatter.cuh"

namespace vicino::kernels {

// For maxima and minima: a channel's gradient goes to the lowest index that holds the result.
template <CollectorConfig config>
class ExtremeGradient {
  using Lanes = RowLanes<config.rows>;
  using Value = typename Lanes::Value;

 public:
  using Job = GradientJob;

  struct Meeting {
    int winners[Lanes::depth][Lanes::width][Lanes::lanes];
  };

  VICINO_DEVICE static const void* source(const Job& job, const Cloud& cloud) {
    return job.pool.features.start_of<typename Lanes::Feature>(cloud);
  }

  VICINO_DEVICE void begin(const Job& job, int query_row, int first_row) {
    Lanes::load_row(job.pool.values, query_row, results_);
    Lanes::for_each([&](int d, int w) { winners_[d][w] = no_index; });
    first_row_ = first_row;
  }

  VICINO_DEVICE int count() const { return count_; }

  VICINO_DEVICE void add(const Job& job, const void* source, const int* indices, int size) {
    count_ += size;
    Lanes::read(job.pool.features, source, indices, size,
                [&](int index, int d, int w, Value value) {
                  if (value == results_[d][w] || value != value)
                    winners_[d][w] = min(winners_[d][w], index);
                });
  }

  VICINO_DEVICE void store(const Job& job, int query_row) {
    if (count_ == 0) return;
    join_lanes();
    write(job, query_row);
  }

  VICINO_DEVICE static void open(Meeting& meeting) {
    if (lane_id() >= Lanes::lanes) return;
    Lanes::for_each([&](int d, int w) { meeting.winners[d][w][lane_id()] = no_index; });
  }

  VICINO_DEVICE void bring_to(Meeting& meeting) {
    if (count_ == 0) return;
    join_lanes();
    if (lane_id() >= Lanes::lanes) return;
    Lanes::for_each(
        [&](int d, int w) { atomicMin(&meeting.winners[d][w][lane_id()], winners_[d][w]); });
  }

  VICINO_DEVICE void store(const Meeting& meeting, const Job& job, int query_row) {
    Lanes::for_each(
        [&](int d, int w) { winners_[d][w] = meeting.winners[d][w][lane_id() % Lanes::lanes]; });
    write(job, query_row);
  }

 private:
  VICINO_DEVICE void join_lanes() {
    Lanes::join(winners_, [](int a, int b) { return min(a, b); });
  }

  VICINO_DEVICE void write(const Job& job, int query_row) const {
    if (lane_id() >= Lanes::lanes) return;
    Value terms[Lanes::depth][Lanes::width];
    Lanes::load_row(job.gradient, query_row, terms);
    Lanes::for_each([&](int d, int w) {
      if (!Lanes::in_row(d) || winners_[d][w] == no_index || terms[d][w] == 0) return;
      const i64 row = first_row_ + winners_[d][w];
      scatter<config.scatter()>(job.scatter, row * config.rows.channels + Lanes::channel(d) + w,
                                terms[d][w]);
    });
  }

  Value results_[Lanes::depth][Lanes::width];
  int winners_[Lanes::depth][Lanes::width];
  int first_row_;
  int count_ = 0;
};

// For sums and means: every point of the ball gets the same share.
template <CollectorConfig config>
class SumGradient {
  using Lanes = RowLanes<config.rows>;
  using Value = typename Lanes::Value;

 public:
  using Job = GradientJob;

  struct Meeting {};  // the pieces of a query have nothing to tell each other

  VICINO_DEVICE static const void* source(const Job&, const Cloud&) { return nullptr; }

  VICINO_DEVICE void begin(const Job& job, int query_row, int first_row) {
    Lanes::load_row(job.gradient, query_row, terms_);
    if constexpr (config.rows.reduction == Reduction::mean) {
      const auto points = static_cast<Value>(job.pool.counts[query_row]);
      Lanes::for_each([&](int d, int w) { terms_[d][w] /= points; });
    }
    first_row_ = first_row;
  }

  VICINO_DEVICE int count() const { return count_; }

  VICINO_DEVICE void add(const Job& job, const void*, const int* indices, int size) {
    count_ += size;
    for (int i = lane_id() / Lanes::lanes; i < size; i += Lanes::rows_at_once) {
      const i64 start = i64{first_row_ + indices[i]} * config.rows.channels;
      VICINO_UNROLL
      for (int d = 0; d < Lanes::depth; ++d) {
        if (!Lanes::in_row(d)) continue;
        scatter<config.scatter()>(job.scatter, start + Lanes::channel(d), terms_[d]);
      }
    }
  }

  VICINO_DEVICE void store(const Job&, int) {}
  VICINO_DEVICE static void open(Meeting&) {}
  VICINO_DEVICE void bring_to(Meeting&) {}
  VICINO_DEVICE void store(const Meeting&, const Job&, int) {}

 private:
  Value terms_[Lanes::depth][Lanes::width];
  int first_row_;
  int count_ = 0;
};

}  // namespace vicino::kernels
