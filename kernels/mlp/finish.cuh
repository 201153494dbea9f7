// What comes between the passes and after them. Like prepare.cuh, it reads its sizes at run time.
#pragma once

#include "gather/scatter.cuh"
#include "mlp/elements.cuh"
#include "ptx/warp.cuh"

namespace vicino::kernels {

// A block has one filter. Its first thread gets the totals of `terms_of(part)` over all threads
// that had that filter in the last pass.
template <class TermsOf>
VICINO_DEVICE Pack<double, 4> add_filter_parts(const MlpParams& params, TermsOf terms_of) {
  __shared__ Pack<double, 4> of_warps[mlp_threads / 32];
  const int units = units_for(params.mlp.shape.filters[params.layer]);
  const int unit = blockIdx.x / unit_size;
  const int line = blockIdx.x % unit_size;
  const Floats4* first = params.norm_parts + (2 * unit + line / 8 % 2) * group_threads +
                         line / 16 * 32 + line % 8 * 4 + threadIdx.x % 4;
  Pack<double, 4> totals{};
  const auto add = [&](const Pack<double, 4>& terms) {
    VICINO_UNROLL
    for (int i = 0; i < 3; ++i) totals.at[i] += terms.at[i];
  };
  follow_previous_kernel();
#pragma unroll 4
  for (int part = threadIdx.x / 4; part < params.parts; part += mlp_threads / 4)
    add(terms_of(first[i64{part} * units * 2 * group_threads]));
  for (int flip = 16; flip > 0; flip /= 2) {
    add({from_partner(totals.at[0], flip), from_partner(totals.at[1], flip),
         from_partner(totals.at[2], flip)});
  }
  if (lane_id() == 0) of_warps[threadIdx.x / 32] = totals;
  __syncthreads();
  for (int warp = 1; threadIdx.x == 0 && warp < mlp_threads / 32; ++warp) add(of_warps[warp]);
  return totals;
}

template <MlpKind kind>
VICINO_DEVICE void mlp_statistics(const MlpParams& params) {
  const MlpShape& shape = params.mlp.shape;
  const int layer = params.layer, filter = blockIdx.x;
  const LayerNorms norms = params.mlp.norms(layer);
  Norm& result = params.norms[shape.first_norm(layer) + filter];
  const auto totals = add_filter_parts(params, [](Floats4 part) {
    const double origin = part.at[0], steps = part.at[1], count = part.at[3];
    return Pack<double, 4>{count, count * origin + steps,
                           (count * origin + 2 * steps) * origin + part.at[2]};
  });
  if (threadIdx.x > 0) return;
  const double count = totals.at[0];
  const double mean = totals.at[1] / fmax(count, 1.0);
  const double variance = totals.at[2] / fmax(count, 1.0) - mean * mean;
  const float sign = layer == shape.depth - 1 ? norms.direction(filter) : 1;
  result = norms.set_statistics(filter, count, sign * mean, variance < 0 ? 0 : variance);
}

// One of the last layer's filters, for its maxima.
template <MlpKind kind>
struct LastFilter {
  using Key = MaximumKey<kind.winners>;

  const MlpParams& params;
  int filter;
  int layer = params.mlp.shape.depth - 1;
  int filters = params.mlp.shape.filters[layer];
  Norm norm = params.norms[params.mlp.shape.first_norm(layer) + filter];
  float direction = filter < filters ? params.mlp.norms(layer).direction(filter) : 0;
  float slope = params.mlp.slopes[layer];

