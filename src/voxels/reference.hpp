// The voxel operators' references, which work on the CPU with ordered maps.
#pragma once

#include "ops/sparse_conv/sparse_conv.hpp"
#include "ops/voxel_pool/voxel_pool.hpp"
#include "points/reference.hpp"

namespace vicino::reference {

using Site = std::array<int, 4>;

struct Voxels {
  std::vector<Site> sites;
  std::vector<int> of_points;
};

Voxels voxelize(const vicino::Clouds& points, const VoxelGrid& grid);
Voxels merge_sites(const std::vector<Site>& sites, const Cells& stride);

// `features` is (V,C). The points are in the clouds' rows, padding included.
std::vector<Sum> interpolate_voxels(const TensorView& features, const std::vector<Site>& sites,
                                    const vicino::Clouds& points, const VoxelGrid& grid);

std::vector<Sum> voxel_pool(const ops::VoxelPool& call);

// Of a strided map, without its capacity.
std::vector<Site> window_sites(const std::vector<Site>& inputs, const SparseMapOptions& options);

struct Pair {
  int tap;
  int input;
  int output;
};

std::vector<Pair> pairs_between(const std::vector<Site>& inputs, const std::vector<Site>& outputs,
                                const SparseMapOptions& options);

// These read no table, but `pairs`. The first leaves out the activation, and padding.
std::vector<Sum> sparse_conv(const ops::SparseConv& call, const std::vector<Pair>& pairs);
std::vector<Sum> weight_gradient(const ops::SparseWeightGradient& call,
                                 const std::vector<Pair>& pairs);

}  // namespace vicino::reference
