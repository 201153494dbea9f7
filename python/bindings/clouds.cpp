#include "clouds.hpp"

#include "scalars.hpp"
#include "torch_api.hpp"

namespace vicino::python {
namespace {

using namespace nb::literals;

// Any sequence of integers, as int64.
Array read_integers(nb::handle object, const char* name) {
  nb::object array = nb::module_::import_("numpy").attr("array")(object);
  const auto kind = nb::cast<char>(array.attr("dtype").attr("kind"));
  if (kind == 'i' || kind == 'u' || nb::cast<std::size_t>(array.attr("size")) == 0) {
    array = array.attr("astype")("int64");
  }
  return read_array(array, name);
}

struct Index {
  PointIndex index;
  Array like;  // empty, so that it does not keep the points alive
  nb::object storage;
  nb::tuple tables;  // its lengths and offsets, for gathers from the same batch
};

void build_index(Index* self, nb::handle points, nb::handle radius, nb::handle lengths,
                 nb::handle offsets) {
  const CloudsArgument source(points, {lengths, {}, offsets, {}}, ops::point_names);
  const double reach = read_number(radius, "radius");
  const Resources resources(source.rows, PointIndex::storage_size(source.clouds));
  const Array like = new_array(source.rows, {nullptr, DType::int32, {0}});
  const PointIndex index = [&] {
    const OutsidePython outside;
    return PointIndex(source.clouds, reach, resources.execution);
  }();
  const auto kept = [&](nb::handle given) -> nb::object {
    if (given.is_none()) return nb::none();
    return given.is(source.table_owner) ? given.attr("clone")() : source.table_owner;
  };
  new (self) Index{index, like, resources.memory, nb::make_tuple(kept(lengths), kept(offsets))};
}

std::optional<CloudsArgument> read_unless_index(nb::handle object, const Tables& tables,
                                                const ops::CloudNames& names) {
  if (!nb::isinstance<Index>(object))
    return std::make_optional<CloudsArgument>(object, tables, names);
  if (!tables.point_lengths.is_none() || !tables.point_offsets.is_none()) {
    fail_value(
        "point_lengths or point_offsets came with a PointIndex; pass them when you "
        "build it instead");
  }
  return std::nullopt;
}

}  // namespace

CloudsArgument::CloudsArgument(nb::handle rows, const Tables& tables, const ops::CloudNames& names)
    : rows(read_array(rows, names.xyz)), clouds(this->rows.view) {
  const bool of_points = std::string_view(names.lengths) == ops::point_names.lengths;
  const nb::handle lengths = of_points ? tables.point_lengths : tables.query_lengths;
  const nb::handle offsets = of_points ? tables.point_offsets : tables.query_offsets;
  if (lengths.is_none() && offsets.is_none()) return;
  if (!lengths.is_none() && !offsets.is_none()) {
    fail_value(names.lengths, " and ", names.offsets,
               " were both given; a batch is padded or packed");
  }
  const bool packed = lengths.is_none();
  const nb::handle given = packed ? offsets : lengths;
  const char* name = packed ? names.offsets : names.lengths;
  const TensorView& view = this->rows.view;
  const auto use = [&](const Array& table) {
    clouds = packed ? Clouds::packed(view, table.view) : Clouds::padded(view, table.view);
    table_owner = table.object;
  };

  if (torch::is_tensor(given) && !nb::cast<bool>(given.attr("is_cpu"))) {
    use(read_array(given, name));
    return;
  }
  const Array host =
      read_integers(torch::is_tensor(given) ? given.attr("tolist")() : nb::borrow(given), name);
  use(host);
  if (!view.device.is_cuda()) return;
  // Its values can be checked only now. Indices may lack the axis of K.
  TensorView whole = view;
  if (std::string_view(names.xyz) == ops::index_names.xyz && whole.rank == (packed ? 1 : 2))
    whole.shape[whole.rank++] = 1;
  ops::check_batch(ops::in_batch_of(clouds, whole), names);
  use(copy_beside(this->rows, host));
}

PointsArgument::PointsArgument(nb::handle object, const Tables& tables,
                               const ops::CloudNames& names)
    : source_(read_unless_index(object, tables, names)),
      points(source_ ? Points(source_->clouds) : Points(nb::cast<const Index&>(object).index)),
      like(source_ ? source_->rows : nb::cast<const Index&>(object).like) {}

SearchArguments::SearchArguments(nb::handle points, nb::handle queries, const Tables& tables)
    : source(points, tables), centres(queries, tables, ops::query_names) {
  check_same_kind(centres.rows.kind, "queries", source.like.kind, "points");
}

Array SearchArguments::read(nb::handle object, const char* name) const {
  Array array = read_array(object, name);
  check_same_kind(array.kind, name, source.like.kind, "points");
  return array;
}

void bind_index(nb::module_& module) {
  nb::class_<Index>(module, "PointIndex",
                    "A snapshot of points, sorted for searches of any radius up to its own.\n\n"
                    "Pass it in place of `points` to search the same points several times.")
      .def("__init__", build_index, "points"_a.none(), "radius"_a.none(), nb::kw_only(),
           "point_lengths"_a = nb::none(), "point_offsets"_a = nb::none())
      .def_ro("_tables", &Index::tables)
      .def_prop_ro("radius", [](const Index& self) { return self.index.radius(); });
}

}  // namespace vicino::python
