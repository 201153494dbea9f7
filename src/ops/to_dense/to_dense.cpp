#include "ops/to_dense/to_dense.hpp"

#include <limits>

#include "cpu/buffer.hpp"
#include "cpu/parallel.hpp"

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

// Whether its elements fill one stretch of memory from its start, in any order of the axes.
static bool is_dense(const TensorView& grid) {
  std::array<std::pair<i64, i64>, TensorView::max_rank> axes{};
  for (int axis = 0; axis < grid.rank; ++axis) axes[axis] = {grid.strides[axis], grid.shape[axis]};
  std::ranges::sort(axes);
  i64 next = 1;
  for (const auto& [stride, size] : axes) {
    if (size <= 1) continue;
    if (stride != next) return false;
    next *= size;
  }
  return true;
}

ops::ToDense::ToDense(const Args<TensorView>& args) {
  const auto& [features, sites, shape, batch_size, channels_first, out, with_written] = args;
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
  outputs = layouts(args);
  TensorView grid =
      layout(features, 0, {clouds, channels, shape[0], shape[1], shape[2]}, features.dtype);
  if (out) {
    check_like(*out, "out", grid, "sites");
    outputs[0] = grid = *out;
    has_gaps = !is_dense(grid);
  } else if (!channels_first) {
    grid.strides[1] = 1;
    for (int axis = 2; axis < 5; ++axis) grid.strides[axis] *= channels;
  }
  params = {.sites = rows,
            .features = strided(features),
            .channels = channels,
            .clouds = clouds,
            .cells = shape[0] * shape[1] * shape[2],
            .cloud_stride = grid.strides[0],
            .channel_stride = grid.strides[1],
            .cell_strides = {grid.strides[2], grid.strides[3], grid.strides[4]}};
}

[[noreturn]] static void refuse(const DenseParams& job, int row) {
  const auto [a, b, c] = job.sites.bounds.end;
  fail_value("sites[", row, "] is ", ops::text_of(job.sites.raw(row)), ", outside the shape ",
             ops::text_of(Cells{a, b, c}), " or the batch of ", job.clouds,
             "; a cloud is 0 or more, or -1 for padding");
}

static void ignore(int /*row*/, i64 /*cell*/, i64 /*place*/) {}

// Calls `visit(row, cell, its first channel's offset in the grid)` for each row that is no padding.
// Without `forwards`, the last row comes first.
template <bool forwards, class Visit>
[[gnu::noinline]] static void for_each_site(const DenseParams job, Visit visit) {
  const auto [a, b, c] = job.sites.bounds.end;
  const i64 step = job.sites.column_stride;
  for (int n = 0; n < job.sites.count; ++n) {
    const int row = forwards ? n : job.sites.count - 1 - n;
    const int* at = job.sites.data + row * job.sites.row_stride;
    const int cloud = at[0], i = at[step], j = at[2 * step], k = at[3 * step];
    if (u32(cloud) >= u32(job.clouds) || u32(i) >= u32(a) || u32(j) >= u32(b) || u32(k) >= u32(c))
        [[unlikely]] {
      if (cloud == -1) continue;
      if constexpr (!forwards) for_each_site<true>(job, ignore);  // which names the first such row
      refuse(job, row);
    }
    visit(row, ((i64{cloud} * a + i) * b + j) * c + k,
          cloud * job.cloud_stride + i * job.cell_strides[0] + j * job.cell_strides[1] +
              k * job.cell_strides[2]);
  }
}

