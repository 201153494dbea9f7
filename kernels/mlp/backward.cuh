// A backward pass, of which each layer has one, from the last to the first. It computes the
// activations again. The gradient of its norm's result comes from the pass before or, in the last
// layer, enters at each maximum's winner.
#pragma once

#include "gather/scatter.cuh"
#include "mlp/parts.cuh"

namespace vicino::kernels {

template <MlpPass pass>
class Backward {
  using PassTeam = Team<pass>;
  using Unit = typename PassTeam::Unit;
  using T = typename PassTeam::T;
  static constexpr MlpShape shape = pass.shape;
  static constexpr int layer = pass.layer();
  static constexpr int before = layer > 0 ? layer - 1 : 0;
  static constexpr int input_units = pass.squares(layer);
  static constexpr int chunk = shape.chunk();
  static constexpr int unit_chunks = 4 * unit_quads / chunk;

 public:
  VICINO_DEVICE explicit Backward(const MlpParams& params) : params_(params), team_(params) {}

  VICINO_DEVICE void run() {
    Parts<PassTeam, Unit, unit_quads, pass.weight_units(), pass.layout.holds_weights> of_weight(
        team_, params_.weight_parts);
    FilterParts<pass, input_units> of_norm(team_, params_.norm_parts);
    team_.for_each_tile([&] {
      const auto stages = team_.template stages<layer>();
      const int of_sums = team_.template take<pass.units()>();
      team_.template for_each_unit<pass.units()>([&](int, int unit) {
        Unit gradient = through_norm(unit, stages.inputs);
        team_.template store<layer>(gradient, of_sums, unit);
      });
      team_.sync();
      team_.prefetch();

      of_weight.update([&](int unit, Unit& sums) {
        team_.template add_over_rows<layer == 0>(sums, of_sums, unit / input_units, stages.inputs,
                                                 unit % input_units);
      });
      if constexpr (layer > 0) {
        of_norm.update([&](int unit, FilterSums& sums) {
          through_activation(unit, of_sums, stages.before, sums);
        });
      } else if constexpr (pass.inputs.any()) {
        team_.template for_each_own_unit<input_units>(
            [&](int, int unit) { to_inputs(unit, of_sums); });
      }
    });
    of_weight.finish();
    if constexpr (layer > 0) of_norm.finish();
  }

 private:
  // The gradient of one unit of the layer's sums.
  VICINO_DEVICE Unit through_norm(int unit, int inputs) const {
    Norm norms[2];
    NormSlopes slopes[2] = {};
    VICINO_UNROLL
    for (int half = 0; half < 2; ++half) {
      norms[half] = team_.template norm<layer>(unit, half);
      if constexpr (pass.batch) slopes[half] = params_.norm_slopes[PassTeam::filter(unit, half)];
    }
    Unit result;
    if constexpr (pass.batch) {
      result = team_.template sums<layer>(unit, inputs);
      result.for_each([&](int half, int granule, int i, float& sum) {
        sum = -team_.table().copies[Unit::column(granule, i)] *
              fmaf(slopes[half].tilt, sum - norms[half].mean, slopes[half].level);
      });
    }
    if constexpr (pass.pools) {
      add_winners(unit, result);
    } else {
      add_kept(unit, result);
    }
    result.for_each([&](int half, int, int, float& sum) { sum *= norms[half].scale; });
    return result;
  }

  VICINO_DEVICE void add_winners(int unit, Unit& gradient) const {
    constexpr int filters = shape.filters[layer];
    const int first_row = team_.tile_number() * unit_size;
    gradient.for_each([&](int half, int granule, int i, float& sum) {
      const int row = Unit::column(granule, i);
      const i64 query = team_.table().queries[pass.single ? row : granule * granule_rows];
      const int filter = min(PassTeam::filter(unit, half), filters - 1);
      const Winner winner = params_.winners[query * filters + filter];
      sum += winner.row == first_row + row ? winner.gradient : 0;
    });
  }

  // A thread finds there what it left itself, in the pass before.
  VICINO_DEVICE uint4& kept(int unit, int i) const {
    const i64 square = i64{team_.tile_number()} * params_.gradient_units + unit;
    return reinterpret_cast<uint4*>(params_.gradients)[(square * unit_chunks + i) * group_threads +
                                                       threadIdx.x % group_threads];
  }

  VICINO_DEVICE static float& nth(Unit& sums, int n) { return sums.fragments[0][n / 4][n % 4]; }

