// Sums over all rows, of which each team leaves a part. A later kernel adds them in a fixed order.
#pragma once

#include "mlp/team.cuh"

namespace vicino::kernels {

// What a thread adds up over all its team's tiles: a `Value` of `quads` loads for each of its
// group's units. It is `held` in registers until the end, or else lives in global memory.
template <class PassTeam, class Value, int quads, int units, bool held>
class Parts {
 public:
  VICINO_DEVICE Parts(const PassTeam& team, Floats4* parts)
      : team_(team),
        first_quad_(parts + i64{team.number} * units * quads * group_threads +
                    threadIdx.x % group_threads) {}

  // Calls `add(unit, value)`.
  template <class Add>
  VICINO_DEVICE void update(Add add) {
    team_.template for_each_own_unit<units, held>([&](int turn, int unit) {
      if constexpr (held) {
        add(unit, held_[turn]);
      } else {
        Value value{};
        if (started_) move<false>(unit, value);
        add(unit, value);
        move<true>(unit, value);
      }
    });
    started_ = true;
  }

  VICINO_DEVICE void finish() {
    if (!held && started_) return;
    team_.template for_each_own_unit<units, held>(
        [&](int turn, int unit) { move<true>(unit, held_[held ? turn : 0]); });
  }

 private:
  template <bool out>
  VICINO_DEVICE void move(int unit, Value& value) const {
    VICINO_UNROLL
    for (int q = 0; q < quads; ++q) {
      Floats4* part = first_quad_ + (unit * quads + q) * group_threads;
      float (&quad)[4] = value.fragments[0][q];
      if constexpr (out) {
        *part = {quad[0], quad[1], quad[2], quad[3]};
      } else {
        const Floats4 loaded = *part;
        VICINO_UNROLL
        for (int i = 0; i < 4; ++i) quad[i] = loaded.at[i];
      }
    }
  }

  const PassTeam& team_;
  Floats4* first_quad_;
  bool started_ = false;
  Value held_[held ? ceil_div(units, PassTeam::layout.groups) : 1] = {};
};

// Up to four numbers for each of a thread's two filters.
struct FilterSums {
  float fragments[1][2][4];
};

template <MlpPass pass, int units>
using FilterParts = Parts<Team<pass>, FilterSums, 2, units, units <= 2 * pass.layout.groups>;

}  // namespace vicino::kernels
