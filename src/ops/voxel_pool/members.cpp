#include "ops/voxel_pool/members.hpp"

#include "cpu/vector_loops.hpp"
#include "points/cpu_scatter.hpp"

namespace vicino {

using namespace kernels;

VoxelOfRow ops::check_voxels(const TensorView& voxel_of_point, std::int64_t count) {
  check_tensor(voxel_of_point, "voxel_of_point", voxel_of_point.device, "voxel_of_point");
  check_integers(voxel_of_point, "voxel_of_point");
  const TensorView flat = without_batch(voxel_of_point, 1, "voxel_of_point");
  if (flat.rank != 1)
    fail_value("voxel_of_point has shape ", shape_of(flat), "; it must be (N) or (B, P)");
  return {{flat.data, flat.strides[0], flat.dtype == DType::int64},
          check_size(flat.shape[0], "the number of rows", 0, max_rows),
          check_size(count, "count", 0, max_rows)};
}

void ops::check_voxel_values(const VoxelOfRow& voxel_of) {
  for (int row = 0; row < voxel_of.rows; ++row) {
    if (const i64 index = voxel_of.indices[row]; index < -1 || index >= voxel_of.voxels) {
      fail_value("voxel_of_point holds ", index, ", but count is ", voxel_of.voxels,
                 "; an index must be below that, or -1 for none");
    }
  }
}

ops::VoxelMembers::VoxelMembers(const Args<TensorView>& args)
    : voxel_of(check_voxels(args.voxel_of_point, args.count)),
      most(check_size(args.max_points, "max_points", 1, max_rows)) {
  check_table_size(voxel_of.voxels, most);
  device = args.voxel_of_point.device;
  if (!device.is_cuda()) check_voxel_values(voxel_of);
  outputs = layouts(args);
  runs_when_empty = device.is_cuda() && voxel_of.rows > 0;  // to check the indices
}

void ops::VoxelMembers::on_cpu(Buffers& buffers) const {
  int* members = buffers.output<int>(0);
  int* counts = buffers.output<int>(1);
  const i64 bytes = element_count(outputs[0]) * sizeof(int);
  cpu::prefer_huge_pages(members, bytes);
  cpu::fill(members, 0xff, bytes);
  std::fill_n(counts, voxel_of.voxels, 0);
  cpu::for_each_owner(voxel_of.rows, [=, voxel_of = voxel_of, most = most](cpu::Owner owner) {
    for (int row = 0; row < voxel_of.rows; ++row) {
      const int voxel = voxel_of[row];
      if (voxel >= 0 && owner.owns(voxel) && counts[voxel] < most)
        members[i64{voxel} * most + counts[voxel]++] = row;
    }
  });
}

void ops::add_listing(Prepared& call, int rows,
                      const std::function<ListingParams(const Buffers&)>& params_for) {
  call.launch({instantiate("sparse/list_members.cuh", voxel_threads, "ListingParams",
                           {{"list_members", voxel_threads}})},
              {ceil_div(rows, voxel_threads), voxel_threads}, params_for);
}

Prepared ops::VoxelMembers::plan(const Limits& /*limits*/) const {
  Prepared call = blank();
  add_clearing(call, {{.output = 0, .word = ~0U}, {.output = 1}});
  add_listing(call, voxel_of.rows, [voxel_of = voxel_of, most = most](const Buffers& buffers) {
    return ListingParams{voxel_of, most, buffers.output<u32>(0), buffers.output<int>(1),
                         buffers.reporter};
  });
  return call;
}

ops::MemberPool::MemberPool(const Args<TensorView>& args) {
  const TensorView& features = args.features;
  const TensorView& indices = args.indices;
  device = features.device;
  if (features.rank != 2 || indices.rank != 2) {
    fail_value("features has shape ", shape_of(features), ", and indices ", shape_of(indices),
               "; they must be (N, C) and (V, K)");
  }
  const int channels = check_features(features, features);
  check_like(indices, "indices",
             layout_of(features, 0, std::span(indices.shape).first(2), DType::int32), "features");
  config = {kernel_type(features.dtype),
            check_choice<Reduction>(args.reduce, Reduce::mean, "reduce", "Reduce")};
  params = {.features = strided(features),
            .members = strided(indices),
            .rows = check_size(features.shape[0], "the number of rows", 0, max_rows),
            .channels = channels,
            .lists = check_size(indices.shape[0], "the number of lists", 0, max_rows),
            .length = check_size(indices.shape[1], "the length of a list", 0, max_rows),
            .has_gaps = args.has_gaps};
  outputs = layouts(args);
}

// Writes one list's row of each output.
static void pool_rows(MemberPoolConfig config, const Strided& features, int channels,
                      std::span<const int> rows, int list, const Buffers& buffers) {
  static const auto& loops = *cpu::supported_loops().front()->reduce;
  const auto reduce = loops[static_cast<int>(config.type)];
  const i64 row_bytes = i64{channels} * size_of(config.type);
  cpu::RowReduction job{.start = features.data,
                        .row_stride = features.row_stride,
                        .column_stride = features.column_stride,
                        .channels = channels,
                        .reduction = config.reduction,
                        .indices = rows.data(),
                        .count = static_cast<int>(rows.size()),
                        .out = buffers.output<char>(0) + list * row_bytes,
                        .winners = nullptr};
  if (int* counts = buffers.output<int>(1)) counts[list] = job.count;
  job.count > 0 ? reduce(job) : void(std::memset(job.out, 0, row_bytes));
  if (buffers.output(2) == nullptr) return;
  job.winners = buffers.output<int>(2) + i64{list} * channels;
  job.count > 0 ? reduce(job) : void(std::fill_n(job.winners, channels, -1));
}

void ops::MemberPool::on_cpu(Buffers& buffers) const {
  const auto step =
      static_cast<int>(ceil_div<i64>(1 << 16, i64{params.channels + 16} + params.length));
  cpu::parallel_each(ceil_div(params.lists, step), 1, [&](int task) {
    std::vector<int> rows;
    for (int list = task * step; list < std::min(params.lists, (task + 1) * step); ++list) {
      rows.clear();
      for (int slot = 0; slot < params.length; ++slot) {
        const int row = params.members.at<int>(list, slot);
        if (row < 0 && !params.has_gaps) break;
        if (row < 0) continue;
        check_index(row, {0, 0, params.rows});
        rows.push_back(row);
      }
      pool_rows(config, params.features, params.channels, rows, list, buffers);
    }
  });
}

void ops::add_pooling(Prepared& call, MemberPoolConfig config, const MemberPoolParams& params,
                      std::optional<std::size_t> members) {
  const i64 blocks = ceil_div<i64>(i64{params.lists} * params.channels, voxel_threads);
  call.launch({instantiate("sparse/member_pool.cuh", config, "MemberPoolParams",
                           {{"pool_members", voxel_threads}})},
              {static_cast<int>(std::min<i64>(blocks, 1 << 16)), voxel_threads},
              [=](const Buffers& buffers) {
                MemberPoolParams bound = params;
                if (members) bound.members.data = buffers.scratch(*members);
                bound.values = buffers.output(0);
                bound.counts = buffers.output<int>(1);
                bound.winners = buffers.output<int>(2);
                bound.reporter = buffers.reporter;
                return bound;
              });
}

Prepared ops::MemberPool::plan(const Limits& /*limits*/) const {
  Prepared call = blank();
  add_pooling(call, config, params, std::nullopt);
  return call;
}

void voxel_members(const TensorView& voxel_of_point, const TensorView& members,
                   const TensorView& counts, const Execution& execution) {
  ops::VoxelMembers call({voxel_of_point, members.shape[0], ops::columns_of(members)});
  call.bind(0, members, "members");
  call.bind(1, counts, "counts");
  run(call, execution);
}

}  // namespace vicino
