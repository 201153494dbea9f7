#include "ops/strided/rows.hpp"

#include <bit>

#include "cpu/buffer.hpp"
#include "cpu/element_loops.hpp"
#include "cpu/parallel.hpp"

namespace vicino::ops {

using namespace kernels;

NormalizedRows::NormalizedRows(Normalization kind, const TensorView& x, std::int64_t axis,
                               const Maybe<DType>& dtype, const Into<TensorView>& out)
    : kind(kind), x(x) {
  check_input(x, "x", x.device);
  check_floating(x.dtype, "x");
  check_floating(dtype.value_or(x.dtype), "dtype");
  this->axis = check_axis(axis, x, "axis");
  this->out =
      choose_output(out, check_shape(sizes_of(x), dtype.value_or(x.dtype), x.device), x.strides);
  check_count(this->out, "the output");
  if (x.rank > 0) length = static_cast<int>(x.shape[this->axis]);
  others = Space(sizes_of(x), std::array{x.strides, this->out.strides}, 0, ~(1U << this->axis));
}

namespace {

// Moves rows between a tensor and an array of `computed`, with room for as many float64 in `spare`.
struct RowMover {
  const cpu::ElementLoops& loops;
  Type computed;
  double* spare;

  const void* read(DType dtype, const cpu::Patch& patch, void* values) const {
    const Type type = kernel_type(dtype);
    if (computed_type(type) == computed) return loops.read(type, patch, values);
    loops.cast_for(computed_type(type), computed)(loops.read(type, patch, spare), {}, {}, values,
                                                  patch.rows * patch.columns);
    return values;
  }

