#include "ops/cloud_sites/cloud_sites.hpp"

#include "cpu/parallel.hpp"
#include "ops/integer_list.hpp"

namespace vicino::ops {

using namespace kernels;

CloudSites::CloudSites(const Args<TensorView>& args) {
  const TensorView& cells = args.cells;
  device = cells.device;
  check_tensor(cells, "cells", device, "cells");
  check_integers(cells, "cells");
  if (cells.rank != 2 || cells.shape[1] != 3)
    fail_value("cells has shape ", shape_of(cells), "; it must be (N, 3)");
  if (args.true_rows)
    check_like(*args.true_rows, "true_rows", layout(cells, 0, {}, DType::int32), "cells");
  const auto column = [&](int axis) {
    const i64 offset = is_empty(cells) ? 0 : axis * cells.strides[1] * size_of(cells.dtype);
    return Integers{static_cast<const char*>(cells.data) + offset, cells.strides[0],
                    cells.dtype == DType::int64};
  };
  params = {.cells = {column(0), column(1), column(2)},
            .offsets = check_list(args.point_offsets, "point_offsets", device, "cells"),
            .clouds = static_cast<int>(args.point_offsets.shape[0]) - 1,
            .rows = check_size(cells.shape[0], "the number of rows of cells", 0, max_rows),
            .true_rows = args.true_rows ? static_cast<const int*>(args.true_rows->data) : nullptr};
  if (params.clouds < 0) fail_value("point_offsets has no entries; B clouds need B + 1");
  outputs = layouts(args);
  runs_when_empty = true;  // to check the offsets
}

void CloudSites::on_cpu(Buffers& buffers) const {
  for (int i = 0; i <= params.clouds; ++i) {
    if (params.has_right_offset(i)) continue;
    fail_value("point_offsets[", i, "] is ", params.offsets[i], "; offsets must run from 0 to ",
               params.count(), ", the number of rows, and not decrease");
  }
  cpu::parallel_each(params.rows, 1 << 14, [&, sites = buffers.output<Site>(0)](int row) {
    sites[row] = params.site(row);
  });
}

Prepared CloudSites::plan(const Limits& /*limits*/) const {
  Prepared call = blank();
  call.launch({instantiate("attention/cloud_sites.cuh", site_threads, "CloudSitesParams",
                           {{"cloud_sites", site_threads}})},
              {params.rows / site_threads + 1, site_threads},
              [unbound = params](const Buffers& buffers) {
                CloudSitesParams bound = unbound;
                bound.sites = buffers.output<Site>(0);
                bound.reporter = buffers.reporter;
                return bound;
              });
  return call;
}

}  // namespace vicino::ops
