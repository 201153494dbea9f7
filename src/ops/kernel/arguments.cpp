#include <bit>
#include <utility>

#include "ops/kernel/kernel.hpp"

namespace vicino::user {
namespace {

using namespace kernels;
using Given = decltype(KernelCall::arguments)::value_type;

constexpr std::int64_t max_rows = 2'000'000'000;  // of any axis, and pixels with their padding
constexpr std::int64_t max_columns = 1 << 28;     // of a Matrix, whose rows' bytes have 32 bits
constexpr std::int64_t max_window_row = 1 << 19;  // taps times channels; see PatchLoader
constexpr std::int64_t max_slices = 65535;

// Builds its text only for an error.
struct Name {
  std::size_t number;
  const std::string& function;
};

std::ostream& operator<<(std::ostream& out, const Name& name) {
  return out << "argument " << name.number + 1 << " of " << name.function;
}

u64 number_bits(const Given& passed, Type type, const Name& name) {
  const auto* whole = std::get_if<std::int64_t>(&passed);
  const bool floating = is_floating(public_type(type));
  if (std::holds_alternative<TensorView>(passed) || (whole == nullptr && !floating)) {
    fail_type(name, " is a ", std::holds_alternative<double>(passed) ? "float" : "tensor",
              "; it must be ", floating ? "a number" : "an integer");
  }
  if (floating) {
    const double number = whole != nullptr ? static_cast<double>(*whole) : std::get<double>(passed);
    return type == Type::float64 ? std::bit_cast<u64>(number)
                                 : std::bit_cast<u32>(static_cast<float>(number));
  }
  if (type == Type::int32 && !std::in_range<int>(*whole))
    fail_value(name, " is ", *whole, "; it must fit in an int");
  return *whole;
}

void check_operand(const TensorView& tensor, const Parameter& parameter, const Name& name) {
  const std::int64_t columns = ops::columns_of(tensor);
  const bool windows = parameter.kind == ParameterKind::windows;
  const int unit = windows ? parameter.box_columns : chunk_bytes / size_of(tensor.dtype);
  const std::int64_t most = windows ? max_window_row / parameter.window.taps : max_columns;
  if (columns % unit != 0 || columns > most) {
    fail_value(name, " has shape ", shape_of(tensor), "; its last axis must be a multiple of ",
               unit, windows ? ", the tile's block_k," : ", which is 16 bytes,", " up to ", most);
  }
  if (std::bit_cast<u64>(tensor.data) % chunk_bytes != 0)
    fail_value(name, " must be aligned to 16 bytes");
  if (!windows) return;
  const std::int64_t height = tensor.shape[1] + 2 * parameter.window.padding;
  const std::int64_t width = tensor.shape[2] + 2 * parameter.window.padding;
  const int span = parameter.window.axis().span(1);
  if (std::min(height, width) < span || 1.0 * tensor.shape[0] * height * width > max_rows) {
    fail_value(name, " has shape ", shape_of(tensor), "; it must be (N, H, W, C), at least ", span,
               " high and wide with its padding, and of at most ", max_rows, " pixels");
  }
}

Argument tensor_argument(const Given& passed, const Parameter& parameter, const Name& name) {
  const auto* tensor = std::get_if<TensorView>(&passed);
  if (tensor == nullptr) fail_type(name, " is a number; it must be a tensor");
  if (tensor->dtype != public_type(parameter.type))
    fail_type(name, " is ", tensor->dtype, "; it must be ", public_type(parameter.type));
  if (tensor->rank != parameter.rank)
    fail_value(name, " has shape ", shape_of(*tensor), "; it must have ", parameter.rank,
               parameter.rank == 1 ? " axis" : " axes");
  if (!is_contiguous(*tensor))
    fail_value(name, " has gaps or another order; it must be contiguous");
  Argument argument{std::bit_cast<u64>(tensor->data), {}};
  for (int axis = 0; axis < tensor->rank; ++axis) {
    if (tensor->shape[axis] > max_rows)
      fail_value(name, " has shape ", shape_of(*tensor), "; the limit is ", max_rows, " an axis");
    argument.sizes[axis] = static_cast<int>(tensor->shape[axis]);
  }
  if (parameter.kind != ParameterKind::tensor) check_operand(*tensor, parameter, name);
  return argument;
}

MapSpec map_of(const Argument& argument, const Parameter& parameter) {
  const int (&sizes)[4] = argument.sizes;
  const bool windows = parameter.kind == ParameterKind::windows;
  const int columns = sizes[parameter.rank - 1];
  const MapSpec map =
      image_map(std::bit_cast<void*>(argument.bits), columns, columns,
                windows ? Pixel{sizes[0], sizes[1], sizes[2]} : Pixel{1, 1, sizes[0]},
                parameter.box_columns, {1, 1, parameter.box_rows});
  const Window& window = parameter.window;
  return windows ? as_im2col(map, window.axis(), window.axis(), window.over(sizes)) : map;
}

cuda::LaunchShape grid_of(std::vector<std::int64_t> shape, const Prepared& call, const Tile& tile) {
  if (shape.empty() && !call.outputs.empty() && call.outputs[0].rank == 2) {
    shape = {call.outputs[0].shape[0], call.outputs[0].shape[1]};
  }
  if (shape.size() < 2 || shape.size() > 3) {
    fail_value(
        "shape must be (rows, columns) or (rows, columns, layers); only a kernel whose first "
        "output has two axes can do without");
  }
  const int rows = ops::check_size(shape[0], "the number of rows", 0, max_rows);
  const int columns = ops::check_size(shape[1], "the number of columns", 0, max_slices * tile.n);
  const int layers =
      shape.size() == 3 ? ops::check_size(shape[2], "the number of layers", 0, max_slices) : 1;
  return {columns == 0 || layers == 0 ? 0 : ceil_div(rows, tile.m), tile.threads,
          ceil_div(columns, tile.n), layers};
}

}  // namespace

Device device_of(const KernelCall& call, const std::string& function) {
  std::optional<Device> device;
  for (std::size_t i = 0; i < call.arguments.size(); ++i) {
    const auto* tensor = std::get_if<TensorView>(&call.arguments[i]);
    if (tensor == nullptr) continue;
    if (!tensor->device.is_cuda() || tensor->device != device.value_or(tensor->device)) {
      fail_value(Name{i, function}, " is on ", tensor->device,
                 "; all tensors must be on one CUDA GPU");
    }
    ops::check_tensor(*tensor, "a tensor", tensor->device, "");
    device = tensor->device;
  }
  if (!device) fail_type(function, " got no tensor; it needs one, which says what GPU to run on");
  return *device;
}

Prepared prepare_launch(const KernelCall& call, const std::string& function, const Tile& tile,
                        const cuda::Module& module, std::span<const Parameter> parameters) {
  if (call.arguments.size() != parameters.size()) {
    fail_type(function, " takes ", parameters.size(), " arguments, but got ",
              call.arguments.size());
  }
  Prepared prepared{device_of(call, function), {}};
  std::array<Argument, max_arguments> values{};
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Given& passed = call.arguments[i];
    if (parameters[i].kind == ParameterKind::number) {
      values.at(i).bits = number_bits(passed, parameters[i].type, {i, function});
      continue;
    }
    values.at(i) = tensor_argument(passed, parameters[i], {i, function});
    if (parameters[i].written != 0) prepared.outputs.push_back(std::get<TensorView>(passed));
  }
  ops::check_size(std::ssize(prepared.outputs), "the number of tensors that are not const", 0,
                  max_outputs);

  const cuda::LaunchShape grid = grid_of(call.shape, prepared, tile);
  for (std::size_t i = 0; i < parameters.size() && grid.blocks > 0; ++i) {
    if (parameters[i].kind < ParameterKind::matrix ||
        !is_empty(std::get<TensorView>(call.arguments[i])))
      continue;
    fail_value(Name{i, function},
               " is empty; an operand may be only if there are no blocks to run");
  }
  prepared.launch({module}, grid, [values, parameters](const Buffers& buffers) {
    KernelArguments all{};
    int maps = 0;
    int outputs = 0;
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      all.values[i] = values[i];
      if (parameters[i].written != 0)
        all.values[i].bits = std::bit_cast<u64>(buffers.output(outputs++));
      if (parameters[i].box_rows > 0)
        all.maps[maps++] = cuda::encode(map_of(values[i], parameters[i]));
    }
    return all;
  });
  return prepared;
}

}  // namespace vicino::user
