#include "clouds.hpp"

#include <map>

#include "ops/point_index/point_index.hpp"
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

// The sorted form of a private array that never changes. While it lives, a search that is given
// that very array uses it. So it serves inside torch's graphs too, which know only tensors.
class Index {
 public:
  Index(nb::handle points, nb::handle radius, const Tables& tables)
      : source_(points, tables, ops::point_names) {
    const ops::BuildIndex call(
        source_.clouds,
        radius.is_none() ? std::nullopt : std::optional(read_number(radius, "radius")), false);
    const Prepared prepared = prepare(call);
    const Resources resources(source_.rows, prepared.workspace);
    {
      const OutsidePython outside;
      prepared.run(prepared.buffers(resources.execution));
    }
    storage_ = resources.memory;
    data_ = call.data;
    all().emplace(source_.rows.view.data, this);
  }

  Index(const Index&) = delete;
  Index& operator=(const Index&) = delete;
  ~Index() {
    std::erase_if(all(), [this](const auto& entry) { return entry.second == this; });
  }

  static const Index* of(const TensorView& points) {
    const auto found = all().find(points.data);
    if (found == all().end() || is_empty(points)) return nullptr;
    const TensorView& own = found->second->source_.rows.view;
    const bool same = std::ranges::equal(sizes_of(own), sizes_of(points)) &&
                      is_contiguous(points) && own.dtype == points.dtype &&
                      own.device == points.device;
    return same ? found->second : nullptr;
  }

  PointIndex index() const { return PointIndex(data_); }
  nb::object table() const { return source_.table_owner ? source_.table_owner : nb::none(); }

 private:
  // Python's lock guards it.
  static std::map<const void*, const Index*>& all() {
    static auto& indices = *new std::map<const void*, const Index*>;
    return indices;
  }

  CloudsArgument source_;
  nb::object storage_;
  std::shared_ptr<const PointIndex::Data> data_;
};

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

PointsArgument::PointsArgument(nb::handle object, const Tables& tables)
    : source_(object, tables, ops::point_names), points(source_.clouds), like(source_.rows) {
  if (const Index* index = Index::of(like.view)) {
    points = index->index();
    index_owner_ = nb::find(index);
  }
}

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
  nb::class_<Index>(module, "Index")
      .def(nb::init<nb::handle, nb::handle, const Tables&>(), "points"_a.none(), "radius"_a.none(),
           "tables"_a)
      .def_prop_ro("table", &Index::table);
}

}  // namespace vicino::python
