#include "points/clouds.hpp"

#include <algorithm>
#include <bit>

#include "base/fail.hpp"

namespace vicino::ops {
namespace {

void check_table(const TensorView& table, const char* name) {
  check_tensor(table, name, table.device, name);
  check_integers(table, name);
  if (table.rank != 1) fail_value(name, " has shape ", shape_of(table), "; it must have one axis");
}

void check_lengths(const kernels::Batch& batch, const char* name) {
  for (int i = 0; i < batch.clouds; ++i) {
    if (batch.raw_entry(i) != batch.entry(i)) {
      fail_value(name, '[', i, "] is ", batch.raw_entry(i), "; it must be from 0 to ",
                 batch.capacity);
    }
  }
}

void check_offsets(const kernels::Batch& batch, const CloudNames& names) {
  const char* name = names.offsets();
  if (batch.raw_entry(0) != 0 || batch.raw_entry(batch.clouds) != batch.rows) {
    fail_value(name, " runs from ", batch.raw_entry(0), " to ", batch.raw_entry(batch.clouds),
               "; it must run from 0 to ", batch.rows, ", the number of ", names.xyz);
  }
  for (int i = 1; i <= batch.clouds; ++i) {
    if (batch.raw_entry(i) < batch.raw_entry(i - 1)) {
      fail_value(name, '[', i, "] is ", batch.raw_entry(i), ", after ", batch.raw_entry(i - 1),
                 "; offsets must not decrease");
    }
  }
}

const std::optional<TensorView>& table_of(const Clouds& clouds) {
  return clouds.offsets() ? clouds.offsets() : clouds.lengths();
}

}  // namespace

void check_floating(const TensorView& tensor, const char* name) {
  if (!is_floating(tensor.dtype)) {
    fail_type(name, " is ", tensor.dtype, "; it must be float16, bfloat16, float32 or float64");
  }
}

void check_integers(const TensorView& tensor, const char* name) {
  if (tensor.dtype != DType::int32 && tensor.dtype != DType::int64) {
    fail_type(name, " is ", tensor.dtype, "; it must be int32 or int64");
  }
}

int check_features(const TensorView& features, const TensorView& points) {
  check_tensor(features, "features", points.device, "points");
  check_floating(features, "features");
  if (features.rank != points.rank ||
      !std::equal(points.shape.begin(), points.shape.begin() + points.rank - 1,
                  features.shape.begin())) {
    fail_value("features has shape ", shape_of(features), ", but points has shape ",
               shape_of(points), "; it needs one row of channels for each point");
  }
  const std::int64_t channels = columns_of(features);
  if (channels < 1 || channels > max_channels) {
    fail_value("features has ", channels, " channels; it must have from 1 to ", max_channels);
  }
  return static_cast<int>(channels);
}

Clouds in_batch(const TensorView& rows, const Maybe<TensorView>& lengths,
                const Maybe<TensorView>& offsets, const CloudNames& names) {
  if (lengths && offsets) {
    fail_value(names.lengths(), " and ", names.offsets(),
               " were both given; a batch is padded or packed");
  }
  if (offsets) return Clouds::packed(rows, *offsets);
  return lengths ? Clouds::padded(rows, *lengths) : rows;
}

void check_radius(double radius, const char* name) {
  if (!(radius >= 0)) fail_value(name, " is ", radius, "; it must be 0 or more");
}

static kernels::Batch check_batch(const Clouds& clouds, const CloudNames& names) {
  const TensorView& xyz = clouds.xyz();
  const char* last = names.columns != nullptr ? names.columns : "3";
  if (xyz.rank < 2 || xyz.rank > 3) {
    fail_value(names.xyz, " has shape ", shape_of(xyz), "; it must be (N, ", last, ") or (B, N, ",
               last, ')');
  }
  if (names.columns == nullptr && (columns_of(xyz) < 1 || columns_of(xyz) > kernels::max_axes)) {
    fail_value(names.xyz, " has shape ", shape_of(xyz), "; its last axis must have from 1 to ",
               kernels::max_axes, " coordinates");
  }
  const bool packed = clouds.offsets().has_value();
  const char* table_name = packed ? names.offsets() : names.lengths();
  const std::optional<TensorView>& table = table_of(clouds);
  const std::int64_t capacity = xyz.shape[xyz.rank - 2];
  std::int64_t count = xyz.rank == 3 ? xyz.shape[0] : 1;
  if (count > max_rows || capacity > max_rows || count * capacity > max_rows) {
    fail_value(names.xyz, " has shape ", shape_of(xyz), "; the limit is ", max_rows, " in all");
  }
  kernels::Batch batch{};
  batch.rows = static_cast<int>(count * capacity);
  batch.capacity = static_cast<int>(capacity);
  batch.packed = packed;

  if (table) {
    check_table(*table, table_name);
    if (xyz.rank != (packed ? 2 : 3)) {
      fail_value(names.xyz, " has shape ", shape_of(xyz), "; with ", table_name, " it must be ",
                 packed ? "(N, " : "(B, N, ", last, ')');
    }
    const std::int64_t entries = table->shape[0];
    if (packed) {
      count = entries - 1;
      if (count < 0 || count > max_rows || (count == 0 && batch.rows > 0)) {
        fail_value(table_name, " has ", entries, " entries; B clouds need B + 1");
      }
    } else if (entries != count) {
      fail_value(table_name, " has ", entries, " entries; it needs one for each of ", count,
                 " clouds");
    }
    batch.table = table->data;
    batch.table_stride = table->strides[0];
    batch.wide_table = table->dtype == DType::int64;
  }
  batch.clouds = static_cast<int>(count);

  if (table && !table->device.is_cuda()) {
    packed ? check_offsets(batch, names) : check_lengths(batch, table_name);
  }
  return batch;
}

CheckedClouds check_rows(const Clouds& clouds, const CloudNames& names, Operator* call) {
  const TensorView& xyz = clouds.xyz();
  check_tensor(xyz, names.xyz, xyz.device, names.xyz);
  const kernels::Batch batch = check_batch(clouds, names);
  if (const std::optional<TensorView>& table = table_of(clouds); table && call != nullptr) {
    using enum kernels::BadValue;
    const auto lengths = names.of_queries ? query_lengths : point_lengths;
    const auto offsets = names.of_queries ? query_offsets : point_offsets;
    call->tables.push_back({{batch, batch.packed ? offsets : lengths},
                            batch.packed ? names.offsets() : names.lengths(),
                            table->device});
  }
  const auto axes = static_cast<int>(std::min<std::int64_t>(columns_of(xyz), max_rows));
  return {{batch, rows_of(xyz, batch.packed), axes}, xyz};
}

CheckedClouds check_clouds(const Clouds& clouds, const CloudNames& names, Operator* call) {
  check_floating(clouds.xyz(), names.xyz);
  return check_rows(clouds, names, call);
}

void check_same_batch(const CheckedClouds& points, const CheckedClouds& queries) {
  check_tensor(queries.xyz, query_names.xyz, points.xyz.device, point_names.xyz);
  const kernels::Batch& of_points = points.clouds.batch;
  const kernels::Batch& of_queries = queries.clouds.batch;
  if (of_points.packed != of_queries.packed) {
    fail_value(of_points.packed ? query_names.offsets() : point_names.offsets(),
               " is missing; a packed batch needs both point_offsets and query_offsets");
  }
  if (points.xyz.rank != queries.xyz.rank) {
    fail_value("queries has shape ", shape_of(queries.xyz), ", but points has shape ",
               shape_of(points.xyz), "; both or neither must have a batch axis");
  }
  if (points.clouds.axes != queries.clouds.axes) {
    fail_value("queries has shape ", shape_of(queries.xyz), ", but points has shape ",
               shape_of(points.xyz), "; both must have as many coordinates, in their last axis");
  }
  if (of_points.clouds != of_queries.clouds) {
    const bool packed = of_points.packed;
    fail_value(packed ? query_names.offsets() : query_names.xyz, " has a batch of ",
               of_queries.clouds, ", but ", packed ? point_names.offsets() : point_names.xyz,
               " has a batch of ", of_points.clouds, "; they must be equal");
  }
}

kernels::Rows rows_of(const TensorView& tensor, bool packed) {
  if (tensor.rank == 1) return {tensor.data, 0, 0, tensor.shape[0], tensor.strides[0]};
  // The stride of an axis of one element is arbitrary. Dense values select the fastest kernels.
  const int last = tensor.rank - 1;
  const std::int64_t row_stride =
      tensor.shape[last - 1] > 1 ? tensor.strides[last - 1] : tensor.shape[last];
  return {.data = tensor.data,
          .cloud_stride = tensor.rank == 3 && tensor.shape[0] > 1 ? tensor.strides[0] : 0,
          .first_row_stride = packed ? row_stride : 0,
          .row_stride = row_stride,
          .column_stride = tensor.shape[last] > 1 ? tensor.strides[last] : 1};
}

int vector_width(const kernels::Rows& features, kernels::Type type, int channels,
                 const void* other) {
  using kernels::u64;
  if (features.column_stride != 1) return 1;
  const auto element = static_cast<u64>(kernels::size_of(type));
  const u64 strides = channels | features.cloud_stride | features.row_stride;
  const u64 bytes =
      std::bit_cast<u64>(features.data) | std::bit_cast<u64>(other) | strides * element | 16;
  return static_cast<int>((u64{1} << std::countr_zero(bytes)) / element);
}

}  // namespace vicino::ops
