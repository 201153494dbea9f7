#include "clouds.hpp"

#include "scalars.hpp"
#include "torch_api.hpp"

namespace vicino::python {
namespace {

using detail::Role;
using namespace nb::literals;

const char* name_of(Role role) {
  return std::array{"points", "queries", "features", "indices"}.at(static_cast<std::size_t>(role));
}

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
  const CloudsArgument source(points, {lengths, {}, offsets, {}}, Role::points);
  const double reach = read_number(radius, "radius");
  const Resources resources(source.rows, PointIndex::storage_size(source.clouds));
  const Array like = new_array(source.rows, DType::int32, std::array<std::int64_t, 1>{0});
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
                                                Role role) {
  if (!nb::isinstance<Index>(object))
    return std::make_optional<CloudsArgument>(object, tables, role);
  if (!tables.point_lengths.is_none() || !tables.point_offsets.is_none()) {
    throw Error(Error::Kind::value,
                "point_lengths or point_offsets came with a PointIndex; pass them when you "
                "build it instead");
  }
  return std::nullopt;
}

}  // namespace

CloudsArgument::CloudsArgument(nb::handle rows, const Tables& tables, Role role)
    : rows(read_array(rows, name_of(role))), clouds(this->rows.view) {
  const bool of_points = role == Role::points || role == Role::features;
  const nb::handle lengths = of_points ? tables.point_lengths : tables.query_lengths;
  const nb::handle offsets = of_points ? tables.point_offsets : tables.query_offsets;
  if (lengths.is_none() && offsets.is_none()) return;
  const std::string prefix = of_points ? "point_" : "query_";
  if (!lengths.is_none() && !offsets.is_none()) {
    throw Error(Error::Kind::value, prefix + "lengths and " + prefix +
                                        "offsets were both given; a batch is padded or packed");
  }
  const bool packed = lengths.is_none();
  const nb::handle given = packed ? offsets : lengths;
  const std::string name = prefix + (packed ? "offsets" : "lengths");
  const TensorView& view = this->rows.view;
  const auto use = [&](const Array& table) {
    clouds = packed ? Clouds::packed(view, table.view) : Clouds::padded(view, table.view);
    table_owner = table.object;
  };

  if (torch::is_tensor(given) && !nb::cast<bool>(given.attr("is_cpu"))) {
    use(read_array(given, name.c_str()));
    return;
  }
  const Array host = read_integers(
      torch::is_tensor(given) ? given.attr("tolist")() : nb::borrow(given), name.c_str());
  use(host);
  if (!view.device.is_cuda()) return;
  detail::check_batch(clouds, role);
  use(copy_beside(this->rows, host));
}

PointsArgument::PointsArgument(nb::handle object, const Tables& tables, Role role)
    : source_(read_unless_index(object, tables, role)),
      points(source_ ? Points(source_->clouds) : Points(nb::cast<const Index&>(object).index)),
      like(source_ ? source_->rows : nb::cast<const Index&>(object).like) {}

Clouds PointsArgument::clouds() const {
  return source_ ? source_->clouds : detail::snapshot_of(std::get<PointIndex>(points));
}

SearchArguments::SearchArguments(nb::handle points, nb::handle queries, const Tables& tables)
    : source(points, tables), queries(queries, tables, Role::queries) {
  check_same_kind(this->queries.rows.kind, "queries", source.like.kind, "points");
}

Array SearchArguments::read(nb::handle object, const char* name) const {
  Array array = read_array(object, name);
  check_same_kind(array.kind, name, source.like.kind, "points");
  return array;
}

Array SearchArguments::per_query(const Array& like, DType dtype,
                                 std::optional<std::int64_t> columns) const {
  const int rank = queries.rows.view.rank;
  auto shape = queries.rows.view.shape;
  shape[rank - 1] = columns.value_or(0);
  return new_array(like, dtype, std::span(shape).first(columns ? rank : rank - 1));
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
