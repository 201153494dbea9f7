// Batches of clouds as arguments.
#pragma once

#include "arrays.hpp"
#include "points/search.hpp"

namespace vicino::python {

// As the caller gave them. Any may be None.
struct Tables {
  nb::handle point_lengths;
  nb::handle query_lengths;
  nb::handle point_offsets;
  nb::handle query_offsets;
};

// Rows with their lengths or offsets, and the objects that keep them alive.
struct CloudsArgument {
  CloudsArgument(nb::handle rows, const Tables& tables, const ops::CloudNames& names);

  Array rows;
  Clouds clouds;
  nb::object table_owner;
};

// The same, or their PointIndex if they have one.
class PointsArgument {
 public:
  PointsArgument(nb::handle object, const Tables& tables);

 private:
  CloudsArgument source_;
  nb::object index_owner_;

 public:
  Points points;
  const Array& like;
};

// What every search takes.
struct SearchArguments {
  SearchArguments(nb::handle points, nb::handle queries, const Tables& tables);

  const Points& points() const { return source.points; }
  const Clouds& queries() const { return centres.clouds; }

  // Reads a further argument, of the same kind.
  Array read(nb::handle object, const char* name) const;

  PointsArgument source;
  CloudsArgument centres;
};

void bind_index(nb::module_& module);

}  // namespace vicino::python

// Tables arrive as a tuple of four.
template <>
struct nanobind::detail::type_caster<vicino::python::Tables> {
  NB_TYPE_CASTER(vicino::python::Tables, const_name("tuple"))

  bool from_python(handle source, std::uint32_t, cleanup_list*) noexcept {
    PyObject* tuple = source.ptr();
    if (!PyTuple_Check(tuple) || PyTuple_GET_SIZE(tuple) != 4) return false;
    value = {PyTuple_GET_ITEM(tuple, 0), PyTuple_GET_ITEM(tuple, 1), PyTuple_GET_ITEM(tuple, 2),
             PyTuple_GET_ITEM(tuple, 3)};
    return true;
  }
};
