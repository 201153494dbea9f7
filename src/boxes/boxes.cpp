#include "boxes/boxes.hpp"

namespace vicino::ops {

void check_box_columns(const TensorView& boxes, const char* name) {
  if (columns_of(boxes) == 7) return;
  fail_value(name, " has shape ", shape_of(boxes),
             "; a box is a row of 7: x, y, z, length, width, height and yaw",
             columns_of(boxes) > 7 ? ". Pass only those, as in boxes[..., :7]" : "");
}

kernels::CuboidRows check_boxes(const TensorView& boxes, const char* name, Device device,
                                const char* beside) {
  check_tensor(boxes, name, device, beside);
  check_floating(boxes, name);
  if (boxes.rank != 2) fail_value(name, " has shape ", shape_of(boxes), "; it must be (N, 7)");
  check_box_columns(boxes, name);
  check_size(boxes.shape[0], "the number of boxes", 0, max_rows);
  return {strided(boxes), kernel_type(boxes.dtype)};
}

}  // namespace vicino::ops
