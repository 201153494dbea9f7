// The collectors of ball_pool's gradient. They search again, so the forward pass keeps no list of
// neighbours.
#pragma once

#include "balls/row_pool.cuh"
#include "gather/scatter.cuh"

namespace vicino::kernels {

// Gathers the gradient, without atomics: each point searches for the queries whose balls hold it.
template <RowConfig config>
class ShareFetcher : public RowPool<config.summed()> {
  using Pool = RowPool<config.summed()>;
  using Lanes = RowLanes<config>;
  using Feature = typename Lanes::Feature;
  using Value = typename Lanes::Value;

 public:
  using Tensors = FetchTensors;

  VICINO_DEVICE static const void* source(const Tensors& tensors, const Cloud& cloud) {
    return static_cast<const Feature*>(tensors.gradient) + i64{cloud.first_row} * config.channels;
  }

  VICINO_DEVICE void begin(const Tensors&, int row, int first_query) {
    row_ = row;
    first_query_ = first_query;
  }

  VICINO_DEVICE void add(const Tensors& tensors, const void* source, const int* indices, int size) {
    this->count_ += size;
    if constexpr (adds(config.reduction)) {
      add_shares(tensors.counts + first_query_, source, indices, size);
    } else {
      add_wins(tensors.winners + i64{first_query_} * config.channels + Lanes::channel(0),
               static_cast<const Feature*>(source) + Lanes::channel(0), indices, size);
    }
  }

  VICINO_DEVICE void store(const Tensors& tensors, int row) {
    Pool::store({.values = tensors.sums}, row);
  }

  VICINO_DEVICE void store(const typename Pool::Partials& partials, const Tensors& tensors,
                           int row) {
    Pool::store(partials, {.values = tensors.sums}, row);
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

// Scatters the gradient: a query adds its share to each of its points, with atomics.
template <CollectorConfig config>
class ShareSender {
  using Lanes = RowLanes<config.rows>;
  using Value = typename Lanes::Value;

 public:
  using Tensors = SendTensors;

  struct Partials {};  // the pieces of a query have nothing to tell each other

  VICINO_DEVICE static const void* source(const Tensors&, const Cloud&) { return nullptr; }

  VICINO_DEVICE void begin(const Tensors& tensors, int query_row, int first_row) {
    Lanes::load_row(tensors.gradient, query_row, terms_);
    if constexpr (config.rows.reduction == Reduction::mean) {
      const auto points = static_cast<Value>(tensors.counts[query_row]);
      Lanes::for_each([&](int d, int w) { terms_[d][w] /= points; });
    }
    first_row_ = first_row;
  }

  VICINO_DEVICE int count() const { return count_; }

  VICINO_DEVICE void add(const Tensors& tensors, const void*, const int* indices, int size) {
    count_ += size;
    for (int i = lane_id() / Lanes::lanes; i < size; i += Lanes::rows_at_once) {
      const i64 start = i64{first_row_ + indices[i]} * config.rows.channels;
      VICINO_UNROLL
      for (int d = 0; d < Lanes::depth; ++d) {
        if (!Lanes::in_row(d)) continue;
        scatter<config.scatter()>(tensors.scatter, start + Lanes::channel(d), terms_[d]);
      }
    }
  }

  VICINO_DEVICE void store(const Tensors&, int) {}
  VICINO_DEVICE static void open(Partials&) {}
  VICINO_DEVICE void merge_into(Partials&) {}
  VICINO_DEVICE void store(const Partials&, const Tensors&, int) {}

 private:
  Value terms_[Lanes::depth][Lanes::width];
  int first_row_;
  int count_ = 0;
};

}  // namespace vicino::kernels
