#include "points/cpu_slices.hpp"

#include <array>
#include <bit>
#include <cstring>
#include <numeric>

#include "nearest/shortlist.hpp"
#include "points/cpu_wide.hpp"

namespace vicino::cpu {

using namespace kernels;

template <class Scalar>
SlicedCloud<Scalar>::SlicedCloud(const kernels::Clouds& points, Type type, const Cloud& cloud,
                                 int panel, int threads)
    : panel(panel), size_(cloud.size), axes_(points.axes), centre_(axes_) {
  const auto read_point = [&](int index, Scalar* to) { read_wide(points, type, cloud, index, to); };
  look_at_a_sample(read_point);
  make_slices(keys_of(points, type, cloud, size_));
  panels = Buffer<float>(std::size_t(round_up(size_, panel)) * depth());
  parallel_for(ceil_div(size_, panel), threads, [&](int number, int) {
    std::vector<Scalar> point(axes_);
    std::vector<float> rows(panel * depth());
    for (int i = 0; i < panel; ++i) {
      float* row = &rows[i * depth()];
      read_point(order[number * panel + i], point.data());
      if (!make_row(point.data(), row)) overflows = true;
      std::swap(row[axes_], row[axes_ + 1]);
    }
    transpose(rows.data(), depth(), panel, depth(), &panels[std::size_t(number) * panel * depth()],
              panel);
  });
}

// Any centre is right. A median of a sample is not drawn away by outliers.
template <class Scalar>
void SlicedCloud<Scalar>::look_at_a_sample(const std::function<void(int, Scalar*)>& read_point) {
  constexpr int samples = 15;
  const int axes = axes_;
  std::vector<Scalar> points(samples * axes);
  for (int i = 0; i < samples; ++i)
    read_point(static_cast<int>(i64{i} * size_ / samples), &points[i * axes]);
  for (int a = 0; a < axes; ++a) {
    std::array<Scalar, samples> values;
    for (int i = 0; i < samples; ++i)
      values[i] = std::isnan(points[i * axes + a]) ? 0 : points[i * axes + a];
    std::ranges::sort(values);
    centre_[a] = values[samples / 2];
    if (const Scalar spread = values[samples - 3] - values[2]; spread > spread_) {
      spread_ = spread;
      axis = a;
    }
  }
}

template <class Scalar>
std::vector<Scalar> SlicedCloud<Scalar>::keys_of(const kernels::Clouds& clouds, Type type,
                                                 const Cloud& cloud, int rows) const {
  std::vector<Scalar> keys(rows, NAN);
  with_stored(type, [&]<class T>(T) {
    const T* column = clouds.xyz.start_of<T>(cloud) + axis * clouds.xyz.column_stride;
    for (int i = 0; i < cloud.size; ++i)
      keys[i] = static_cast<Scalar>(widen(column[i * clouds.xyz.row_stride]));
  });
  return keys;
}

// A counting sort, whose buckets are narrowest at the centre.
template <class Scalar>
std::vector<int> SlicedCloud<Scalar>::sorted(const std::vector<Scalar>& keys) const {
  const int buckets = 4 * ceil_div(size_, slice_size);
  const auto bucket_of = [&](Scalar key) {
    const double step = key - centre_[axis];
    const double share = (1 + step / (spread_ + std::abs(step))) / 2;
    return share > 0 ? std::min(static_cast<int>(share * buckets), buckets - 1) : 0;
  };
  std::vector<int> starts(buckets + 1), places(keys.size());
  for (const Scalar key : keys) ++starts[bucket_of(key) + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (int i = 0; i < std::ssize(keys); ++i) places[starts[bucket_of(keys[i])]++] = i;
  return places;
}

template <class Scalar>
void SlicedCloud<Scalar>::make_slices(const std::vector<Scalar>& keys) {
  const int size = size_;
  order = sorted(keys);
  slices.resize(ceil_div(size, slice_size));
  for (int place = 0; place < size; ++place) {
    Slice& slice = slices[place / slice_size];
    slice.low = std::min(slice.low, keys[order[place]]);
    slice.high = std::max(slice.high, keys[order[place]]);
  }
  order.resize(size + slice_size, size);
}

// By bisection, for which the slices are sorted well enough.
template <class Scalar>
int SlicedCloud<Scalar>::slice_of(Scalar key) const {
  const auto total = static_cast<int>(slices.size());
  int home = 0;
  for (auto step = static_cast<int>(std::bit_floor<u32>(total)); step > 0; step /= 2) {
    if (home + step < total && slices[home + step].low <= key) home += step;
  }
  return home;
}

// Writes (p, 1, |p|^2).
template <class Scalar>
bool SlicedCloud<Scalar>::make_row(const Scalar* point, float* row) const {
  const int axes = axes_;
  double square = 0;
#pragma omp simd reduction(+ : square)
  for (int a = 0; a < axes; ++a) {
    row[a] = static_cast<float>(point[a] - centre_[a]);
    square += double{row[a]} * row[a];
  }
  row[axes] = 1;
  row[axes + 1] = shortened(square, axes);
  return !(square > 1e36);
}

template <class Scalar>
bool SlicedCloud<Scalar>::make_query_row(const Scalar* query, float* row) const {
  const bool fits = make_row(query, row);
  for (int a = 0; a < axes_; ++a) row[a] *= -2;
  return fits && !overflows;
}

template <class Scalar>
Run SlicedCloud<Scalar>::find_bounds(int slice, std::span<const float* const> rows,
                                     const ConvLoops& loops, Bounds& bounds) const {
  check_interrupt();
  const auto count = static_cast<int>(rows.size());
  float* outputs[most_queries];
  std::copy_n(bounds, count, outputs);
  const int first = slice * slice_size;
  const Run run{first, std::min(size_, first + slice_size)};
  std::memset(bounds, 0, count * sizeof(bounds[0]));
  for (int at = first; at < run.end; at += panel) {
    loops.add_products({.count = count,
                        .depth = depth(),
                        .inputs = rows.data(),
                        .step = 1,
                        .panel = &panels[std::size_t(at) * depth()],
                        .outputs = outputs,
                        .first_column = at - first});
  }
  return run;
}

template class SlicedCloud<float>;
template class SlicedCloud<double>;

}  // namespace vicino::cpu
