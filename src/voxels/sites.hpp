// Checks that the voxel operators share. Each turns a public argument into its internal form.
#pragma once

#include <string>

#include "call/prepared.hpp"
#include "points/clouds.hpp"
#include "sparse/clear.hpp"
#include "sparse/integers.hpp"
#include "sparse/matrix.hpp"
#include "sparse/sites.hpp"
#include "vicino/voxels.hpp"

namespace vicino::ops {

// "(41, 1600, 1408)"
std::string text_of(const Cells& cells);
std::string text_of(const kernels::Site& site);

kernels::Bounds check_shape(const std::optional<Cells>& shape);

kernels::SiteRows check_sites(const TensorView& sites, const std::optional<Cells>& shape,
                              const char* name = "sites");

// On the CPU: the row is a site within the bounds, or padding.
void check_site(const kernels::SiteRows& sites, int row, const char* name = "sites");

// A tensor of one axis is one column.
kernels::Strided strided(const TensorView& tensor);

// A batch of tensors of `rank` axes, as one such tensor. Any other is left for checks to refuse.
TensorView without_batch(TensorView tensor, int rank, const char* name);

// If there are any, they are an integer for each row of `rows`, which is the argument `beside`.
kernels::Integers check_labels(const Maybe<TensorView>& labels, const char* name,
                               const TensorView& rows, const char* beside);

// Of `lists` lists of `max_points` rows each.
void check_table_size(double lists, int max_points);

kernels::ClearParams::Array cleared(void* data, std::size_t bytes, kernels::u32 word);

// One launch, for about so many bytes in all.
void add_clearing(Prepared& call, std::size_t bytes,
                  const std::function<kernels::ClearParams(const Buffers&)>& arrays_for);

struct ClearedOutput {
  int output;
  kernels::u32 word = 0;
};

// The same for one or two of the call's contiguous outputs.
void add_clearing(Prepared& call, std::initializer_list<ClearedOutput> outputs);

// Waits for the count in the second output, and allocates so many rows of the first.
void add_counted_allocation(Prepared& call);

// For up to `count` sites whose numbers are below `numbers`. It has at least `spread` times as many
// slots, as far as 32 bits allow.
kernels::SiteTable table_for(std::int64_t count, double spread, std::int64_t numbers,
                             kernels::u32* slots = nullptr);

}  // namespace vicino::ops