  VICINO_DEVICE void add_kept(int unit, Unit& gradient) const {
    VICINO_UNROLL
    for (int c = 0; c < unit_chunks; ++c) {
      const auto values = bit_cast<Pack<T, chunk>>(uint4(kept(unit, c)));
      VICINO_UNROLL
      for (int i = 0; i < chunk; ++i) nth(gradient, c * chunk + i) += widen(values.at[i]);
    }
  }

  // The gradient of one unit of the layer's inputs.
  VICINO_DEVICE Unit through_weight(int unit, int of_sums) const {
    constexpr i64 first = shape.first_byte(layer, true);
    return weights_times<pass, shape.slices_for(shape.filters[layer])>(
        params_.transposed + first, unit,
        [&](int step) { return team_.template along_channels<layer + 1>(of_sums, step); });
  }

  // Keeps the gradient of the norm before for the next pass, and adds it to that norm's two sums.
  VICINO_DEVICE void through_activation(int unit, int of_sums, int its_inputs,
                                        FilterSums& totals) const {
    const Norm norms[] = {team_.template norm<before>(unit, 0),
                          team_.template norm<before>(unit, 1)};
    Unit sums = team_.template sums<before>(unit, its_inputs);
    Unit gradient = through_weight(unit, of_sums);
    gradient.for_each([&](int half, int granule, int i, float& of_input) {
      const float sum = sums.at(half, granule, i);
      of_input =
          through_rectifier(of_input, normed(norms[half], sum), team_.template slope<before>());
      float (&total)[4] = totals.fragments[0][half];
      total[0] += of_input;
      total[1] = fmaf(of_input, sum - norms[half].mean, total[1]);
    });
    VICINO_UNROLL
    for (int c = 0; c < unit_chunks; ++c)
      kept(unit, c) = rounded_chunk<pass.kind>([&](int i) { return nth(gradient, c * chunk + i); });
  }

  // The first layer's transposed weight is packed so that a thread's two lines are adjacent places.
  VICINO_DEVICE void to_inputs(int unit, int of_sums) const {
    constexpr InputSums wanted = pass.inputs;
    constexpr int query_place = shape.query_place();
    constexpr int step_place = shape.step_place();
    constexpr int first = wanted.of_features ? 0 : step_place;
    constexpr int end = step_place + wanted.coordinates();
    if ((unit + 1) * unit_size <= first || unit * unit_size >= end) return;
    Unit gradient = through_weight(unit, of_sums);
    const int place = unit * unit_size + Unit::first_row() + lane_id() / 4 * 2;
    if (place < first || place >= end) return;

    constexpr i64 point_width = wanted.point_start(shape, 1);
    constexpr i64 query_width = wanted.query_start(shape, 0, 1);
    constexpr int point_features = wanted.point_features(shape);
    constexpr int query_features = wanted.query_features(shape);
    const i64 first_query = params_.groups.all_points() * point_width;
    const bool is_step = wanted.of_coordinates && place >= step_place;
    const float scale = is_step ? params_.groups.position_scale : 1;
    const auto add = [&](i64 element, float a, float b) {
      const float terms[] = {a, b};
      scatter<pass.kind.sums()>(params_.scatter, element, terms);
    };
    // Read first, since no load may pass an atomic addition.
    int points[unit_quads][2];
    gradient.for_each([&](int, int granule, int i, float) {
      points[granule][i] = team_.table().points[Unit::column(granule, i)];
    });
    gradient.for_each([&](int half, int granule, int i, float upper) {
      const float lower = gradient.at(1, granule, i);
      if (half > 0 || (upper == 0 && lower == 0)) return;
      const int row = Unit::column(granule, i);
      if (place < query_place || is_step) {
        add(points[granule][i] * point_width +
                (is_step ? point_features + place - step_place : place),
            upper * scale, lower * scale);
      }
      if (shape.relative && place < query_place)
        add(first_query + team_.table().queries[row] * query_width + place, -upper, -lower);
      if (step_place + wanted.coordinates() > query_place && place >= query_place) {
        const float signed_scale = is_step ? -scale : 1;
        add(first_query + team_.table().queries[row] * query_width +
                (is_step ? query_features + place - step_place : place - query_place),
            upper * signed_scale, lower * signed_scale);
      }
    });
  }

  const MlpParams& params_;
  PassTeam team_;
};

template <MlpPass pass>
VICINO_DEVICE void mlp_backward(const MlpParams& params) {
  Backward<pass>(params).run();
}

}  // namespace vicino::kernels
