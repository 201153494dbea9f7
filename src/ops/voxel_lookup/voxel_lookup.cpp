#include "ops/voxel_lookup/voxel_lookup.hpp"

#include "ops/gather/gather.hpp"
#include "ops/voxelize/voxelize.hpp"

namespace vicino {
namespace {

using namespace kernels;

LookupParams with_memory(LookupParams params, u32* slots, const Buffers& buffers) {
  params.table.slots = slots;
  params.rows = buffers.output<int>(0);
  params.weights = buffers.output(1);
  params.reporter = buffers.reporter;
  return params;
}

// The lookup of the public function, whose results follow its own scratch in the workspace.
struct Corners {
  Corners(const TensorView& sites, const vicino::Clouds& points, const VoxelGrid& grid)
      : lookup(prepare(ops::VoxelLookup({sites, ops::searched(points), grid.size, grid.origin}))),
        count(element_count(lookup.outputs[0])),
        rows(lookup.reserve(count, sizeof(int))),
        weights(lookup.reserve(count, size_of(lookup.outputs[1].dtype))) {}

  Prepared lookup;
  std::int64_t count;
  std::size_t rows, weights;
};

}  // namespace

ops::VoxelLookup::VoxelLookup(const Args<TensorView>& args) : params{} {
  params.points = check_cells(args.at, {args.size, args.origin}, *this);
  check_tensor(args.sites, "sites", device, "points");
  params.sites = check_sites(args.sites, {});
  // Most of a surface's corners are empty, and a vacant slot ends such a search at once.
  params.table = table_for(params.sites.count, 4, params.sites.count);
  params.clouds = check_labels(args.clouds, "clouds", args.at.points, "points");
  params.corners = args.trilinear ? 8 : 1;
  outputs = layouts(args);
}

void ops::VoxelLookup::on_cpu(Buffers& buffers) const {
  for (int row = 0; row < params.sites.count; ++row) check_site(params.sites, row);
  const cpu::Buffer<u32> slots(params.table.size());
  cpu::fill(slots.data(), 0xff, params.table.size() * sizeof(u32));
  const LookupParams job = with_memory(params, slots.data(), buffers);
  cpu::parallel_each(job.sites.count, 4096, [job](int row) { job.insert(row); });
  cpu::parallel_each(job.points.rows(), 4096 / job.corners, [job](int point) {
    const LookupParams::Place place = job.place_of(point);
    for (int corner = 0; corner < job.corners; ++corner) job.write(place, point, corner);
  });
}

Prepared ops::VoxelLookup::plan(const Limits& /*limits*/) const {
  Prepared call = blank();
  const std::size_t slots = call.reserve(params.table.size(), sizeof(u32));
  const std::size_t bytes = params.table.size() * sizeof(u32);
  add_clearing(call, bytes, [=](const Buffers& buffers) {
    return ClearParams{{cleared(buffers.scratch(slots), bytes, SiteTable::vacant)}};
  });
  const auto params_for = [=, unbound = params](const Buffers& buffers) {
    return with_memory(unbound, buffers.scratch<u32>(slots), buffers);
  };
  const cuda::Module& steps =
      instantiate("sparse/lookup.cuh", site_threads, "LookupParams",
                  {{"insert_voxels", site_threads}, checking({"find_voxels", site_threads})});
  call.launch({steps, 0}, {ceil_div(params.sites.count, site_threads), site_threads}, params_for);
  call.launch({steps, 1},
              {ceil_div(params.points.rows(), site_threads / params.corners), site_threads},
              params_for);
  return call;
}

std::size_t interpolate_voxels_workspace_size(const TensorView& sites,
                                              const vicino::Clouds& points) {
  return sites.device.is_cuda() ? Corners(sites, points, {{1, 1, 1}}).lookup.workspace : 0;
}

void interpolate_voxels(const TensorView& features, const TensorView& sites,
                        const vicino::Clouds& points, const VoxelGrid& grid, const TensorView& out,
                        const Execution& execution) {
  const Corners corners(sites, points, grid);
  ops::check_tensor(features, "features", sites.device, "sites");
  if (features.rank != 2 || features.shape[0] != sites.shape[0]) {
    fail_value("features has shape ", shape_of(features), "; it must be (", sites.shape[0],
               ", C), with a row for each site");
  }
  const bool is_cuda = sites.device.is_cuda();
  const cpu::Buffer<char> on_host(is_cuda ? 0 : corners.lookup.workspace);
  Buffers buffers{.execution = is_cuda ? execution
                                       : Execution{.workspace = on_host.data(),
                                                   .workspace_size = corners.lookup.workspace}};
  ops::check_workspace(buffers.execution, corners.lookup.workspace);
  buffers.outputs = {buffers.scratch(corners.rows), buffers.scratch(corners.weights)};

  const auto as_table = [&](int output) {
    return TensorView(buffers.output(output), corners.lookup.outputs[output].dtype,
                      {corners.count / 8, 8}, sites.device);
  };
  ops::Gather sums({features, {.indices = as_table(0), .weights = as_table(1)}});
  sums.outputs[0].data = ops::check_contiguous(
      out, "out", ops::per_row(points.xyz(), {features.shape[1]}, features.dtype));
  corners.lookup.run(buffers);
  run(sums, execution);
}

}  // namespace vicino
