// The collectors of ball_pool's gradient. They search again, so the forward pass keeps no list of
// neighbours.
#pragma once

#include "points/row_pool.cuh"
#include "points/scatter.cuh"

namespace vicino::kernels {

// For the reversed search, in which each point finds the queries whose balls it is in.
template <RowConfig config>
class ShareFetcher : public RowPool<config.summed()> {
  using Pool = RowPool<config.summed()>;
  using Lanes = RowLanes<config>;
  using Feature = typename Lanes::Feature;
  using Value = typename Lanes::Value;

 public:
  using Job = FetchJob;

  VICINO_DEVICE static const void* source(const Job& job, const Cloud& cloud) {
    return static_cast<const Feature*>(job.gradient) + i64{cloud.first_row} * config.channels;
  }

  VICINO_DEVICE void begin(const Job&, int row, int first_query) {
    row_ = row;
    first_query_ = first_query;
  }

  VICINO_DEVICE void add(const Job& job, const void* source, const int* indices, int size) {
    this->count_ += size;
    if constexpr (adds(config.reduction)) {
      add_shares(job.counts + first_query_, source, indices, size);
    } else {
      add_wins(job.winners + i64{first_query_} * config.channels + Lanes::channel(0),
               static_cast<const Feature*>(source) + Lanes::channel(0), indices, size);
    }
  }

  VICINO_DEVICE void store(const Job& job, int row) { Pool::store({.values = job.sums}, row); }

  VICINO_DEVICE void store(const typename Pool::Meeting& meeting, const Job& job, int row) {
    Pool::store(meeting, {.values = job.sums}, row);
  }

 private:
  VICINO_DEVICE void add_shares(const int* counts, const void* source, const int* indices,
                                int size) {
    Lanes::read({}, source, indices, size, [&](int index, int d, int w, Value value) {
      const bool mean = config.reduction == Reduction::mean;
      const Value share = mean ? reciprocal(static_cast<Value>(__ldg(counts + index))) : 1;
      this->values_[d][w] = fma(value, share, this->values_[d][w]);
    });
  }

  VICINO_DEVICE void add_wins(const int* winners, const Feature* gradient, const int* indices,
                              int size) {
    using Vector = typename Lanes::Vector;
    using Winners = Pack<int, Lanes::width>;
    constexpr int step = Lanes::lanes * Lanes::width;
#pragma unroll 1
    for (int first = lane_id() / Lanes::lanes; first < size;
         first += config.in_flight * Lanes::rows_at_once) {
      Winners rows[config.in_flight][Lanes::depth] = {};
      Vector terms[config.in_flight][Lanes::depth] = {};
      VICINO_UNROLL
      for (int i = 0; i < config.in_flight; ++i) {
        // Reading the last query again is cheaper than a guard on each load.
        const int query = indices[min(first + i * Lanes::rows_at_once, size - 1)];
        VICINO_UNROLL
        for (int d = 0; d < Lanes::depth; ++d) {
          if (!Lanes::in_row(d)) continue;
          rows[i][d] = *reinterpret_cast<const Winners*>(
              global_row<config.channels>(winners, query) + d * step);
          terms[i][d] = *reinterpret_cast<const Vector*>(
              global_row<config.channels>(gradient, query) + d * step);
        }
      }
      VICINO_UNROLL
      for (int i = 0; i < config.in_flight; ++i) {
        const int mine = first + i * Lanes::rows_at_once < size ? row_ : -1;
        Lanes::for_each([&](int d, int w) {
          if (rows[i][d].at[w] == mine) this->values_[d][w] += widen(terms[i][d].at[w]);
        });
      }
    }
  }

  int row_;
  int first_query_;
};

// Adds a query's share to each of its points, with atomics.
template <CollectorConfig config>
class ShareSender {
  using Lanes = RowLanes<config.rows>;
  using Value = typename Lanes::Value;

 public:
  using Job = SendJob;

  struct Meeting {};  // the pieces of a query have nothing to tell each other

  VICINO_DEVICE static const void* source(const Job&, const Cloud&) { return nullptr; }

  VICINO_DEVICE void begin(const Job& job, int query_row, int first_row) {
    Lanes::load_row(job.gradient, query_row, terms_);
    if constexpr (config.rows.reduction == Reduction::mean) {
      const auto points = static_cast<Value>(job.counts[query_row]);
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
