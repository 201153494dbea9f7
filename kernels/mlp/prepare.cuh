// What comes before the passes: packed weights and features, norms, and the list of rows. Sizes are
// read at run time, so one program serves every MLP of a type.
#pragma once

#include "mlp/elements.cuh"
#include "mlp/list.cuh"

namespace vicino::kernels {

// In the order that weights_times reads. `number` counts the chunks of all matrices.
template <MlpKind kind>
VICINO_DEVICE void pack_weights(const MlpParams& params, int number) {
  constexpr int chunk = chunk_bytes / size_of(kind.type);
  constexpr int word = chunk / 4;
  const MlpShape& shape = params.mlp.shape;
  auto* packed = reinterpret_cast<uint4*>(params.weights) + number;
  int layer = 0;
  bool transposed = false;
  for (int chunks; number >= (chunks = shape.packed_bytes(layer, transposed) / chunk_bytes);) {
    number -= chunks;
    if (++layer < shape.depth) continue;
    if (transposed || !params.backward) return;
    layer = 0;
    transposed = true;
    packed = reinterpret_cast<uint4*>(params.transposed) + number;
  }
  const int filters = shape.filters[layer];
  const int channels = shape.channels(layer);
  const u32 slices = shape.slices_for(transposed ? filters : shape.places(layer));
  const bool pools = !params.backward && layer == shape.depth - 1;
  const float* weight = params.mlp.weight(layer);
  const float* gains = weight + i64{filters} * channels;
  const int thread = number % group_threads;
  const int slice = number / group_threads % slices;
  const int unit = number / group_threads / slices;

  // Padding reads the first weight, so that no load waits behind a branch.
  const auto weight_at = [&](int i) {
    int line = line_of(thread, i / word % 2);
    int k = i / word / 2 * chunk + thread % 4 * word + i % word;
    if constexpr (kind.multiplier == Multiplier::fma) {
      line = thread % unit_size;
      k = thread / unit_size * chunk + i;
    }
    if (transposed && layer == 0) line = line / 16 * 16 + line % 8 * 2 + line / 8 % 2;
    line += unit * unit_size;
    k += slice * 2 * chunk;
    const int filter = transposed ? k : line;
    const int column = shape.column_of(layer, transposed ? line : k);
    const bool exists = (filter < filters) & (column >= 0);
    const float value = weight[exists ? i64{filter} * channels + column : 0];
    const bool flips = pools & (gains[exists ? filter : 0] < 0);
    return exists ? (flips ? -value : value) : 0;
  };
  follow_previous_kernel();
  *packed = rounded_chunk<kind>(weight_at);
}

VICINO_DEVICE void set_norm(const MlpParams& params, int number) {
  const MlpWeights& mlp = params.mlp;
  int layer = 0, filter = number;
  for (int norms; filter >= (norms = round_up(mlp.shape.filters[layer], unit_size));
       filter -= norms) {
    if (++layer == mlp.shape.depth) return;
  }
  const LayerNorms norms = mlp.norms(layer);
  follow_previous_kernel();
  Norm of_filter{};
  if (filter < norms.filters)
    of_filter = params.backward ? norms.norm(filter) : norms.use_running_statistics(filter);
  params.norms[number] = of_filter;
}

// A job's threads share the numbers under `count`.
struct JobThread {
  int number, of;

  template <class Visit>
  VICINO_DEVICE void for_each(i64 count, Visit visit) const {
    follow_previous_kernel();
    for (i64 i = number; i < count; i += of) visit(i);
  }
};

template <MlpKind kind>
VICINO_DEVICE void copy_features(const ChunkedRows& features, int rows, int channels,
                                 JobThread thread) {
  constexpr int chunk = chunk_bytes / size_of(kind.type);
  const FeatureRows& source = features.given;
  const int chunks = ceil_div(channels, chunk);
  thread.for_each(i64{rows} * chunks, [&](i64 number) {
    const auto row = static_cast<int>(number / chunks);
    const int first = static_cast<int>(number - i64{row} * chunks) * chunk;
    const i64 start = source.start_of(row);
    const auto copy = [&](Type type) {
      const auto value_at = [&](int i) {
        const i64 at = start + min(first + i, channels - 1) * source.column_stride;
        const float value = AnyFloats{source.values.data, type}.get(at);
        return first + i < channels ? value : 0;
      };
      if (features.unrounded) {
        for (int i = 0; i < chunk; ++i)
          static_cast<float*>(features.chunks)[number * chunk + i] = value_at(i);
      } else {
        static_cast<uint4*>(features.chunks)[number] = rounded_chunk<kind>(value_at);
      }
    };
    source.values.type == Type::float32 ? copy(Type::float32) : copy(source.values.type);
  });
}

// Every job has blocks of its own, since each takes a few loads' time however small it is.
template <MlpKind kind>
VICINO_DEVICE void mlp_prepare(const MlpParams& params) {
  const MlpShape& shape = params.mlp.shape;
  const Groups& groups = params.groups;
  const PrepareJobs& jobs = params.jobs;
  JobThread thread{static_cast<int>(blockIdx.x * mlp_threads + threadIdx.x), 0};
  const auto is_in = [&](int blocks) {
    thread.number -= thread.of;
    thread.of = blocks * mlp_threads;
    return thread.number < thread.of;
  };
  if (is_in(jobs.listing)) {
    follow_previous_kernel();
    count_granules(params);
  } else if (is_in(jobs.weights)) {
    pack_weights<kind>(params, thread.number);
  } else if (is_in(jobs.norms)) {
    set_norm(params, thread.number);
  } else if (is_in(jobs.features)) {
    copy_features<kind>(params.features, groups.all_points(), shape.features, thread);
  } else if (is_in(jobs.query_features)) {
    copy_features<kind>(params.query_features, groups.all_queries(), shape.query_features, thread);
  } else if (is_in(jobs.maxima)) {
    thread.for_each(i64{groups.all_queries()} * shape.filters[shape.depth - 1], [&](i64 i) {
      static_cast<typename MaximumKey<kind.winners>::Word*>(params.maxima)[i] = 0;
    });
  }
}

}  // namespace vicino::kernels
