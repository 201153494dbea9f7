// The loops of element_loops.hpp.
#include <utility>

#include "cpu/element_loops.hpp"
#include "cpu/vectors/math.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

// Every processor with AVX2 has F16C. Each returns how many elements it has converted.
#ifdef __AVX2__
[[gnu::target("f16c")]] int convert_vectors(const Float16* from, float* to, int count) {
  for (int i = 0; i + 8 <= count; i += 8)
    store(to + i, _mm256_cvtph_ps(load<Vector<long long, 2>>(from + i)));
  return count / 8 * 8;
}

[[gnu::target("f16c")]] int convert_vectors(const float* from, Float16* to, int count) {
  for (int i = 0; i + 8 <= count; i += 8) {
    const auto wide = load<Vector<float, 8>>(from + i);
    store<Vector<long long, 2>>(to + i, _mm256_cvtps_ph(wide, _MM_FROUND_TO_NEAREST_INT));
  }
  return count / 8 * 8;
}
#endif

int convert_vectors(const void* /*from*/, void* /*to*/, int /*count*/) { return 0; }

// Calls `run(place, offset, count)` for adjacent elements, and `one(place, offset)` for others.
void for_each_element(const Patch patch, auto run, auto one) {
  const auto [data, rows, columns, row_stride, column_stride] = patch;
  if (patch.is_dense()) return run(0, 0, rows * columns);
  if (columns < 8) {
    for (int column = 0; column < columns; ++column) {
#pragma GCC unroll 4
      for (int row = 0; row < rows; ++row)
        one(row * columns + column, row * row_stride + column * column_stride);
    }
    return;
  }
  for (int row = 0; row < rows; ++row) {
    if (column_stride == 1) {
      run(row * columns, row * row_stride, columns);
      continue;
    }
#pragma GCC unroll 4
    for (int column = 0; column < columns; ++column)
      one(row * columns + column, row * row_stride + column * column_stride);
  }
}

void load_patch(Type any_type, const Patch& patch, void* values) {
  with_type(any_type, [&]<Type type> {
    const auto* from = static_cast<const Element<type>*>(patch.data);
    auto* to = static_cast<Computed<type>*>(values);
    if (const int columns = patch.columns; patch.column_stride == 0 && columns >= 8) {
      for (int row = 0; row < patch.rows; ++row, to += columns) {
        const Computed<type> value = value_of<type>(from[row * patch.row_stride]);
        for (int i = 0; i < columns; ++i) to[i] = value;
      }
      return;
    }
    const auto one = [=](i64 place, i64 offset) { to[place] = value_of<type>(from[offset]); };
    const auto run = [=](i64 place, i64 offset, int count) {
      const int done = convert_vectors(from + offset, to + place, count);
#pragma omp simd
      for (int i = done; i < count; ++i) one(place + i, offset + i);
    };
    for_each_element(patch, run, one);
  });
}

void store_patch(Type any_type, const Patch& patch, const void* values) {
  with_type(any_type, [&]<Type type> {
    const auto* from = static_cast<const Computed<type>*>(values);
    auto* to = static_cast<Element<type>*>(patch.data);
    const auto one = [=](i64 place, i64 offset) { to[offset] = element_of<type>(from[place]); };
    const auto run = [=](i64 place, i64 offset, int count) {
      const int done = convert_vectors(from + place, to + offset, count);
#pragma omp simd
      for (int i = done; i < count; ++i) one(place + i, offset + i);
    };
    for_each_element(patch, run, one);
  });
}

// Vectors that may end early.
Floats load_some(const float* from, int count) {
  if (count >= VectorMath::lanes) return load<Floats>(from);
  Floats some{};
  for (int lane = 0; lane < count; ++lane) some[lane] = from[lane];
  return some;
}

void store_some(float* to, Floats some, int count) {
  if (count >= VectorMath::lanes) return store(to, some);
  for (int lane = 0; lane < count; ++lane) to[lane] = some[lane];
}

// out[i] = function(x[i]), where the function takes vectors. The last two may overlap, so the last
// is read first.
void map_vectors(const float* x, float* out, int count, auto function) {
  constexpr int step = VectorMath::lanes;
  const int last = count > step ? count - step : 0;
  const Floats rest = load_some(x + last, count);
  for (int i = 0; i < last; i += step) store(out + i, function(load<Floats>(x + i)));
  store_some(out + last, function(rest), count);
}

