#include "voxels/reference.hpp"

#include <cmath>
#include <map>

namespace vicino::reference {
namespace {

using kernels::i64;

double element(const kernels::Strided& rows, kernels::Type type, i64 row, i64 column) {
  return reference::element(rows.data, type, row * rows.row_stride + column * rows.column_stride);
}

// Numbers sites as they first come.
struct Numbering {
  int of(const Site& site) {
    const auto [entry, is_new] = numbers.emplace(site, sites.size());
    if (is_new) sites.push_back(site);
    return entry->second;
  }

  std::map<Site, int> numbers;
  std::vector<Site> sites;
};

// Calls `visit(tap, shifts)`. The tap of output cell o reads o * stride + shift.
template <class Visit>
void for_each_tap(const SparseMapOptions& options, Visit visit) {
  const Cells& size = options.kernel;
  for (int tap = 0; tap < size[0] * size[1] * size[2]; ++tap) {
    Cells shifts{tap / size[2] / size[1], tap / size[2] % size[1], tap % size[2]};
    for (int axis = 0; axis < 3; ++axis) {
      const i64 step = options.dilation[axis];
      shifts[axis] = shifts[axis] * step -
                     (options.submanifold ? size[axis] / 2 * step : options.padding[axis]);
    }
    visit(tap, shifts);
  }
}

// In cells from the grid's origin, rounded as `voxelize` rounds it.
double position_of(const kernels::Clouds& clouds, kernels::Type type, const kernels::Cloud& cloud,
                   int index, int axis, const VoxelGrid& grid) {
  const double x = reference::element(clouds.xyz, type, cloud, index, axis);
  return type == kernels::Type::float64
             ? (x - grid.origin[axis]) / grid.size[axis]
             : (float(x) - float(grid.origin[axis])) / float(grid.size[axis]);
}

}  // namespace

Voxels voxelize(const vicino::Clouds& points, const VoxelGrid& grid) {
  const kernels::Clouds clouds = ops::check_clouds(points, ops::point_names).clouds;
  const kernels::Type type = kernel_type(points.xyz().dtype);
  Numbering numbering;
  std::vector<int> of_points(clouds.batch.rows, -1);
  for (int id = 0; id < clouds.batch.clouds; ++id) {
    const kernels::Cloud cloud = clouds.batch.cloud(id);
    for (int index = 0; index < cloud.size; ++index) {
      Site site{id};
      bool inside = true;
      for (int axis = 0; inside && axis < 3; ++axis) {
        const double cell = std::floor(position_of(clouds, type, cloud, index, axis, grid));
        inside = grid.shape ? cell >= 0 && cell < double((*grid.shape)[axis]) : std::isfinite(cell);
        if (inside) site[axis + 1] = static_cast<int>(cell);
      }
      if (inside) of_points[cloud.first_row + index] = numbering.of(site);
    }
  }
  return {numbering.sites, of_points};
}

Voxels merge_sites(const std::vector<Site>& sites, const Cells& stride) {
  Numbering numbering;
  std::vector<int> of_rows;
  for (Site site : sites) {
    for (int axis = 0; axis < 3; ++axis)
      site[axis + 1] = static_cast<int>(std::floor(site[axis + 1] / double(stride[axis])));
    of_rows.push_back(site[0] < 0 ? -1 : numbering.of(site));
  }
  return {numbering.sites, of_rows};
}

// Every site adds its features, weighted by a tent around its centre.
std::vector<Sum> interpolate_voxels(const TensorView& features, const std::vector<Site>& sites,
                                    const vicino::Clouds& points, const VoxelGrid& grid) {
  const kernels::Clouds clouds = ops::check_clouds(points, ops::point_names).clouds;
  const kernels::Type type = kernel_type(points.xyz().dtype);
  const i64 channels = features.shape[1];
  std::map<Site, int> first_rows;
  for (int row = 0; row < std::ssize(sites); ++row) first_rows.emplace(sites[row], row);
  std::vector<Sum> out(clouds.batch.rows * channels);
  for (const auto& [site, row] : first_rows) {
    if (site[0] < 0 || site[0] >= clouds.batch.clouds) continue;
    const kernels::Cloud cloud = clouds.batch.cloud(site[0]);
    for (int index = 0; index < cloud.size; ++index) {
      double weight = 1;
      for (int axis = 0; axis < 3 && weight > 0; ++axis) {
        const double position = position_of(clouds, type, cloud, index, axis, grid);
        weight *= 1 - std::abs(position - (site[axis + 1] + 0.5));
      }
      for (int c = 0; weight > 0 && c < channels; ++c) {
        out[(cloud.first_row + index) * channels + c].add(
            weight * element(ops::strided(features), kernel_type(features.dtype), row, c));
      }
    }
  }
  return out;
}

std::vector<Sum> voxel_pool(const ops::VoxelPool& call) {
  using kernels::Reduction;
  const kernels::VoxelPoolParams& params = call.params;
  const Reduction reduction = call.config.reduction;
  std::vector<Sum> out(i64{params.voxel_of.voxels} * params.channels);
  std::vector<int> counts(params.voxel_of.voxels);
  for (int row = 0; row < params.voxel_of.rows; ++row) {
    const i64 voxel = params.voxel_of.indices[row];
    if (voxel < 0 || counts[voxel] == call.most) continue;
    for (int c = 0; c < params.channels; ++c) {
      const double value = element(params.features, call.config.sums.type, row, c);
      Sum& result = out[voxel * params.channels + c];
      if (adds(reduction)) {
        result.add(value);
      } else if (counts[voxel] == 0 || std::isnan(value) ||
                 (reduction == Reduction::max ? value > result.value : value < result.value)) {
        result.value = value;
      }
    }
    ++counts[voxel];
  }
  for (i64 i = 0; reduction == Reduction::mean && i < std::ssize(out); ++i) {
    out[i].value /= std::max(counts[i / params.channels], 1);
  }
  return out;
}

std::vector<Site> window_sites(const std::vector<Site>& inputs, const SparseMapOptions& options) {
  Numbering numbering;
  for (const Site& input : inputs) {
    for_each_tap(options, [&](int, const Cells& shifts) {
      Site output = input;
      for (int axis = 0; axis < 3; ++axis) {
        const i64 scaled = input[axis + 1] - shifts[axis];
        const i64 last_read =
            scaled - options.padding[axis] + (options.kernel[axis] - 1) * options.dilation[axis];
        if (input[0] < 0 || scaled % options.stride[axis] != 0) return;
        if (options.shape &&
            (scaled < 0 || last_read >= (*options.shape)[axis] + options.padding[axis])) {
          return;
        }
        output[axis + 1] = static_cast<int>(scaled / options.stride[axis]);
      }
      numbering.of(output);
    });
  }
  return numbering.sites;
}

std::vector<Pair> pairs_between(const std::vector<Site>& inputs, const std::vector<Site>& outputs,
                                const SparseMapOptions& options) {
  std::map<Site, int> rows;
  for (int row = 0; row < std::ssize(inputs); ++row) rows.emplace(inputs[row], row);
  std::vector<Pair> pairs;
  for (int row = 0; row < std::ssize(outputs); ++row) {
    for_each_tap(options, [&](int tap, const Cells& shifts) {
      Site read = outputs[row];
      for (int axis = 0; axis < 3; ++axis)
        read[axis + 1] = static_cast<int>(read[axis + 1] * options.stride[axis] + shifts[axis]);
      if (read[0] >= 0 && rows.contains(read)) pairs.push_back({tap, rows[read], row});
    });
  }
  return pairs;
}

std::vector<Sum> sparse_conv(const ops::SparseConv& call, const std::vector<Pair>& pairs) {
  const auto& [type, channels, filters, taps, finish] = call.layer;
  const kernels::SparseConvParams& params = call.params;
  const kernels::Strided& weight = params.weight.rows;
  std::vector<Sum> out(i64{params.pairs.rows} * filters);
  for (i64 i = 0; i < std::ssize(out); ++i) {
    if (finish.bias) out[i].add(element(params.bias, type, 0, i % filters));
    if (finish.residual) out[i].add(element(params.residual, type, i / filters, i % filters));
  }
  for (const Pair& pair : pairs) {
    for (int c = 0; c < channels; ++c) {
      const double feature = element(params.features, type, pair.input, c);
      const i64 start = pair.tap * params.weight.tap_stride + c * weight.column_stride;
      for (int f = 0; f < filters; ++f) {
        out[i64{pair.output} * filters + f].add(
            feature * reference::element(weight.data, type, start + f * weight.row_stride));
      }
    }
  }
  return out;
}

std::vector<Sum> weight_gradient(const ops::SparseWeightGradient& call,
                                 const std::vector<Pair>& pairs) {
  const auto& [type, channels, filters, taps, finish] = call.layer;
  std::vector<Sum> out(call.layer.weights());
  for (const Pair& pair : pairs) {
    for (i64 f = 0; f < filters; ++f) {
      const double slope = element(call.params.of_output, type, pair.output, f);
      for (int c = 0; c < channels; ++c) {
        out[(f * taps + pair.tap) * channels + c].add(
            slope * element(call.params.features, type, pair.input, c));
      }
    }
  }
  return out;
}

}  // namespace vicino::reference
