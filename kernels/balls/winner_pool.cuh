// The collector of a maximum or minimum that will need a gradient. Beside each result it writes the
// argmax, or winner: the lowest row that holds the result or a NaN. +0 and -0 count as equal.
#pragma once

#include "balls/row_pool.cuh"

namespace vicino::kernels {

template <RowConfig config>
class WinnerPool : public RowPool<config> {
  using Pool = RowPool<config>;
  using Lanes = RowLanes<config>;
  using Value = typename Lanes::Value;
  using Pool::count_;
  using Pool::values_;

 public:
  using Tensors = PoolTensors;

  struct Partials {
    typename Pool::Partials pool;
    i64 keys[Lanes::depth][Lanes::width][Lanes::lanes];
  };

  VICINO_DEVICE void begin(const Tensors&, int, int first_row) {
    Lanes::for_each([&](int d, int w) { winners_[d][w] = no_index; });
    first_row_ = first_row;
  }

  // Reading the rows again from the cache takes fewer instructions than one pass would.
  VICINO_DEVICE void add(const Tensors& tensors, const void* source, const int* indices, int size) {
    forget_beaten([&] { Pool::add(tensors, source, indices, size); });
    const auto find = [&](auto wins) {
      Lanes::read(tensors.features, source, indices, size,
                  [&](int index, int d, int w, Value value) {
                    if (wins(value, values_[d][w])) winners_[d][w] = min(winners_[d][w], index);
                  });
    };
    find([](Value value, Value result) { return value == result; });
    bool any_nan = false;
    Lanes::for_each([&](int d, int w) { any_nan |= values_[d][w] != values_[d][w]; });
    if (ballot(any_nan) != 0) find([](Value value, Value) { return value != value; });
  }

  VICINO_DEVICE void store(const Tensors& tensors, int query_row) {
    if (count_ > 0) join_lanes();
    Pool::write(tensors, query_row);
    write(tensors, query_row);
  }

  VICINO_DEVICE static void open(Partials& partials) {
    Pool::open(partials.pool);
    if (lane_id() >= Lanes::lanes) return;
    const i64 none = key_of(Pool::Op::identity(), no_index);
    Lanes::for_each([&](int d, int w) { partials.keys[d][w][lane_id()] = none; });
  }

  VICINO_DEVICE void merge_into(Partials& partials) {
    if (count_ == 0) return;
    join_lanes();
    Pool::merge_into(partials.pool);
    if (lane_id() >= Lanes::lanes) return;
    Lanes::for_each([&](int d, int w) {
      atomicMax(&partials.keys[d][w][lane_id()], key_of(values_[d][w], winners_[d][w]));
    });
  }

  VICINO_DEVICE void store(const Partials& partials, const Tensors& tensors, int query_row) {
    Pool::store(partials.pool, tensors, query_row);
    Lanes::for_each([&](int d, int w) {
      winners_[d][w] = no_index - static_cast<int>(partials.keys[d][w][lane_id() % Lanes::lanes]);
    });
    write(tensors, query_row);
  }

 private:
  // The winner has the greatest key. A double would not fit, so float64 queries are never split.
  VICINO_DEVICE static i64 key_of(float value, int index) {
    const i64 rank = Reducer<config.reduction, float>::to_shared(value == 0 ? 0 : value);
    return rank << 32 | (no_index - index);
  }

  template <class Change>
  VICINO_DEVICE void forget_beaten(Change change) {
    Value before[Lanes::depth][Lanes::width];
    Lanes::for_each([&](int d, int w) { before[d][w] = values_[d][w]; });
    change();
    Lanes::for_each([&](int d, int w) {
      const Value old = before[d][w];
      if ((old == old) & (old != values_[d][w])) winners_[d][w] = no_index;
    });
  }

  VICINO_DEVICE void join_lanes() {
    if constexpr (Lanes::rows_at_once > 1) forget_beaten([&] { Pool::join_lanes(); });
    Lanes::join(winners_, [](int a, int b) { return min(a, b); });
  }

  VICINO_DEVICE void write(const Tensors& tensors, int query_row) const {
    int* row = tensors.winners + i64{query_row} * config.channels;
    VICINO_UNROLL
    for (int d = 0; d < Lanes::depth; ++d) {
      Pack<int, Lanes::width> rows;
      VICINO_UNROLL
      for (int w = 0; w < Lanes::width; ++w) {
        rows.at[w] = count_ > 0 ? first_row_ + winners_[d][w] : no_index;
      }
      if (lane_id() < Lanes::lanes && Lanes::in_row(d)) {
        *reinterpret_cast<decltype(rows)*>(row + Lanes::channel(d)) = rows;
      }
    }
  }

  int winners_[Lanes::depth][Lanes::width];
  int first_row_;
};

}  // namespace vicino::kernels