template <class T>
void where_loop(const void* conditions, const void* chosen, const void* others, void* out,
                int count) {
#pragma omp simd
  for (int i = 0; i < count; ++i) {
    const T a = static_cast<const T*>(chosen)[i], b = static_cast<const T*>(others)[i];
    static_cast<T*>(out)[i] = static_cast<const int*>(conditions)[i] != 0 ? a : b;
  }
}

template <Code code, class T>
[[gnu::flatten]] void step_loop(const void* first, const void* second, const void* /*third*/,
                                void* results, int count) {
  const auto* a = static_cast<const T*>(first);
  const auto* b = static_cast<const T*>(input_count(code) == 1 ? first : second);
  auto* out = static_cast<Choose<compares(code), int, T>*>(results);
  if constexpr (code >= Code::floor && same<T, float>) {
    map_vectors(a, out, count, [](Floats x) { return apply_function<code, VectorMath, T>(x); });
  } else {
#pragma omp simd
    for (int i = 0; i < count; ++i) out[i] = apply<code>(a[i], b[i]);
  }
}

template <Code code, Type type>
constexpr StepLoop step_if_defined() {
  if constexpr (code == Code::where) {
    return where_loop<Stored<type>>;
  } else if constexpr (code > Code::where && code != Code::cast && accepts(code, type)) {
    return step_loop<code, Stored<type>>;
  } else {
    return nullptr;
  }
}

template <Type type, int... codes>
StepLoop find_step(Code code, std::integer_sequence<int, codes...> /*all*/) {
  static constexpr StepLoop table[] = {step_if_defined<static_cast<Code>(codes), type>()...};
  return table[static_cast<int>(code)];
}

StepLoop step_for(Code code, Type computed) {
  return with_computed(computed, [&]<Type type> {
    return find_step<type>(code, std::make_integer_sequence<int, code_count>{});
  });
}

template <class From, Type to>
void cast_loop(const void* values, const void* /*b*/, const void* /*c*/, void* results, int count) {
  const auto* from = static_cast<const From*>(values);
  auto* out = static_cast<Computed<to>*>(results);
  int done = 0;
  if constexpr (same<From, float> && to == Type::float16) {
    Float16 halves[block_values];
    done = convert_vectors(halves, out, convert_vectors(from, halves, count));
  }
#pragma omp simd
  for (int i = done; i < count; ++i) out[i] = cast_to<to>(from[i]);
}

StepLoop cast_for(Type computed, Type any_type) {
  return with_computed(computed, [&]<Type from> {
    return with_type(any_type, []<Type to>() -> StepLoop { return cast_loop<Stored<from>, to>; });
  });
}

// Of at least one term. Their order is the same for every instruction set.
template <Code code, class T>
T fold(int count, auto term) {
  constexpr int ways = 16;
  T result = term(0);
  int i = 1;
  if (count >= ways) {
    T partial[ways];
    for (int way = 0; way < ways; ++way) partial[way] = term(way);
    for (i = ways; i + ways <= count; i += ways) {
#pragma omp simd
      for (int way = 0; way < ways; ++way) partial[way] = apply<code>(partial[way], term(i + way));
    }
    VICINO_UNROLL
    for (int half = ways / 2; half > 0; half /= 2) {
#pragma omp simd
      for (int way = 0; way < half; ++way)
        partial[way] = apply<code>(partial[way], partial[way + half]);
    }
    result = partial[0];
  }
  for (; i < count; ++i) result = apply<code>(result, term(i));
  return result;
}

template <Code code, class T>
void fold_loop(const void* values, const void* /*b*/, const void* /*c*/, void* out, int count) {
  *static_cast<T*>(out) =
      fold<code, T>(count, [=](int i) { return static_cast<const T*>(values)[i]; });
}

StepLoop fold_for(Code code, Type computed) {
  return with_computed(computed, [&]<Type type>() -> StepLoop {
    switch (code) {
      case Code::add: return fold_loop<Code::add, Stored<type>>;
      case Code::mul: return fold_loop<Code::mul, Stored<type>>;
      case Code::maximum: return fold_loop<Code::maximum, Stored<type>>;
      default: return fold_loop<Code::minimum, Stored<type>>;
    }
  });
}

