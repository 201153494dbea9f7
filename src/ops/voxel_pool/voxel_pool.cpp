#include "ops/voxel_pool/voxel_pool.hpp"

#include <bit>

#include "cpu/buffer.hpp"
#include "cpu/parallel.hpp"
#include "cpu/voxel_loops.hpp"
#include "points/gpu_scatter.hpp"

namespace vicino {

using namespace kernels;

ops::VoxelPool::VoxelPool(const Args<TensorView>& args) : with_winners(args.with_winners) {
  TensorView features = args.features;
  TensorView voxel_of_point = args.voxel_of_point;
  if (features.rank == 3 && features.shape[0] == voxel_of_point.shape[0]) {
    features = without_batch(features, 2, "features");
    voxel_of_point = without_batch(voxel_of_point, 1, "voxel_of_point");
  }
  const std::int64_t count = args.count;
  check_tensor(voxel_of_point, "voxel_of_point", features.device, "features");
  check_integers(voxel_of_point, "voxel_of_point");
  if (features.rank != 2 || voxel_of_point.rank != 1 ||
      features.shape[0] != voxel_of_point.shape[0]) {
    fail_value("features has shape ", shape_of(args.features), ", and voxel_of_point ",
               shape_of(args.voxel_of_point),
               "; they must be (N, C) and (N), or (B, P, C) and (B, P)");
  }
  const auto reduction = check_choice<Reduction>(args.reduce, Reduce::mean, "reduce", "Reduce");
  config = {{kernel_type(features.dtype), adds(reduction) && args.deterministic.is_on()},
            reduction};
  const int channels = check_features(features, features);
  params = {strided(features), check_voxels(voxel_of_point, count), channels};
  if (args.max_points) {
    const int rows = std::max(params.voxel_of.rows, 1);
    most = std::min(check_size(*args.max_points, "max_points", 1, max_rows), rows);
    check_table_size(params.voxel_of.voxels, *most);
  }
  device = features.device;
  outputs = layouts(args);
  runs_when_empty = params.voxel_of.rows > 0;  // to check the indices
}

// The bounds of ranges of voxels that hold about equally many rows, judged by a sample of those.
static std::vector<int> even_shares(const VoxelOfRow& voxel_of, int shares) {
  std::vector<int> sample;
  const int step = std::max(1, voxel_of.rows / (64 * shares));
  for (int row = 0; shares > 1 && row < voxel_of.rows; row += step) {
    if (voxel_of[row] >= 0) sample.push_back(voxel_of[row]);
  }
  std::ranges::sort(sample);
  std::vector<int> bounds(shares + 1);
  for (int i = 1; i < shares && !sample.empty(); ++i)
    bounds[i] = sample[sample.size() * i / shares];
  bounds.back() = voxel_of.voxels;
  return bounds;
}

void ops::VoxelPool::on_cpu(Buffers& buffers) const {
  const int rows = params.voxel_of.rows;
  const int voxels = params.voxel_of.voxels;
  if (voxels == 0) return check_voxel_values(params.voxel_of);
  const i64 channels = params.channels;
  const Type type = config.sums.type;
  const bool sums = adds(config.reduction);
  const bool widens = sums && size_of(type) < 4;
  cpu::prefer_huge_pages(buffers.output(0), voxels * channels * size_of(type));
  const cpu::Buffer<float> widened(widens ? voxels * channels : 0);
  const cpu::Buffer<int> counts(buffers.output(1) == nullptr ? voxels : 0);
  const int crowded = sums ? std::min(voxels, rows / cpu::VoxelFold::short_sum) : 0;
  const cpu::Buffer<double> totals(crowded * channels);
  const cpu::Buffer<int> total_of_voxel(crowded > 0 ? voxels : 0);
  int totals_taken = 0;
  const cpu::VoxelFold whole{
      .type = type,
      .reduction = config.reduction,
      .features = params.features,
      .voxel_of = params.voxel_of,
      .channels = params.channels,
      .most = most.value_or(no_index),
      .refuse = check_voxel_values,
      .values = buffers.output(0),
      .accumulators = widens ? widened.data() : buffers.output(0),
      .counts = buffers.output(1) == nullptr ? counts.data() : buffers.output<int>(1),
      .winners = buffers.output<int>(2),
      .totals = totals.data(),
      .totals_taken = &totals_taken,
      .total_of_voxel = total_of_voxel.data()};

  // Every task reads all the indices, so a thread pays only for a share of each row's work.
  constexpr int channels_per_thread = 8;
  const int threads = std::min({cpu::threads_for(rows * channels, 1 << 17), voxels,
                                std::max(1, params.channels / channels_per_thread)});
  const std::vector<int> bounds = even_shares(params.voxel_of, threads);
  cpu::parallel_for(threads, threads, [&](int task, int) {
    cpu::VoxelFold job = whole;
    job.first = bounds[task];
    job.end = bounds[task + 1];
    cpu::voxel_loops().fold(job);
  });
}

Prepared ops::VoxelPool::plan_with_cap() const {
  Prepared call = blank();
  const VoxelOfRow voxel_of = params.voxel_of;
  const int length = most.value_or(voxel_of.rows);
  const std::size_t members = call.reserve(voxel_of.voxels, length * sizeof(int));
  add_clearing(call, call.workspace, [=, bytes = call.workspace](const Buffers& buffers) {
    return ClearParams{{cleared(buffers.scratch(members), bytes, ~0U)}};
  });
  add_listing(call, voxel_of.rows, [=](const Buffers& buffers) {
    return ListingParams{voxel_of, length, buffers.scratch<u32>(members), nullptr,
                         buffers.reporter};
  });
  add_pooling(call, {config.sums.type, config.reduction},
              {.features = params.features,
               .members = {nullptr, length, 1},
               .rows = voxel_of.rows,
               .channels = params.channels,
               .lists = voxel_of.voxels,
               .length = length,
               .has_gaps = false},
              members);
  return call;
}

Prepared ops::VoxelPool::plan(const Limits& /*limits*/) const {
  if (most) return plan_with_cap();
  const int rows = params.voxel_of.rows;
  const int voxels = params.voxel_of.voxels;
  enum Kernel { pool, finish, find_winners };
  Prepared call = blank();
  VoxelPoolConfig packed = config;
  if (adds(config.reduction) && params.channels % 4 == 0 &&
      std::bit_cast<std::uintptr_t>(outputs[0].data) % 16 == 0)
    packed.width = 4;
  const cuda::Module& module = instantiate("sparse/pool.cuh", packed, "VoxelPoolParams",
                                           {{"pool_voxels", voxel_threads},
                                            {"finish_voxels", voxel_threads},
                                            {"find_winners", voxel_threads}});
  const bool finishes = config.reduction != Reduction::sum || !is_in_place(config.sums);
  const std::size_t spare = call.reserve(finishes ? voxels : 0, sizeof(int));
  const auto counts_in = [=](const Buffers& buffers) {
    int* wanted = buffers.output<int>(1);
    return wanted == nullptr && finishes ? buffers.scratch<int>(spare) : wanted;
  };
  const auto add = [&](Kernel kernel, i64 items, const SumsFor& sums_for) {
    const i64 blocks = std::min<i64>(
        ceil_div<i64>(items * params.channels / (kernel == pool ? packed.width : 1), voxel_threads),
        1 << 16);
    call.launch({module, kernel}, {static_cast<int>(blocks), voxel_threads},
                [=, unbound = params](const Buffers& buffers) {
                  VoxelPoolParams bound = unbound;
                  bound.counts = counts_in(buffers);
                  bound.winners = buffers.output<int>(2);
                  bound.scatter = sums_for(buffers);
                  bound.reporter = buffers.reporter;
                  return bound;
                });
  };
  const std::size_t count_bytes = voxels * sizeof(int);
  const std::size_t winner_bytes = with_winners ? count_bytes * params.channels : 0;
  const auto counts_and_winners = [=](const Buffers& buffers) {
    return std::array{
        cleared(counts_in(buffers), counts_in(buffers) != nullptr ? count_bytes : 0, 0),
        cleared(buffers.output(2), winner_bytes, ~0U)};
  };
  const SumsFor sums = add_sums(
      call, config.sums, rows,
      [&](const SumsFor& sums_for) { add(pool, ceil_div(rows, packed.rows()), sums_for); },
      counts_and_winners);
  if (finishes) add(finish, voxels, sums);
  if (with_winners) add(find_winners, rows, sums);
  return call;
}

static ops::VoxelPool checked(const TensorView& features, const TensorView& voxel_of_point,
                              std::int64_t count, const VoxelPoolOptions& options) {
  return ops::VoxelPool({.features = features,
                         .voxel_of_point = voxel_of_point,
                         .count = count,
                         .reduce = options.reduce,
                         .deterministic = {options.deterministic},
                         .max_points = options.max_points});
}

std::size_t voxel_pool_workspace_size(const TensorView& features, const TensorView& voxel_of_point,
                                      std::int64_t count, const VoxelPoolOptions& options) {
  return prepare(checked(features, voxel_of_point, count, options)).workspace;
}

void voxel_pool(const TensorView& features, const TensorView& voxel_of_point, const TensorView& out,
                const VoxelPoolOptions& options, const Execution& execution) {
  ops::VoxelPool call = checked(features, voxel_of_point, out.shape[0], options);
  call.bind(0, out, "out");
  run(call, execution);
}

}  // namespace vicino
