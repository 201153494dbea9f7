#include "ops/to_dense/to_dense.hpp"

#include "cpu/buffer.hpp"
#include "cpu/parallel.hpp"
#include "cuda/stream.hpp"

namespace vicino {

using namespace kernels;

static constexpr double max_elements = 1e12;

static DenseParams with_memory(DenseParams params, u32* owners, const Buffers& buffers) {
  params.owners = owners;
  params.grid = buffers.output(0);
  params.written = buffers.output<i8>(1);
  params.reporter = buffers.reporter;
  return params;
}

ops::ToDense::ToDense(const Args<TensorView>& args) {
  const auto& [features, sites, shape, batch_size, channels_first] = args;
  const SiteRows rows = check_sites(sites, shape);
  device = sites.device;
  check_tensor(features, "features", device, "sites");
  if (features.rank != 2 || features.shape[0] != rows.count) {
    fail_value("features has shape ", shape_of(features), "; it must be (", rows.count,
               ", C), with a row for each site");
  }
  const int channels = check_size(features.shape[1], "the number of channels", 1, max_channels);
  const int clouds = check_size(batch_size, "batch_size", 0, max_rows);
  if (1.0 * std::max(clouds, 1) * channels * shape[0] * shape[1] * shape[2] > max_elements) {
    fail_value("a grid of ", clouds, " clouds of shape ", text_of(shape), " and ", channels,
               " channels is too large; the limit is ", max_elements, " elements");
  }
  params = {rows,          strided(features), channels, clouds, shape[0] * shape[1] * shape[2],
            channels_first};
  outputs = layouts(args);
}

void ops::ToDense::on_cpu(Buffers& buffers) const {
  const cpu::Buffer<u32> owners(params.clouds * params.cells);
  const DenseParams job = with_memory(params, owners.data(), buffers);
  const std::size_t bytes = element_count(outputs[0]) * size_of(outputs[0].dtype);
  cpu::prefer_huge_pages(job.grid, bytes);
  cpu::fill(job.grid, 0, bytes);
  cpu::fill(job.owners, 0xff, params.clouds * params.cells * sizeof(u32));
  for (int row = 0; row < job.sites.count; ++row) {
    const Site site = job.sites.raw(row);
    if (job.fault_of(site) != BadValue::none) {
      const auto& [a, b, c] = job.sites.bounds.end;
      fail_value("sites[", row, "] is ", text_of(site), ", outside the shape ",
                 text_of(Cells{a, b, c}), " or the batch of ", job.clouds,
                 "; a cloud is 0 or more, or -1 for padding");
    }
    job.claim(site, row);
  }
  with_any_stored(kernel_type(outputs[0].dtype), [&]<class T>(T) {
    cpu::parallel_each(job.sites.count, ceil_div(1 << 14, job.channels),
                       [&](int row) { job.write<T>(row, 0, job.channels); });
  });
}

Prepared ops::ToDense::plan(const Limits& /*limits*/) const {
  Prepared call = blank();
  const std::size_t owners = call.reserve(params.clouds * params.cells, sizeof(u32));
  call.steps.emplace_back(
      [owners, owner_bytes = call.workspace,
       bytes = element_count(outputs[0]) * size_of(outputs[0].dtype)](Buffers& buffers) {
        cuda::fill(buffers.output(0), 0, bytes, buffers.execution.stream);
        cuda::fill(buffers.scratch(owners), 0xff, owner_bytes, buffers.execution.stream);
      });
  const cuda::Module& steps =
      instantiate("sparse/dense.cuh", kernel_type(outputs[0].dtype), "DenseParams",
                  {{"claim_cells", site_threads}, {"write_cells", site_threads}});
  for (int step = 0;
       const i64 items : {i64{params.sites.count}, i64{params.sites.count} * params.channels}) {
    const i64 blocks = std::min<i64>(ceil_div<i64>(items, site_threads), 1 << 16);
    call.launch({steps, step++}, {static_cast<int>(blocks), site_threads},
                [owners, params = params](const Buffers& buffers) {
                  return with_memory(params, buffers.scratch<u32>(owners), buffers);
                });
  }
  return call;
}

}  // namespace vicino