// Blocks are added in float64, so that the error does not grow with the row.
template <class T>
double long_sum(int length, auto term) {
  double sum = 0;
  for (int first = 0; first < length; first += lesser(block_values, length - first))
    sum += fold<Code::add, T>(lesser(block_values, length - first),
                              [=](int i) { return term(first + i); });
  return sum;
}

template <class T>
void softmax_row(const RowValues& row, bool log) {
  const auto* x = static_cast<const T*>(row.x);
  auto* out = static_cast<T*>(row.out);
  const int length = row.length;
  const T largest = fold<Code::maximum, T>(length, [=](int i) { return x[i]; });
  T powers[block_values];
  double sum = 0;
  for (int first = 0, count = 0; first < length; first += count) {
    count = lesser(block_values, length - first);
    T* to = log ? powers : out + first;
    if constexpr (same<T, float>) {
      map_vectors(x + first, to, count,
                  [=](Floats values) { return exponential(values - largest); });
    } else {
      for (int i = 0; i < count; ++i) to[i] = LibraryMath::exp(x[first + i] - largest);
    }
    sum += fold<Code::add, T>(count, [=](int i) { return to[i]; });
  }
  const auto scale = static_cast<T>(log ? LibraryMath::log(sum) : 1 / sum);
#pragma omp simd
  for (int i = 0; i < length; ++i) out[i] = log ? x[i] - largest - scale : out[i] * scale;
}

[[gnu::flatten]] void softmax_columns(const float* x, float* out, int rows, int columns, bool log) {
  for (int first = 0; first < columns; first += VectorMath::lanes) {
    const auto read = [&](const float* array, i64 row) {
      return load_some(array + row * columns + first, columns - first);
    };
    const auto write = [&](i64 row, Floats values) {
      store_some(out + row * columns + first, values, columns - first);
    };
    Floats largest = read(x, 0), sum{};
    for (int row = 1; row < rows; ++row) largest = read(x, row) > largest ? read(x, row) : largest;
    for (int row = 0; row < rows; ++row) {
      const Floats shifted = read(x, row) - largest, power = exponential(shifted);
      write(row, log ? shifted : power);
      sum += power;
    }
    const Floats scale = log ? VectorMath::log(sum) : 1 / sum;
    for (int row = 0; row < rows; ++row)
      write(row, log ? read(out, row) - scale : read(out, row) * scale);
  }
}

// See the GPU's in general/normalize.cuh.
template <class T>
void layer_norm_row(const RowValues& row) {
  const auto* x = static_cast<const T*>(row.x);
  const auto* weight = static_cast<const T*>(row.weight);
  const auto* bias = static_cast<const T*>(row.bias);
  auto* out = static_cast<T*>(row.out);
  const int length = row.length;
  const double share = 1.0 / length;
  const auto mean = static_cast<T>(share * long_sum<T>(length, [=](int i) { return x[i]; }));
  const auto rest = static_cast<T>(share * long_sum<T>(length, [=](int i) { return x[i] - mean; }));
  const auto centred = [=](int i) { return x[i] - mean - rest; };
  const double squares = long_sum<T>(length, [=](int i) { return centred(i) * centred(i); });
  const auto scale = static_cast<T>(1 / LibraryMath::sqrt(share * squares + row.epsilon));
#pragma omp simd
  for (int i = 0; i < length; ++i) out[i] = centred(i) * scale * weight[i] + bias[i];
}

void softmax(Type type, const RowValues& row, bool log) {
  type == Type::float32 ? softmax_row<float>(row, log) : softmax_row<double>(row, log);
}

void layer_norm(Type type, const RowValues& row) {
  type == Type::float32 ? layer_norm_row<float>(row) : layer_norm_row<double>(row);
}

}  // namespace

namespace VICINO_LEVEL {
extern const ElementLoops elements{load_patch, store_patch, step_for,   cast_for,
                                   fold_for,   softmax,     layer_norm, softmax_columns};
}

}  // namespace vicino::cpu