  void write(DType dtype, const cpu::Patch& patch, const void* values) const {
    const Type type = kernel_type(dtype);
    if (computed_type(type) == computed) return loops.store(type, patch, values);
    loops.cast_for(computed, computed_type(type))(values, {}, {}, spare,
                                                  patch.rows * patch.columns);
    loops.store(type, patch, spare);
  }
};

}  // namespace

void NormalizedRows::on_cpu(void* to) const {
  if (is_empty(x)) return;
  const cpu::ElementLoops& loops = cpu::element_loops();
  const Type computed = normalized_in(kernel_type(x.dtype), kernel_type(out.dtype));
  const Space::Axis& down = others.axes[0];
  const i64 rows = std::clamp<i64>(std::max(4096 / length / 16 * 16, x.strides[axis] == 1 ? 1 : 16),
                                   1, down.size);
  const i64 patches = ceil_div(down.size, rows);
  const int threads = cpu::threads_for(element_count(x), 1 << 14);
  const cpu::Buffer<double> memory(2 * rows * length * threads);

  const cpu::Buffer<double> affine(kind == Normalization::layer_norm ? 2 * i64{length} : 0);
  const auto read_affine = [&](const Maybe<TensorView>& tensor, float absent,
                               int number) -> const void* {
    if (kind != Normalization::layer_norm) return nullptr;
    const cpu::Patch patch{tensor ? tensor->data : &absent, 1, length, 0,
                           tensor ? tensor->strides[0] : 0};
    void* values = &affine[i64{number} * length];
    const void* read = RowMover{loops, computed, memory.data()}.read(
        tensor ? tensor->dtype : DType::float32, patch, values);
    return read == &absent ? std::memcpy(values, read, sizeof(absent)) : read;
  };
  const void* weights = read_affine(weight, 1, 0);
  const void* biases = read_affine(bias, 0, 1);

  // Short or strided rows are transposed as they are read, and a vector then holds several.
  const bool transposes = kind != Normalization::layer_norm && computed == Type::float32 &&
                          rows >= 16 && (length < 64 || std::abs(x.strides[axis]) > 1);
  const int tasks = static_cast<int>(patches * (others.count() / down.size));
  cpu::parallel_for(tasks, threads, [&](int task, int thread) {
    double* values = &memory[2 * rows * length * thread];
    const RowMover mover{loops, computed, values + rows * length};
    const i64 first = task % patches * rows;
    const auto count = static_cast<int>(std::min(rows, down.size - first));
    const Space::Offsets offsets = others.locate(task / patches, 1);
    const auto patch_of = [&](void* data, const TensorView& tensor, int track) {
      const i64 offset = offsets[track] + first * down.strides[track];
      void* start = static_cast<char*>(data) + offset * size_of(tensor.dtype);
      if (transposes)
        return cpu::Patch{start, length, count, tensor.strides[axis], down.strides[track]};
      return cpu::Patch{start, count, length, down.strides[track], tensor.strides[axis]};
    };
    const cpu::Patch result = patch_of(to, out, 1);
    const bool writes_directly = kernel_type(out.dtype) == computed && result.is_dense();
    const auto* from =
        static_cast<const char*>(mover.read(x.dtype, patch_of(x.data, x, 0), values));
    auto* into = static_cast<char*>(writes_directly ? result.data : values);
    const bool log = kind == Normalization::log_softmax;
    if (transposes)
      loops.softmax_columns(reinterpret_cast<const float*>(from), reinterpret_cast<float*>(into),
                            length, count, log);
    for (i64 row = 0; row < count && !transposes; ++row) {
      const i64 offset = row * length * size_of(computed);
      const cpu::RowValues one{from + offset, into + offset, length, weights, biases, epsilon};
      if (kind == Normalization::layer_norm) {
        loops.layer_norm(computed, one);
      } else {
        loops.softmax(computed, one, log);
      }
    }
    if (!writes_directly) mover.write(out.dtype, result, values);
  });
}

Prepared NormalizedRows::plan() const {
  const auto type_of = [&](const Maybe<TensorView>& tensor) {
    return kernel_type(tensor.value_or(x).dtype);
  };
  NormalizeConfig config{.kind = kind,
                         .type = kernel_type(x.dtype),
                         .out = kernel_type(out.dtype),
                         .has_weight = weight.has_value(),
                         .has_bias = bias.has_value(),
                         .weight = type_of(weight),
                         .bias = type_of(bias),
                         .width = 16 / size_of(x.dtype),
                         .strided = false,
                         .lanes = 1,
                         .loads = 1,
                         .streams = false};
  const auto has_vectors = [&](int width) {
    const auto fits = [&](const Maybe<TensorView>& tensor, int along) {
      return !tensor || (tensor->strides[along] == 1 && is_aligned(*tensor, width));
    };
    return length % width == 0 && others.steps_by(0, width) && others.steps_by(1, width) &&
           fits(x, axis) && fits(out, axis) && fits(weight, 0) && fits(bias, 0);
  };
  while (config.width > 1 && !has_vectors(config.width)) config.width /= 2;
  config.strided = !has_vectors(config.width);

  // Where a row is strided, adjacent threads should take adjacent rows, and so few share one.
  const bool is_across = std::abs(x.strides[axis]) > 1 && others.axes[0].strides[0] == 1;
  const int most_loads = is_across ? 32 : (config.width > 2 ? 4 : 8);
  const int runs = length / config.width;
  config.lanes = static_cast<int>(std::bit_ceil<u32>(ceil_div<i64>(runs, most_loads)));
  if (config.lanes == 1 && runs > 1 && config.width > 2) config.lanes = 2;  // for whole sectors
  config.loads = ceil_div<i64>(runs, config.lanes);
  // The first axis may change from frame to frame, so its size must not choose the kernel.
  if (config.lanes > 512 || axis == 0) {
    config.streams = true;
    config.lanes = 512;
    config.loads = 4;
  }

  const auto operand = [](const Maybe<TensorView>& tensor, int along) {
    return tensor ? NormalizeParams::Operand{tensor->data, static_cast<int>(tensor->strides[along])}
                  : NormalizeParams::Operand{};
  };
  NormalizeParams params{operand(x, axis),
                         operand(out, axis),
                         operand(weight, 0),
                         operand(bias, 0),
                         static_cast<u32>(others.count()),
                         static_cast<u32>(length),
                         1.0 / length,
                         epsilon,
                         {}};
  others.fill(params.walk);
  const int threads = config.lanes > 32
                          ? config.lanes
                          : block_size_for(i64{params.rows} * config.lanes, config.most_threads());
  Prepared call{x.device, {out}};
  call.launch({instantiate("general/normalize.cuh", config, "NormalizeParams",
                           {{"normalize_rows", config.most_threads()}})},
              {static_cast<int>(ceil_div<i64>(params.rows, threads / config.lanes)), threads},
              [params](const Buffers& buffers) {
                NormalizeParams bound = params;
                bound.out.data = buffers.output(0);
                return bound;
              });
  return call;
}

}  // namespace vicino::ops
