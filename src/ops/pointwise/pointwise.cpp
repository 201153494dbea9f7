#include "ops/pointwise/pointwise.hpp"

namespace vicino::ops {

using namespace kernels;

Pointwise::Pointwise(const Args<TensorView>& args) : formula(formula_of(args.expression)) {
  const auto& operands = args.operands;
  check_size(std::ssize(operands), "the number of operands", 0, max_operands);
  check_size(std::ssize(args.sizes), "the number of sizes", formula->sizes, max_sizes);
  std::ranges::copy(args.sizes, sizes.begin());
  if (args.out) device = args.out->device;
  if (!operands.empty()) device = operands[0].device;
  const TensorView needed =
      check_shape(args.shape, public_type(formula->steps.back().type), device);

  std::array<Strides, max_operands> broadcasts;
  Strides order{};
  for (i64 i = 0, largest = -1; i < std::ssize(operands); ++i) {
    check_tensor(operands[i], "an operand", device, "the first");
    broadcasts[i] = broadcast(operands[i], "an operand", args.shape);
    i64 distinct = 1;
    for (int axis = 0; axis < needed.rank; ++axis)
      distinct *= broadcasts[i][axis] == 0 ? 1 : needed.shape[axis];
    if (distinct > largest) order = broadcasts[i];
    largest = std::max(largest, distinct);
  }
  outputs = {choose_output(args.out, needed, order)};

  std::array<Strides, max_tracks> strides{outputs[0].strides};
  tensors.reserve(1 + formula->leaves.size());
  tensors.push_back(outputs[0]);
  for (const Instruction& leaf : formula->leaves) {
    if (leaf.code == Code::index) {
      check_size(leaf.which, "the axis of the expression's index", 0, needed.rank - 1);
      strides[tensors.size()][leaf.which] = 1;
      tensors.emplace_back();
      continue;
    }
    check_size(leaf.which, "the expression's operand", 0, std::ssize(operands) - 1);
    if (const DType dtype = operands[leaf.which].dtype; dtype != leaf.type)
      fail_type("operand ", leaf.which, " is ", dtype, ", but the expression reads ", leaf.type);
    strides[tensors.size()] = broadcasts[leaf.which];
    tensors.push_back(operands[leaf.which]);
  }
  space = Space(args.shape, std::span(strides).first(tensors.size()), 0);
}

int Pointwise::transposed_axis() const {
  for (int track = 1; track < space.tracks; ++track) {
    if (tensors[track].data == nullptr || std::abs(space.axes[0].strides[track]) <= 1) continue;
    for (int axis = 1; axis < space.rank; ++axis) {
      if (space.axes[axis].strides[track] == 1) return axis;
    }
  }
  return 0;
}

Pointwise copy_into(const TensorView& to, const TensorView& from) {
  Expression expression{{Code::operand, from.dtype}};
  if (to.dtype != from.dtype) expression.push_back({Code::cast, to.dtype, {0, -1, -1}});
  const auto shape = sizes_of(to);
  return Pointwise({{from}, text_of(expression), {shape.begin(), shape.end()}, {}, {to}});
}

}  // namespace vicino::ops
