// The expression is interpreted over blocks of elements, with one vectorized loop for each step.
#include <utility>

#include "cpu/buffer.hpp"
#include "cpu/element_loops.hpp"
#include "cpu/parallel.hpp"
#include "ops/pointwise/pointwise.hpp"

namespace vicino::ops {
namespace {

using namespace kernels;

// The padding keeps the arrays of consecutive steps from sharing cache sets.
struct alignas(64) Values {
  std::byte bytes[8 * cpu::block_values + 64];
};

// A block is some rows and columns of the two fastest axes.
struct Block {
  Space::Offsets offsets;
  int rows, columns;
};

class Interpreter {
 public:
  Interpreter(const Pointwise& op, const Space& space, void* out)
      : op_(op), steps_(op.formula->steps), space_(space), out_(out) {
    for (int i = 0; i < std::ssize(steps_); ++i) {
      const auto& [code, type, inputs] = steps_[i];
      const int count = input_count(code);
      const Type from = computed_type(count == 0 ? type : steps_[inputs[count - 1]].type);
      if (code == Code::cast) {
        // The store rounds or wraps the last value anyway.
        const bool is_stored = i + 1 == std::ssize(steps_) && type != Type::boolean;
        const Type to = is_stored ? computed_type(type) : type;
        if (to != from) calls_[i].step = loops_.cast_for(from, to);
        continue;
      }
      if (count > 0) calls_[i].step = loops_.step_for(code, from);
      const bool can_leave_range = code != Code::operand && code != Code::where && !compares(code);
      if (can_leave_range && !is_float(type) && type != computed_type(type))
        calls_[i].wrap = loops_.cast_for(Type::int32, type);
    }
  }

  // The numbers and sizes, which serve all of a thread's blocks.
  void fill_constants(Values* arrays, int count) const {
    for (int i = 0; i < std::ssize(steps_); ++i) {
      const Step& step = steps_[i];
      if (step.code != Code::number && step.code != Code::size) continue;
      cpu::with_computed(computed_type(step.type), [&]<Type type> {
        Stored<type> value{};
        if (step.code == Code::size) {
          value = static_cast<Stored<type>>(op_.sizes[step.inputs[0]]);
        } else {
          std::memcpy(&value, &op_.formula->numbers[step.inputs[0]], sizeof(value));
        }
        std::fill_n(reinterpret_cast<Stored<type>*>(&arrays[i]), count, value);
      });
      if (calls_[i].wrap != nullptr) calls_[i].wrap(&arrays[i], {}, {}, &arrays[i], count);
    }
  }

  // `values` points at each step's results. An operand that is the same as in the block before,
  // such as a bias, is not read again.
  void run(const Block& block, const Block& before, Values* arrays, const void** values) const {
    const int count = block.rows * block.columns;
    const int last = static_cast<int>(steps_.size()) - 1;
    const Type out_type = steps_[last].type;
    const cpu::Patch out = patch_of(0, out_, out_type, block);
    const bool writes_directly = out_type == computed_type(out_type) && out.is_dense();
    const bool has_same_size = block.rows == before.rows && block.columns == before.columns;
    for (int i = 0; i <= last; ++i) {
      const auto& [code, type, inputs] = steps_[i];
      void* to = i == last && writes_directly ? out.data : &arrays[i];
      if (code == Code::number || code == Code::size) {
        values[i] = &arrays[i];
        continue;
      }
      if (code == Code::operand && has_same_size && i < last &&
          block.offsets[inputs[0]] == before.offsets[inputs[0]])
        continue;
      values[i] = to;
      if (code == Code::operand) {
        const cpu::Patch patch = patch_of(inputs[0], op_.tensors[inputs[0]].data, type, block);
        values[i] = loops_.read(type, patch, to);
      } else if (code == Code::index) {
        write_coordinates(inputs[0], type, block, to);
      } else if (calls_[i].step == nullptr) {
        values[i] = values[inputs[0]];
      } else {
        calls_[i].step(values[inputs[0]], values[inputs[1]], values[inputs[2]], to, count);
      }
      if (calls_[i].wrap != nullptr) calls_[i].wrap(to, {}, {}, to, count);
    }
    if (!writes_directly || values[last] != out.data) loops_.store(out_type, out, values[last]);
  }

