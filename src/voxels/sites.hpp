// Checks that the voxel operators share. Each turns a public argument into its internal form.
#pragma once

#include <string>

#include "points/clouds.hpp"
#include "sparse/matrix.hpp"
#include "sparse/sites.hpp"
#include "vicino/voxels.hpp"

namespace vicino::ops {

// "(41, 1600, 1408)"
std::string text_of(const Cells& cells);
std::string text_of(const kernels::Site& site);

kernels::Bounds check_shape(const std::optional<Cells>& shape);

kernels::SiteRows check_sites(const TensorView& sites, const std::optional<Cells>& shape);

// A tensor of one axis is one column.
kernels::Strided strided(const TensorView& tensor);

// A table of pairs with its taps in the opposite order.
TensorView mirrored(TensorView table);

// Slots for `count` sites, with `spread` times as many as far as 32 bits allow.
kernels::u32 slots_for(std::int64_t count, double spread);

}  // namespace vicino::ops
