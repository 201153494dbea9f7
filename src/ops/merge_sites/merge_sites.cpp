#include "ops/merge_sites/merge_sites.hpp"

namespace vicino {

using namespace kernels;

ops::MergeSites::MergeSites(const Args<TensorView>& args) {
  const SiteRows rows = check_sites(args.sites, {});
  cells = {.source = {rows, {}}, .candidates = rows.count, .most = rows.count, .capacity = {}};
  for (int axis = 0; axis < 3; ++axis)
    cells.source.stride[axis] = check_size(args.stride[axis], "stride", 1, cell_limit);
  if (args.capacity) cells.capacity = check_size(*args.capacity, "capacity", 0, max_rows);
  device = args.sites.device;
  outputs = layouts(args);
}

void ops::MergeSites::on_cpu(Buffers& buffers) const {
  const SiteRows rows = cells.source.sites;
  for (int row = 0; row < rows.count; ++row) {
    if (!rows.checked(row).exists()) check_site(rows, row);
  }
  cells.on_cpu(buffers);
}

Prepared ops::MergeSites::plan(const Limits& /*limits*/) const {
  Prepared call = blank();
  const cuda::Module& steps = instantiate("sparse/merge.cuh", site_threads, "Distinct<CoarseCells>",
                                          {{"insert_coarse_cells", site_threads},
                                           {"count_firsts", count_threads},
                                           {"write_cells", site_threads}});
  cells.add_to(call, steps, 1);
  return call;
}

std::size_t merge_sites_workspace_size(const TensorView& sites) {
  return prepare(ops::MergeSites({.sites = sites, .capacity = 0})).workspace;
}

void merge_sites(const TensorView& sites, const Cells& stride, const VoxelOutputs& outputs,
                 const Execution& execution) {
  ops::MergeSites call({sites, stride, outputs.sites.shape[0]});
  ops::bind_voxels(call, outputs);
  run(call, execution);
}

}  // namespace vicino
