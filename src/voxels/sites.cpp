#include "voxels/sites.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace vicino::ops {

using namespace kernels;

std::string text_of(const Cells& cells) {
  return concat('(', cells[0], ", ", cells[1], ", ", cells[2], ')');
}

std::string text_of(const Site& site) {
  return concat('(', site.cloud, ", ", site.cell[0], ", ", site.cell[1], ", ", site.cell[2], ')');
}

Bounds check_shape(const std::optional<Cells>& shape) {
  if (!shape) return {-cell_limit, {cell_limit, cell_limit, cell_limit}};
  Bounds bounds{};
  for (int axis = 0; axis < 3; ++axis) {
    bounds.end[axis] = check_size((*shape)[axis], "a side of shape", 1, cell_limit);
  }
  return bounds;
}

SiteRows check_sites(const TensorView& sites, const std::optional<Cells>& shape) {
  check_tensor(sites, "sites", sites.device, "sites");
  if (sites.dtype != DType::int32) fail_type("sites is ", sites.dtype, "; it must be int32");
  if (sites.rank != 2 || sites.shape[1] != 4) {
    fail_value("sites has shape ", shape_of(sites), "; it must be (V, 4): cloud, i, j and k");
  }
  return {.data = static_cast<const int*>(sites.data),
          .row_stride = sites.strides[0],
          .column_stride = sites.strides[1],
          .count = check_size(sites.shape[0], "the number of sites", 0, max_rows),
          .bounds = check_shape(shape)};
}

Strided strided(const TensorView& tensor) {
  const bool has_columns = tensor.rank > 1 && columns_of(tensor) > 1;
  return {tensor.data, tensor.strides[0], has_columns ? tensor.strides[tensor.rank - 1] : 1};
}

TensorView mirrored(TensorView table) {
  if (table.rank != 2 || table.dtype != DType::int32 || is_empty(table)) return table;
  table.data = static_cast<int*>(table.data) + (table.shape[0] - 1) * table.strides[0];
  table.strides[0] *= -1;
  return table;
}

u32 slots_for(std::int64_t count, double spread) {
  return static_cast<u32>(std::min(spread * count + 1, 4e9));
}

}  // namespace vicino::ops
