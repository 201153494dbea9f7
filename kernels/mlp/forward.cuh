// A forward pass. A layer that takes the batch's statistics costs one, which computes the layers
// before it again. The last layer's also finds the maxima: its norm and its activation keep or
// reverse the order of its sums, so they need only meet the winner.
#pragma once

#include "mlp/parts.cuh"

namespace vicino::kernels {

// For each filter: an origin, the sums of the steps from it and of their squares, and their number.
// The origin is one of the filter's own sums, so nothing cancels however far those are from 0.
template <class Unit>
VICINO_DEVICE void add_moments(FilterSums& moments, Unit& sums, const RowTable& table) {
  float steps[2] = {}, squares[2] = {}, count = 0;
  VICINO_UNROLL
  for (int half = 0; half < 2; ++half) {
    float (&totals)[4] = moments.fragments[0][half];
    if (totals[3] == 0) totals[0] = sums.at(half, 0, 0);
  }
  sums.for_each([&](int half, int granule, int i, float sum) {
    const float copies = table.copies[Unit::column(granule, i)];
    const float step = sum - moments.fragments[0][half][0];
    steps[half] += copies * step;
    squares[half] = fmaf(copies * step, step, squares[half]);
    if (half == 0) count += copies;
  });
  VICINO_UNROLL
  for (int half = 0; half < 2; ++half) {
    float (&totals)[4] = moments.fragments[0][half];
    totals[1] += steps[half];
    totals[2] += squares[half];
    totals[3] += count;
  }
}

// The weights of a filter whose order is reversed were packed negated, so the greatest sum wins.
template <MlpPass pass>
class Maxima {
  using PassTeam = Team<pass>;
  using Unit = typename PassTeam::Unit;
  using Key = MaximumKey<pass.kind.winners>;
  using Word = typename Key::Word;
  static constexpr int layer = pass.layer();
  static constexpr int granules = unit_size / granule_rows;

 public:
  VICINO_DEVICE explicit Maxima(const PassTeam& team) : team_(team) {
    const int* queries = team.table().queries;
    const int next = (lane_id() + 1) % granules * granule_rows;
    ends_ = ballot(next == 0 || queries[next - granule_rows] != queries[next]);
  }

  VICINO_DEVICE void add(int unit, Unit& sums) const {
    const int first_row = team_.tile_number() * unit_size + Unit::column(0, 0);
    float best[2] = {-infinity<float>(), -infinity<float>()};
    int winners[2] = {};
    int start = 0;
    VICINO_UNROLL
    for (int granule = 0; granule < granules; ++granule) {
      VICINO_UNROLL
      for (int n = 0; n < 4; ++n) {
        const int half = n / 2;
        const int more = granule * granule_rows + n % 2;
        const float sum = sums.at(half, granule, n % 2);
        if constexpr (pass.single) {
          const Word key = Key::of(max_or_nan(sum, best[half]), first_row + more);
          send(key, Unit::column(granule, n % 2), unit, half);
        } else {
          if (!(sum <= best[half])) winners[half] = more;
          best[half] = max_or_nan(best[half], sum);
        }
      }
      if (pass.single || (ends_ >> granule & 1) == 0) continue;
      end_group(Key::of(best[0], first_row + winners[0]), Key::of(best[1], first_row + winners[1]),
                granule, unit);
      start = (granule + 1) * granule_rows;
      best[0] = best[1] = -infinity<float>();
      winners[0] = winners[1] = start;
    }
  }

 private:
  // Four lanes share two filters. The even ones collect the upper, and the odd ones the lower.
  VICINO_DEVICE void end_group(Word upper, Word lower, int granule, int unit) const {
    const int half = lane_id() % 2;
    Word key = max(half == 0 ? upper : lower, from_partner(half == 0 ? lower : upper, 1));
    key = max(key, from_partner(key, 2));
    if (lane_id() % 4 < 2) send(key, granule * granule_rows, unit, half);
  }

  VICINO_DEVICE void send(Word key, int row, int unit, int half) const {
    constexpr int filters = pass.shape.filters[layer];
    if (!PassTeam::template has_filter<layer>(unit, half)) return;
    const i64 at = i64{team_.table().queries[row]} * filters + PassTeam::filter(unit, half);
    atomicMax(static_cast<Word*>(team_.params.maxima) + at, key);
  }

  const PassTeam& team_;
  u32 ends_;  // a bit for each granule that is the last of its group in this tile
};

template <MlpPass pass>
VICINO_DEVICE void mlp_forward(const MlpParams& params) {
  constexpr int layer = pass.layer();
  Team<pass> team(params);
  FilterParts<pass, pass.units()> moments(team, params.norm_parts);
  team.for_each_tile([&] {
    const int inputs = team.template stages<layer>().inputs;
    team.prefetch();
    const Maxima<pass> maxima(team);
    const auto sums_of = [&](int unit) {
      auto sums = team.template sums<layer>(unit, inputs);
      if constexpr (pass.pools) maxima.add(unit, sums);
      return sums;
    };
    if constexpr (pass.batch) {
      moments.update([&](int unit, FilterSums& totals) {
        auto sums = sums_of(unit);
        add_moments(totals, sums, team.table());
      });
    } else {
      team.template for_each_own_unit<pass.units()>([&](int, int unit) { sums_of(unit); });
    }
  });
  if constexpr (pass.batch) moments.finish();
}

}  // namespace vicino::kernels