 private:
  struct Calls {
    cpu::StepLoop step = nullptr;
    cpu::StepLoop wrap = nullptr;  // brings a small integer back into its range
  };

  cpu::Patch patch_of(int track, void* data, Type type, const Block& block) const {
    return {static_cast<char*>(data) + block.offsets[track] * size_of(type), block.rows,
            block.columns, space_.axes[1].strides[track], space_.axes[0].strides[track]};
  }

  void write_coordinates(int track, Type any_type, const Block& block, void* to) const {
    cpu::with_computed(computed_type(any_type), [&]<Type type> {
      auto* next = static_cast<Stored<type>*>(to);
      const i64 step = space_.axes[0].strides[track];
      for (int row = 0; row < block.rows; ++row) {
        const i64 first = block.offsets[track] + row * space_.axes[1].strides[track];
        for (int i = 0, columns = block.columns; i < columns; ++i)
          *next++ = static_cast<Stored<type>>(first + i * step);
      }
    });
  }

  const cpu::ElementLoops& loops_ = cpu::element_loops();
  const Pointwise& op_;
  const std::vector<Step>& steps_;
  const Space& space_;
  void* out_;
  std::array<Calls, max_instructions> calls_{};
};

}  // namespace

void Pointwise::on_cpu(Buffers& buffers) const {
  if (is_idle()) return;
  // A transposition takes square blocks, so that both sides use whole cache lines.
  Space elements = space;
  const int across = transposed_axis();
  if (across > 1) std::swap(elements.axes[1], elements.axes[across]);
  const i64 all_columns = elements.axes[0].size, all_rows = elements.axes[1].size;
  const i64 least_rows = across > 0 ? std::min<i64>(all_rows, 32) : 1;
  const i64 columns = std::min(all_columns, cpu::block_values / least_rows);
  const i64 rows = std::min(all_rows, cpu::block_values / columns);

  // The space of the blocks' first elements.
  Space blocks = elements;
  for (const auto& [axis, size] : {std::pair{0, columns}, std::pair{1, rows}}) {
    blocks.axes[axis].size = ceil_div(blocks.axes[axis].size, size);
    for (i64& stride : blocks.axes[axis].strides) stride *= size;
  }
  const i64 count = blocks.count();
  const i64 task_blocks = std::max(ceil_div<i64>(count, 1 << 20), 16384 / (rows * columns));
  const int length = static_cast<int>(formula->steps.size());
  const int threads = cpu::threads_for(elements.count() * length, 1 << 16);

  const Interpreter interpreter(*this, elements, buffers.output(0));
  const cpu::Buffer<Values> arrays(threads * length);
  std::vector<char> is_started(threads);
  cpu::parallel_for(
      static_cast<int>(ceil_div(count, task_blocks)), threads, [&](int task, int thread) {
        Values* own = &arrays[thread * length];
        if (std::exchange(is_started[thread], 1) == 0)
          interpreter.fill_constants(own, static_cast<int>(rows * columns));
        const i64 end = std::min(count, (task + 1) * task_blocks);
        Block before{};
        const void* values[max_instructions] = {};
        for (i64 number = task * task_blocks; number < end; ++number) {
          const i64 column = number % blocks.axes[0].size * columns;
          const i64 row = number / blocks.axes[0].size % blocks.axes[1].size * rows;
          const Block block{blocks.locate(number), static_cast<int>(std::min(rows, all_rows - row)),
                            static_cast<int>(std::min(columns, all_columns - column))};
          interpreter.run(block, before, own, values);
          before = block;
        }
      });
}

}  // namespace vicino::ops
