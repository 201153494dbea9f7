// x is read in patches, whose rows are terms and whose columns are results. The order of the terms
// does not depend on the number of threads.
#include "cpu/buffer.hpp"
#include "cpu/element_loops.hpp"
#include "cpu/parallel.hpp"
#include "ops/reduce/reduce.hpp"

namespace vicino::ops {
namespace {

using namespace kernels;

// Patches that are added one after another. Such slices are then added in pairs, so the rounding
// error stays small.
constexpr i64 slice_patches = 64;

template <Type computed>
class PatchReduction {
 public:
  PatchReduction(const Reduction& op, void* out) : op_(op), out_(static_cast<char*>(out)) {}

  void run() const {
    const i64 groups = column_patches_ * (op_.kept.count() / across_.size);
    const i64 slices = finds_index(op_.kind) ? 1 : ceil_div(patches_, slice_patches);
    const i64 task_terms =
        std::max<i64>(1, columns_ * op_.reduced.count() / std::max<i64>(slices, 1));
    const int step = static_cast<int>(ceil_div<i64>(1 << 15, task_terms));
    if (slices <= 1) {
      return cpu::parallel_each(groups, step, [&](i64 number) {
        const Group group = group_at(number);
        if (finds_index(op_.kind)) return find_indices(group);
        Value results[cpu::block_values];
        reduce(group, 0, patches_, results);
        finish(group, results);
      });
    }
    const cpu::Buffer<Value> partials(groups * slices * columns_);
    cpu::parallel_each(groups * slices, step, [&](i64 number) {
      const Group group = group_at(number / slices);
      const i64 slice = number % slices, first = slice * slice_patches;
      Value results[cpu::block_values];
      reduce(group, first, std::min(first + slice_patches, patches_), results);
      std::copy_n(results, group.columns,
                  &partials[(number - slice) * columns_ + slice * group.columns]);
    });
    cpu::parallel_each(groups, step * slice_patches, [&](i64 number) {
      const Group group = group_at(number);
      Value* rows = &partials[number * slices * columns_];
      merge_rows(rows, slices, group.columns);
      finish(group, rows);
    });
  }

 private:
  using Value = Stored<computed>;

  // Adjacent results.
  struct Group {
    i64 x, out;
    int columns;
  };

  Group group_at(i64 number) const {
    const i64 first = column_patches_ == 1 ? 0 : number % column_patches_ * columns_;
    const Space::Offsets offsets = op_.kept.locate(number / column_patches_, 1);
    return {offsets[0] + first * across_.strides[0], offsets[1] + first * across_.strides[1],
            static_cast<int>(std::min(columns_, across_.size - first))};
  }

  // Points at `rows` of terms, which may be in `values`.
  const Value* read(const Group& group, i64 patch, Value* values, int& rows) const {
    const i64 first = patch == 0 ? 0 : patch % row_patches_ * rows_;
    i64 offset = group.x + first * down_.strides[0];
    if (patch >= row_patches_) offset += op_.reduced.locate(patch / row_patches_, 1)[0];
    rows = static_cast<int>(std::min(rows_, down_.size - first));
    const cpu::Patch from{static_cast<char*>(op_.x.data) + offset * size_of(type_), rows,
                          group.columns, down_.strides[0], across_.strides[0]};
    if (term_ == computed_type(type_))
      return static_cast<const Value*>(loops_.read(type_, from, values));
    double loaded[cpu::block_values];
    loops_.cast_for(computed_type(type_), term_)(loops_.read(type_, from, loaded), {}, {}, values,
                                                 rows * group.columns);
    return values;
  }

  // Into the first row.
  void merge_rows(Value* values, i64 rows, int columns) const {
    for (; rows > 1; rows -= rows / 2)
      merge_(values, values + (rows - rows / 2) * columns, {}, values,
             static_cast<int>(rows / 2 * columns));
  }

