#include "voxels/sites.hpp"

#include <algorithm>
#include <bit>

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
          .bounds = check_shape(shape),
          .dense = sites.strides[0] == 4 && sites.strides[1] == 1 &&
                   std::bit_cast<std::uintptr_t>(sites.data) % 16 == 0};
}

Strided strided(const TensorView& tensor) {
  const bool has_columns = tensor.rank > 1 && columns_of(tensor) > 1;
  return {tensor.data, tensor.strides[0], has_columns ? tensor.strides[tensor.rank - 1] : 1};
}

ClearParams::Array cleared(void* data, std::size_t bytes, u32 word) {
  return {data, ceil_div<i64>(static_cast<i64>(bytes), 16), word};
}

void add_clearing(Prepared& call, std::size_t bytes,
                  const std::function<ClearParams(const Buffers&)>& arrays_for) {
  call.launch({instantiate("sparse/clear.cuh", site_threads, "ClearParams",
                           {{"clear_arrays", site_threads}})},
              {static_cast<int>(std::min<std::size_t>(bytes / (64 * site_threads) + 1, 1024)),
               site_threads},
              arrays_for);
}

SiteTable table_for(std::int64_t count, double spread, std::int64_t numbers, u32* slots) {
  const auto size = std::bit_ceil(static_cast<u64>(std::min(spread * count + 1, 0x1p31)));
  return {slots, static_cast<u32>(size - 1), static_cast<u32>(std::bit_ceil<u64>(numbers + 1) - 1)};
}

}  // namespace vicino::ops