  // Calls `visit(element, key, sum)`.
  template <class Visit>
  VICINO_DEVICE void for_each_query(int first, int step, Visit visit) const {
    const int queries = filter < filters ? params.groups.all_queries() : 0;
    constexpr int at_once = 4;
    for (; first < queries; first += at_once * step) {
      const auto element = [&](int i) { return i64{first + i * step} * filters + filter; };
      typename Key::Word keys[at_once] = {};
      VICINO_UNROLL
      for (int i = 0; i < at_once; ++i) {
        if (first + i * step < queries)
          keys[i] = static_cast<const typename Key::Word*>(params.maxima)[element(i)];
      }
      VICINO_UNROLL
      for (int i = 0; i < at_once; ++i) {
        if (first + i * step < queries) visit(element(i), keys[i], direction * Key::sum(keys[i]));
      }
    }
  }
};

// blockIdx.y is the unit.
template <MlpKind kind>
VICINO_DEVICE void mlp_values(const MlpParams& params) {
  using T = Stored<kind.type>;
  constexpr int queries = mlp_threads / unit_size;
  follow_previous_kernel();
  const LastFilter<kind> last{params,
                              static_cast<int>(blockIdx.y * unit_size + threadIdx.x % unit_size)};
  last.for_each_query(blockIdx.x * queries + threadIdx.x / unit_size, gridDim.x * queries,
                      [&](i64 element, auto key, float sum) {
                        const float value =
                            key == 0 ? 0 : rectify(normed(last.norm, sum), last.slope);
                        static_cast<T*>(params.values)[element] = narrow<T>(value);
                      });
}

// Takes the values' gradient through the last activation. A block leaves the norm's two sums as a
// team would for the unit blockIdx.y.
template <MlpKind kind>
VICINO_DEVICE void mlp_winners(const MlpParams& params) {
  const int half = threadIdx.x / group_threads, thread = threadIdx.x % group_threads;
  follow_previous_kernel();
  const LastFilter<kind> last{params,
                              static_cast<int>(blockIdx.y) * unit_size + line_of(thread, half)};
  Floats4 totals{};
  last.for_each_query(
      4 * blockIdx.x + thread % 4, 4 * gridDim.x, [&](i64 element, auto key, float sum) {
        const float maximum = widen(static_cast<const Stored<kind.type>*>(params.values)[element]);
        const float gradient = through_rectifier(maximum, normed(last.norm, sum), last.slope);
        params.winners[element] = {MaximumKey<true>::row(key), gradient};
        if (key == 0) return;
        totals.at[0] += gradient;
        totals.at[1] = fmaf(gradient, sum - last.norm.mean, totals.at[1]);
      });
  params.norm_parts[(blockIdx.x * gridDim.y + blockIdx.y) * mlp_threads + threadIdx.x] = totals;
}

template <MlpKind kind>
VICINO_DEVICE void mlp_norm_gradient(const MlpParams& params) {
  const LayerNorms norms = params.mlp.norms(params.layer);
  const auto totals = add_filter_parts(
      params, [](Floats4 part) { return Pack<double, 4>{part.at[0], part.at[1]}; });
  if (threadIdx.x > 0) return;
  params.norm_slopes[blockIdx.x] =
      norms.through_norm(blockIdx.x, totals.at[0], totals.at[1], params.of_parameters);
}

// A block has one warp's quad of a unit, and its warps share the teams' parts.
template <MlpKind kind>
VICINO_DEVICE void mlp_weight_gradient(const MlpParams& params) {
  constexpr int warps = adding_threads / 32;
  __shared__ Floats4 of_warps[warps][32];
  const int warp = threadIdx.x / 32;
  const int number = blockIdx.x * 32 + lane_id();
  Floats4 total{};
  const auto add = [&](Floats4 part) {
    VICINO_UNROLL
    for (int i = 0; i < 4; ++i) total.at[i] += part.at[i];
  };
  follow_previous_kernel();
  const int used = blockDim.x / 32;
#pragma unroll 8
  for (int part = warp; part < params.parts; part += used)
    add(params.weight_parts[i64{part} * gridDim.x * 32 + number]);
  of_warps[warp][lane_id()] = total;
  __syncthreads();
  if (warp > 0) return;
#pragma unroll 4
  for (int other = 1; other < used; ++other) add(of_warps[other][lane_id()]);

  const MlpShape& shape = params.mlp.shape;
  const int layer = params.layer;
  const int across = units_for(shape.places(layer));
  const int thread = number % group_threads;
  const int quad = number / group_threads % unit_quads;
  const int unit = number / group_threads / unit_quads;
  float* gradient = params.of_parameters + shape.first_parameter(layer);
  VICINO_UNROLL
  for (int i = 0; i < 4; ++i) {
    const int filter = unit / across * unit_size + line_of(thread, i / 2);
    const int column =
        shape.column_of(layer, unit % across * unit_size + 8 * quad + thread % 4 * 2 + i % 2);
    if (filter < shape.filters[layer] && column >= 0)
      gradient[i64{filter} * shape.channels(layer) + column] = total.at[i];
  }
}

template <MlpKind kind>
VICINO_DEVICE void mlp_input_gradients(const MlpParams& params) {
  const MlpShape& shape = params.mlp.shape;
  const InputSums& sums = params.inputs;
  const int points = params.groups.all_points(), queries = params.groups.all_queries();
  follow_previous_kernel();
  // A warp takes a row, or eight rows of coordinates.
  const auto write = [&](const AnyFloats& to, i64 rows, int columns, i64 first, i64 pitch) {
    const int shift = columns <= 4 ? 2 : 5;
    const i64 thread = i64{blockIdx.x} * mlp_threads + threadIdx.x;
    if (to.data == nullptr) return;
    for (i64 row = thread >> shift; row < rows; row += gridDim.x * (mlp_threads >> shift)) {
      for (int column = thread & ((1 << shift) - 1); column < columns; column += 128) {
        float totals[4];
        VICINO_UNROLL
        for (int i = 0; i < 4; ++i) {
          totals[i] = total_of<kind.sums()>(
              params.scatter, first + row * pitch + min(column + 32 * i, columns - 1));
        }
        VICINO_UNROLL
        for (int i = 0; i < 4; ++i) {
          if (column + 32 * i < columns) to.set(row * columns + column + 32 * i, totals[i]);
        }
      }
    }
  };
  const i64 point_pitch = sums.point_start(shape, 1), query_pitch = sums.query_start(shape, 0, 1);
  const i64 first_query = sums.point_start(shape, points);
  const InputGradients& to = params.of_inputs;
  write(to.features, points, shape.features, 0, point_pitch);
  write(to.points, points, 3, sums.point_features(shape), point_pitch);
  write(to.query_features, queries, shape.query_features, first_query, query_pitch);
  write(to.queries, queries, 3, first_query + sums.query_features(shape), query_pitch);
}

}  // namespace vicino::kernels
