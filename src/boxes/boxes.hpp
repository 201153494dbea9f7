// Checks that the box operators share.
#pragma once

#include "boxes/cuboid.hpp"
#include "voxels/sites.hpp"

namespace vicino::ops {

// An (N,7) tensor on `device`, the device of the argument `beside`.
kernels::CuboidRows check_boxes(const TensorView& boxes, const char* name, Device device,
                                const char* beside);

// Its last axis has a box's seven numbers.
void check_box_columns(const TensorView& boxes, const char* name);

// Calls `visit` with a float or a double.
template <class Visit>
void with_scalar(kernels::Type scalar, Visit visit) {
  scalar == kernels::Type::float64 ? visit(double{}) : visit(float{});
}

}  // namespace vicino::ops