  void reduce(const Group& group, i64 first, i64 end, Value* results) const {
    Value values[cpu::block_values];
    int rows = 0;
    if (end - first == 1 && group.columns == 1) {
      const Value* terms = read(group, first, values, rows);
      return fold_(terms, {}, {}, results, rows);
    }
    std::fill_n(results, rows_ * group.columns, identity_of<Value>(code_));
    for (i64 patch = first; patch < end; ++patch) {
      const Value* terms = read(group, patch, values, rows);
      merge_(results, terms, {}, results, rows * group.columns);
    }
    merge_rows(results, rows_, group.columns);
  }

  void store(const Group& group, const void* results) const {
    loops_.store(out_type_,
                 {out_ + group.out * size_of(out_type_), 1, group.columns, 0, across_.strides[1]},
                 results);
  }

  void finish(const Group& group, Value* results) const {
    if (op_.kind == ReduceKind::mean) {
      const auto count = static_cast<Value>(op_.reduced.count());
      for (int i = 0; i < group.columns; ++i) results[i] /= count;
    }
    store(group, results);
  }

  void find_indices(const Group& group) const {
    const bool largest = code_ == Code::maximum;
    const int columns = group.columns;
    Value values[cpu::block_values], best[cpu::block_values];
    Bits<Value> indices[cpu::block_values];
    std::fill_n(best, columns, identity_of<Value>(code_));
    std::fill_n(indices, columns, 0);
    for (i64 patch = 0; patch < patches_; ++patch) {
      int rows = 0;
      const Value* terms = read(group, patch, values, rows);
      if (Value extreme{}; columns == 1) {
        fold_(terms, {}, {}, &extreme, rows);
        if (!beats(extreme, best[0], largest)) continue;
        best[0] = extreme;
        indices[0] = patch * rows_;
        for (; beats(extreme, *terms, largest); ++terms) ++indices[0];
        continue;
      }
      for (int row = 0; row < rows; ++row, terms += columns) {
        const auto index = static_cast<Bits<Value>>(patch * rows_ + row);
#pragma omp simd
        for (int i = 0; i < columns; ++i) {
          const Value term = terms[i], held = best[i];
          const auto wins = -static_cast<Bits<Value>>(beats(term, held, largest));
          indices[i] ^= (indices[i] ^ index) & wins;
          best[i] = wins != 0 ? term : held;
        }
      }
    }
    double results[cpu::block_values];
    const Type index_type = sizeof(Value) == 8 ? Type::int64 : Type::int32;
    loops_.cast_for(index_type, out_type_)(indices, {}, {}, results, columns);
    store(group, results);
  }

  const cpu::ElementLoops& loops_ = cpu::element_loops();
  const Reduction& op_;
  char* out_;
  Type type_ = kernel_type(op_.x.dtype), out_type_ = kernel_type(op_.outputs[0].dtype);
  Type term_ = term_type(op_.kind, type_, out_type_);
  Code code_ = code_of(op_.kind);
  cpu::StepLoop merge_ = loops_.step_for(code_, computed), fold_ = loops_.fold_for(code_, computed);

  // Short rows of x are transposed as they are read, so that no loop is short.
  const Space::Axis &across_ = op_.kept.axes[0], &down_ = op_.reduced.axes[0];
  i64 columns_ = op_.is_along_rows() && down_.size >= 96
                     ? 1
                     : std::min<i64>(across_.size, op_.is_along_rows() ? 128 : cpu::block_values);
  i64 rows_ = std::clamp<i64>(down_.size, 1, cpu::block_values / columns_);
  i64 column_patches_ = ceil_div(across_.size, columns_),
      row_patches_ = ceil_div(down_.size, rows_);
  i64 patches_ = row_patches_ * (op_.reduced.count() / std::max<i64>(down_.size, 1));
};

}  // namespace

void Reduction::on_cpu(Buffers& buffers) const {
  if (is_idle()) return;
  const Type term = term_type(kind, kernel_type(x.dtype), kernel_type(outputs[0].dtype));
  cpu::with_computed(
      term, [&]<Type computed> { PatchReduction<computed>(*this, buffers.output(0)).run(); });
}

}  // namespace vicino::ops
