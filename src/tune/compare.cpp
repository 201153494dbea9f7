#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "base/tensor.hpp"
#include "cpu/parallel.hpp"
#include "ptx/convert.hpp"
#include "tune/measure.hpp"

namespace vicino::tune {
namespace {

using namespace kernels;

// Calls `visit` with the elements.
template <class Visit>
auto with_elements(const TensorView& tensor, Visit visit) {
  if (tensor.device.is_cuda() || !is_contiguous(tensor)) {
    fail_value("only contiguous tensors on the CPU can be compared");
  }
  return with_any_stored(kernel_type(tensor.dtype), [&]<class T>(T) {
    return visit(std::span(static_cast<const T*>(tensor.data), element_count(tensor)));
  });
}

template <class T>
void add_element(Comparison& so_far, i64 place, T got, T expected, Tolerance tolerance) {
  if (same_value(got, expected)) return;
  // long double keeps all of an int64.
  using Exact = Choose<same<T, i64>, long double, double>;
  const Exact have = widen(got);
  const Exact want = widen(expected);
  if (std::isnan(have) && std::isnan(want)) return;
  const bool finite = std::isfinite(have) && std::isfinite(want);
  const double error = finite ? static_cast<double>(std::abs(have - want)) : INFINITY;
  const double size = finite ? static_cast<double>(std::abs(want)) : 1;
  so_far.max_error = std::max(so_far.max_error, error);
  so_far.mean_error += error;
  if (size > 0) so_far.max_relative_error = std::max(so_far.max_relative_error, error / size);
  const double margin =
      std::max(tolerance.absolute, tolerance.margins != nullptr ? tolerance.margins[place] : 0);
  if (!std::is_integral_v<T> && finite && error <= margin + tolerance.relative * size) return;
  if (so_far.mismatches++ == 0) so_far.first = place;
}

}  // namespace

Comparison compare(const TensorView& result, const TensorView& expected, Tolerance tolerance) {
  if (result.dtype != expected.dtype || shape_of(result) != shape_of(expected) ||
      result.device != expected.device || !is_contiguous(result)) {
    fail_value("a contiguous ", expected.dtype, ' ', shape_of(expected), " on ", expected.device,
               " was expected, but the result is ", result.dtype, ' ', shape_of(result));
  }
  return with_elements(expected, [&]<class T>(std::span<const T> wanted) {
    constexpr i64 step = 1 << 16;
    const auto* got = static_cast<const T*>(result.data);
    const i64 size = std::ssize(wanted);
    std::vector<Comparison> partials(ceil_div(size, step));
    cpu::parallel_each(std::ssize(partials), 4, [&](i64 number) {
      Comparison partial;
      for (i64 i = number * step; i < std::min(size, (number + 1) * step); ++i) {
        add_element(partial, i, got[i], wanted[i], tolerance);
      }
      partials[number] = partial;
    });
    Comparison all;
    for (const Comparison& partial : partials) {
      all = {all.mismatches + partial.mismatches, all.first ? all.first : partial.first,
             std::max(all.max_error, partial.max_error), all.mean_error + partial.mean_error / size,
             std::max(all.max_relative_error, partial.max_relative_error)};
    }
    return all;
  });
}

double typical_size(const TensorView& tensor) {
  return with_elements(tensor, [](auto elements) {
    // The first usable element of each of many stretches. An odd length avoids keeping to a column.
    const std::size_t stretch = elements.size() >> 14 | 1;
    std::vector<double> sizes;
    for (std::size_t i = 0; i < elements.size(); ++i) {
      const double size = std::abs(static_cast<double>(widen(elements[i])));
      if (size == 0 || !std::isfinite(size)) continue;
      sizes.push_back(size);
      i += stretch - 1;
    }
    std::ranges::sort(sizes);
    const auto distinct = std::unique(sizes.begin(), sizes.end()) - sizes.begin();
    return distinct == 0 ? 0 : sizes[(distinct - 1) * 3 / 4];
  });
}

}  // namespace vicino::tune
