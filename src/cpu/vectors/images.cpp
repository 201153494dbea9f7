// The loops of image_loops.hpp.
#include "cpu/element_loops.hpp"
#include "cpu/image_loops.hpp"
#include "cpu/vectors/vector.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

constexpr int most_listed = 2048;

// `listed` has the taps of the first columns, if the line is a row of the image.
template <ImageMethod method, Type type, class Filter, class Taps>
[[gnu::flatten]] void filter_line(const ImageParams<Filter>& params, int line, const Taps* listed) {
  using Value = Computed<type>;
  const auto along = params.walk.axes[0];
  const auto length = static_cast<int>(along.size.value);
  const auto first = params.walk.locate(static_cast<u32>(line) * length);
  const Filter filter = params.filter;
  auto rows = filter.y.template taps<method, Value>(first.of[ImageTrack::row]);
  Taps columns[1] = {filter.x.template taps<method, Value>(first.of[ImageTrack::column])};
  const Plane<type> start{static_cast<const Element<type>*>(params.x) + first.of[ImageTrack::x],
                          params.row_stride, params.column_stride};
  auto* out = static_cast<Element<type>*>(params.out) + first.of[ImageTrack::out];
  const auto compute = [&]<int width>(int i) {
    Plane<type> plane[1] = {start};
    plane[0].start += i * along.strides[ImageTrack::x];
    typename Filter::template Kept<Value, 1, width> kept;
    Value values[width];
    filter.template compute<method>(plane, rows, columns, kept, values);
    store_values<type>(out + i * along.strides[ImageTrack::out], values);
  };

  // Along channels. The last run may repeat some of the one before.
  const auto in_runs = [&]<int width> {
    for (int i = 0; i < length; i += width)
      compute.template operator()<width>(lesser(i, length - width));
  };
  if constexpr (type == Type::float32) {
    if (along.strides[ImageTrack::x] == 1 && along.strides[ImageTrack::out] == 1 && length >= 8) {
      // Longer runs are faster, unless a blend's rows then leave the registers.
      if constexpr (method.kind != FilterKind::bilinear) {
        if (length >= 32) return in_runs.template operator()<32>();
      }
      return in_runs.template operator()<8>();
    }
  }
  for (int i = 0; i < length; ++i) {
    if (along.strides[ImageTrack::row] != 0) rows = filter.y.template taps<method, Value>(i);
    if (along.strides[ImageTrack::column] != 0)
      columns[0] = i < most_listed ? listed[i] : filter.x.template taps<method, Value>(i);
    compute.template operator()<1>(i);
  }
}

template <ImageMethod method, Type type, class Filter>
void filter_each(const ImageLines<Filter>& lines) {
  const auto taps = [&](int at) {
    return lines.params.filter.x.template taps<method, Computed<type>>(at);
  };
  decltype(taps(0)) listed[most_listed];
  const bool are_rows = lines.params.walk.axes[0].strides[ImageTrack::column] != 0;
  for (int i = 0; are_rows && i < lesser(lines.params.filter.x.output, most_listed); ++i)
    listed[i] = taps(i);
  for (int line = lines.first; line < lines.end; ++line)
    filter_line<method, type>(lines.params, line, listed);
}

// Of its two kinds, the first only selects an element, and so takes every type.
template <FilterKind selecting, FilterKind blending, class Filter>
void filter_lines(const ImageLines<Filter>& lines) {
  with_type(lines.type, [&]<Type type> {
    if (lines.kind == selecting) return filter_each<ImageMethod{selecting}, type>(lines);
    if constexpr (is_float(type)) filter_each<ImageMethod{blending}, type>(lines);
  });
}

// Swaps the off-diagonal squares of `side` within each square of twice that, and so on down to 1.
template <int side, class V, int n>
VICINO_INLINE void swap_squares(V (&rows)[n]) {
  VICINO_UNROLL
  for (int row = 0; row < n; ++row) {
    if ((row & side) != 0) continue;
    const V a = rows[row];
    const V b = rows[row + side];
    rows[row] = shuffled(a, b, [](int i) { return (i & side) != 0 ? n + i - side : i; });
    rows[row + side] = shuffled(a, b, [](int i) { return (i & side) != 0 ? n + i : i + side; });
  }
  if constexpr (side > 1) swap_squares<side / 2>(rows);
}

// Three planes into pixels, as of an RGB image. Returns the columns that it has done.
template <int n>
int interleave_three(const float* from, i64 pitch, int columns, float* to) {
  using V = Vector<float, n>;
  int column = 0;
  for (; column + n <= columns; column += n) {
    const V a = load<V>(from + column), b = load<V>(from + pitch + column),
            c = load<V>(from + 2 * pitch + column);
    const auto write = [&]<int first>() {
      const V two = shuffled(a, b, [](int i) { return (first + i) / 3 + (first + i) % 3 % 2 * n; });
      store(to + 3L * column + first,
            shuffled(two, c, [](int i) { return (first + i) % 3 < 2 ? i : n + (first + i) / 3; }));
    };
    write.template operator()<0>();
    write.template operator()<n>();
    write.template operator()<2 * n>();
  }
  return column;
}

// In squares of n, and then the two margins in smaller ones.
template <int n>
void transpose(const float* from, i64 pitch, int rows, int columns, float* to, i64 to_pitch) {
  if constexpr (n * sizeof(float) == vector_bytes) {
    if (rows == 3 && to_pitch == 3) {
      const int done = interleave_three<n>(from, pitch, columns, to);
      return transpose<1>(from + done, pitch, rows, columns - done, to + 3L * done, to_pitch);
    }
  }
  const int whole_rows = rows / n * n;
  const int whole_columns = columns / n * n;
  for (int row = 0; row < whole_rows; row += n) {
    for (int column = 0; column < whole_columns; column += n) {
      Choose<n == 1, float, Vector<float, n>> square[n];
      VICINO_UNROLL
      for (int i = 0; i < n; ++i)
        square[i] = load<std::decay_t<decltype(*square)>>(from + (row + i) * pitch + column);
      if constexpr (n > 1) swap_squares<n / 2>(square);
      VICINO_UNROLL
      for (int i = 0; i < n; ++i) store(to + (column + i) * to_pitch + row, square[i]);
    }
  }
  if constexpr (n > 1) {
    constexpr int smaller = n == 4 ? 1 : n / 2;
    constexpr auto rest = transpose<smaller>;
    if (whole_rows < rows)
      rest(from + whole_rows * pitch, pitch, rows - whole_rows, whole_columns, to + whole_rows,
           to_pitch);
    if (whole_columns < columns)
      rest(from + whole_columns, pitch, rows, columns - whole_columns,
           to + whole_columns * to_pitch, to_pitch);
  }
}

}  // namespace

namespace VICINO_LEVEL {
extern const ImageLoops images{filter_lines<FilterKind::max, FilterKind::mean, WindowPool>,
                               filter_lines<FilterKind::nearest, FilterKind::bilinear, Upsample>,
                               transpose<vector_bytes / 4>};
}

}  // namespace vicino::cpu