void ops::ToDense::on_cpu(Buffers& buffers) const {
  const DenseParams job = with_memory(params, nullptr, buffers);
  const i64 elements = element_count(outputs[0]);
  if (!has_gaps) {
    cpu::prefer_huge_pages(job.grid, elements * size_of(outputs[0].dtype));
    cpu::fill(job.grid, 0, elements * size_of(outputs[0].dtype));
  }
  with_any_stored(kernel_type(outputs[0].dtype), [&]<class T>(T) {
    if (has_gaps) cpu::parallel_each(elements, 1 << 14, [&](i64 i) { job.clear<T>(i); });
    // A cell's first row owns it. Backwards, that one is written last.
    if (job.channels == 1 && job.written == nullptr) {
      return for_each_site<false>(
          job, [grid = static_cast<T*>(job.grid), features = job.features](
                   int row, i64, i64 place) { grid[place] = features.template at<T>(row, 0); });
    }
    constexpr i64 no_place = std::numeric_limits<i64>::min();
    const cpu::Buffer<i64> buffer(job.sites.count);
    i64* places = buffer.data();
    std::fill_n(places, job.sites.count, no_place);
    std::vector<u64> taken(ceil_div<i64>(job.clouds * job.cells, 64));
    for_each_site<true>(job, [places, bits = taken.data()](int row, u64 cell, i64 place) {
      if ((bits[cell / 64] >> cell % 64 & 1) == 0) places[row] = place;
      bits[cell / 64] |= u64{1} << cell % 64;
    });
    if (job.written != nullptr)
      std::transform(places, places + job.sites.count, job.written,
                     [](i64 place) { return place != no_place; });
    // Where each channel is a plane, a few of those at a time stay in the cache.
    const int step = job.channel_stride == 1 ? job.channels : 8;
    for (int first = 0; first < job.channels; first += step) {
      const int end = std::min(job.channels, first + step);
      cpu::parallel_each(job.sites.count, ceil_div(1 << 14, step), [=](int row) {
        if (places[row] == no_place) return;
        T* __restrict__ to = static_cast<T*>(job.grid) + places[row];
        for (int c = first; c < end; ++c) to[c * job.channel_stride] = job.features.at<T>(row, c);
      });
    }
  });
}

Prepared ops::ToDense::plan(const Limits& /*limits*/) const {
  Prepared call = blank();
  const std::size_t owners = call.reserve(params.clouds * params.cells, sizeof(u32));
  const i64 elements = element_count(outputs[0]);
  const std::size_t owner_bytes = call.workspace;
  const bool gathers = params.cell_strides[2] == 1 && params.channel_stride != 1;
  const std::size_t grid_bytes = has_gaps || gathers ? 0 : elements * size_of(outputs[0].dtype);
  add_clearing(call, owner_bytes + grid_bytes, [=](const Buffers& buffers) {
    return ClearParams{{cleared(buffers.scratch(owners), owner_bytes, ~0U),
                        cleared(buffers.output(0), grid_bytes, 0)}};
  });
  enum Kernel { clear_cells, claim_cells, write_cells, gather_cells };
  const cuda::Module& steps =
      instantiate("sparse/dense.cuh", kernel_type(outputs[0].dtype), "DenseParams",
                  {{"clear_cells", site_threads},
                   {"claim_cells", site_threads},
                   {"write_cells", site_threads},
                   {"gather_cells", site_threads}});
  const auto add = [&](Kernel kernel, i64 items, int slices = 1) {
    const i64 blocks = std::min<i64>(ceil_div<i64>(items, site_threads), 1 << 16);
    call.launch({steps, kernel}, {static_cast<int>(blocks), site_threads, slices},
                [owners, params = params](const Buffers& buffers) {
                  return with_memory(params, buffers.scratch<u32>(owners), buffers);
                });
  };
  const i64 rows = params.sites.count;
  add(claim_cells, rows);
  if (gathers) {
    add(gather_cells, std::max(params.clouds * params.cells, rows),
        ceil_div(params.channels, gathered_channels));
  } else {
    if (has_gaps) add(clear_cells, elements);
    add(write_cells, rows << params.lane_bits());
  }
  return call;
}

static ops::ToDense checked(const TensorView& features, const TensorView& sites,
                            const TensorView& out) {
  if (out.rank != 5) fail_value("out has shape ", shape_of(out), "; it must be (B, C, I, J, K)");
  return ops::ToDense({.features = features,
                       .sites = sites,
                       .shape = {out.shape[2], out.shape[3], out.shape[4]},
                       .batch_size = out.shape[0],
                       .out = {out}});
}

std::size_t to_dense_workspace_size(const TensorView& features, const TensorView& sites,
                                    const TensorView& out) {
  return prepare(checked(features, sites, out)).workspace;
}

void to_dense(const TensorView& features, const TensorView& sites, const TensorView& out,
              const Execution& execution) {
  run(checked(features, sites, out), execution);
}

}  // namespace vicino
