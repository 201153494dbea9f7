// The survey engine's geometry, on NumPy arrays of float64. A box is (2,3): low, then high.
#include "operators.hpp"
#include "points/clouds.hpp"
#include "scalars.hpp"
#include "survey/space.hpp"

namespace vicino::python {
namespace {

using Any = nb::handle;
using survey::Box;

struct HostPoints {
  explicit HostPoints(Any object) : array(read_array(object, "points")) {
    const std::int64_t rows = array.view.shape[0];
    const std::int64_t axes = std::min<std::int64_t>(ops::columns_of(array.view), 3);
    ops::check_like(array.view, "points", {nullptr, DType::float64, {rows, axes}}, "the survey");
    clouds = ops::check_clouds(array.view, ops::point_names).clouds;
  }

  // One byte for each of so many things, which `fill` writes outside Python.
  template <class Fill>
  nb::object marks(std::int64_t count, Fill fill) const {
    const Action action = [&](Buffers& buffers) { fill(buffers.output<std::int8_t>(0)); };
    return execute({Device::cpu(), {{nullptr, DType::int8, {count}}}, 0, {action}}, array);
  }

  template <class T>
  nb::object copy_of(const std::vector<T>& values, const TensorView& layout) const {
    const Array copy = new_array(array, layout);
    std::ranges::copy(values, static_cast<T*>(copy.view.data));
    return copy.object;
  }

  Array array;
  kernels::Clouds clouds{};
};

template <class T>
const T* contiguous(const Array& array, std::initializer_list<std::int64_t> shape,
                    DType dtype = DType::float64) {
  return static_cast<const T*>(
      ops::check_contiguous(array.view, "an array", {nullptr, dtype, shape}));
}

}  // namespace

void bind_survey(nb::module_& module) {
  define(module, "sort_into_leaves", [](Any object, int leaf_size) {
    const HostPoints points(object);
    const auto [order, bounds, boxes] = [&] {
      const OutsidePython outside;
      return survey::sort_into_leaves(points.clouds, leaf_size);
    }();
    return nb::make_tuple(
        points.copy_of(order, {nullptr, DType::int32, {std::ssize(order)}}),
        points.copy_of(bounds, {nullptr, DType::int32, {std::ssize(bounds)}}),
        points.copy_of(boxes, {nullptr, DType::float64, {std::ssize(boxes), 2, 3}}));
  });
  define(module, "find_members",
         [](Any object, Any places_object, Any core, Any around, double limit) {
           const HostPoints points(object);
           const Array places = read_array(places_object, "places");
           const auto* numbers = contiguous<int>(places, {points.clouds.batch.rows}, DType::int32);
           const survey::Piece piece{*contiguous<Box>(read_array(core, "core"), {2, 3}),
                                     *contiguous<Box>(read_array(around, "around"), {2, 3}), limit};
           const auto [rows, in_core] = [&] {
             const OutsidePython outside;
             return survey::find_members(points.clouds, numbers, piece);
           }();
           return nb::make_tuple(
               points.copy_of(rows, {nullptr, DType::int32, {std::ssize(rows)}}),
               points.copy_of(in_core, {nullptr, DType::int8, {std::ssize(in_core)}}));
         });
  define(module, "find_reached", [](Any boxes_object, Any object, Any radii_object) {
    const HostPoints centres(object);
    const Array boxes = read_array(boxes_object, "boxes");
    const Array radii = read_array(radii_object, "radii");
    const std::int64_t count = boxes.view.shape[0];
    const std::span all(contiguous<Box>(boxes, {count, 2, 3}), count);
    const auto* squares = contiguous<double>(radii, {centres.clouds.batch.rows});
    return centres.marks(count, [&](std::int8_t* reached) {
      survey::find_reached(all, centres.clouds, squares, reached);
    });
  });
  define(module, "find_firsts", [](Any object) {
    const HostPoints points(object);
    return points.marks(points.clouds.batch.rows,
                        [&](std::int8_t* firsts) { survey::find_firsts(points.clouds, firsts); });
  });
}

}  // namespace vicino::python
