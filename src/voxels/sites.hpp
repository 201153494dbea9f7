// Checks that the voxel operators share. Each turns a public argument into its internal form.
#pragma once

#include <string>

#include "call/prepared.hpp"
#include "points/clouds.hpp"
#include "sparse/clear.hpp"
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

// Rounded up to whole chunks.
kernels::ClearParams::Array cleared(void* data, std::size_t bytes, kernels::u32 word);

// One launch, for about so many bytes in all.
void add_clearing(Prepared& call, std::size_t bytes,
                  const std::function<kernels::ClearParams(const Buffers&)>& arrays_for);

// For up to `count` sites whose numbers are below `numbers`. It has at least `spread` times as many
// slots, as far as 32 bits allow.
kernels::SiteTable table_for(std::int64_t count, double spread, std::int64_t numbers,
                             kernels::u32* slots = nullptr);

}  // namespace vicino::ops
