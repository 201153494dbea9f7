#include <chrono>
#include <optional>

#include "arrays.hpp"
#include "operators.hpp"
#include "scalars.hpp"
#include "torch_api.hpp"
#include "vicino/detail/tools.hpp"

namespace vicino::python {
namespace {

using detail::Role;
using namespace nb::literals;

double read_radius(nb::handle object) {
  double radius = 0;
  if (!nb::try_cast(object, radius)) wrong_type("radius", object, "a number");
  return radius;
}

PoolOptions read_options(nb::handle reduce, nb::handle max_neighbors, bool closed) {
  PoolOptions options{.closed = closed};
  constexpr std::array names{"max", "min", "sum", "mean"};
  options.reduce = static_cast<Reduce>(read_choice(reduce, "reduce", names));
  if (!max_neighbors.is_none())
    options.max_neighbors = read_integer(max_neighbors, "max_neighbors");
  return options;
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

// Coordinates with their lengths or offsets, and the objects that keep them alive.
struct CloudsArgument {
  Array xyz;
  Clouds clouds;
  nb::object table_owner;

  CloudsArgument(nb::handle coordinates, nb::handle lengths, nb::handle offsets, Role role)
      : xyz(read_array(coordinates, role == Role::points ? "points" : "queries")),
        clouds(xyz.view) {
    if (lengths.is_none() && offsets.is_none()) return;
    const std::string prefix = role == Role::points ? "point_" : "query_";
    if (!lengths.is_none() && !offsets.is_none()) {
      throw Error(Error::Kind::value, prefix + "lengths and " + prefix +
                                          "offsets were both given; a batch is padded or packed");
    }
    const bool packed = lengths.is_none();
    const nb::handle given = packed ? offsets : lengths;
    const std::string name = prefix + (packed ? "offsets" : "lengths");
    const auto use = [&](const Array& table) {
      clouds = packed ? Clouds::packed(xyz.view, table.view) : Clouds::padded(xyz.view, table.view);
      table_owner = table.object;
    };

    if (torch::is_tensor(given) && !nb::cast<bool>(given.attr("is_cpu"))) {
      use(read_array(given, name.c_str()));
      return;
    }
    const Array host = read_integers(
        torch::is_tensor(given) ? given.attr("tolist")() : nb::borrow(given), name.c_str());
    use(host);
    if (!xyz.view.device.is_cuda()) return;
    detail::check_batch(clouds, role);
    use(copy_beside(xyz, host));
  }
};

struct Index {
  PointIndex index;
  Array::Kind kind;
  nb::object storage;
};

void build_index(Index* self, nb::handle points, nb::handle radius, nb::handle lengths,
                 nb::handle offsets) {
  const CloudsArgument source(points, lengths, offsets, Role::points);
  const double reach = read_radius(radius);
  const Resources resources(source.xyz, PointIndex::storage_size(source.clouds));
  const PointIndex index = [&] {
    const nb::gil_scoped_release unlocked;
    return PointIndex(source.clouds, reach, resources.execution);
  }();
  new (self) Index{index, source.xyz.kind, resources.memory};
}

// The arguments of ball_pool.
class PoolCall {
 public:
  PoolCall(nb::handle points, nb::handle queries, nb::handle features, nb::handle radius,
           nb::handle reduce, nb::handle max_neighbors, bool closed, nb::handle point_lengths,
           nb::handle query_lengths, nb::handle point_offsets, nb::handle query_offsets)
      : points_(read_points(points, point_lengths, point_offsets)),
        queries_(queries, query_lengths, query_offsets, Role::queries),
        features_(read_array(features, "features")),
        radius_(read_radius(radius)),
        options_(read_options(reduce, max_neighbors, closed)) {
    check_same_kind(queries_.xyz.kind, "queries", kind_, "points");
    check_same_kind(features_.kind, "features", kind_, "points");
    report_ =
        detail::explain_ball_pool(points_, queries_.clouds, features_.view, radius_, options_);
  }

  nb::object pool(bool with_counts) const {
    return with_outputs(with_counts, [&](const PoolOutputs& outputs, const Execution& execution) {
      ball_pool(points_, queries_.clouds, features_.view, radius_, outputs, options_, execution);
    });
  }

  nb::object reference() const {
    return with_outputs(true, [&](const PoolOutputs& outputs, const Execution&) {
      detail::reference_ball_pool(std::get<Clouds>(points_), queries_.clouds, features_.view,
                                  radius_, outputs, options_);
    });
  }

  // The mean over back-to-back calls on the default stream, after a first that is not timed.
  double seconds(int calls) const {
    std::chrono::duration<double> time{};
    with_outputs(false, [&](const PoolOutputs& outputs, const Execution& execution) {
      for (const int count : {1, calls}) {
        const auto start = std::chrono::steady_clock::now();
        for (int call = 0; call < count; ++call) {
          ball_pool(points_, queries_.clouds, features_.view, radius_, outputs, options_,
                    execution);
        }
        if (features_.view.device.is_cuda()) detail::synchronize(features_.view.device);
        time = std::chrono::steady_clock::now() - start;
      }
    });
    return time.count() / calls;
  }

  const detail::PoolReport& report() const { return report_; }

 private:
  Points read_points(nb::handle points, nb::handle lengths, nb::handle offsets) {
    if (!nb::isinstance<Index>(points)) {
      const CloudsArgument& source = source_.emplace(points, lengths, offsets, Role::points);
      kind_ = source.xyz.kind;
      return source.clouds;
    }
    if (!lengths.is_none() || !offsets.is_none()) {
      throw Error(Error::Kind::value,
                  "point_lengths or point_offsets came with a PointIndex; pass them when you "
                  "build it instead");
    }
    const auto& index = nb::cast<const Index&>(points);
    kind_ = index.kind;
    return index.index;
  }

  template <class Run>
  nb::object with_outputs(bool with_counts, Run run) const {
    const TensorView& queries = queries_.xyz.view;
    auto sizes = queries.shape;
    const auto shape = std::span(sizes).first(queries.rank);
    shape.back() = features_.view.shape[queries.rank - 1];
    const Array values = new_array(features_, features_.view.dtype, shape);
    PoolOutputs outputs{values.view};
    nb::object result = values.object;
    if (with_counts) {
      const Array counts = new_array(features_, DType::int32, shape.first(queries.rank - 1));
      outputs.counts = counts.view;
      result = nb::make_tuple(values.object, counts.object);
    }
    const Resources resources(features_, report_.workspace_size);
    {
      const nb::gil_scoped_release unlocked;
      run(outputs, resources.execution);
    }
    return result;
  }

  // read_points sets these two.
  std::optional<CloudsArgument> source_;
  Array::Kind kind_{};

  Points points_;
  CloudsArgument queries_;
  Array features_;
  double radius_;
  PoolOptions options_;
  detail::PoolReport report_{};
};

}  // namespace

void bind_points(nb::module_& module) {
  nb::class_<Index>(module, "PointIndex",
                    "A snapshot of points, sorted for searches of any radius up to its own.\n\n"
                    "Pass it in place of `points` to search the same points several times.")
      .def("__init__", build_index, "points"_a.none(), "radius"_a.none(), nb::kw_only(),
           "point_lengths"_a = nb::none(), "point_offsets"_a = nb::none())
      .def_prop_ro("radius", [](const Index& self) { return self.index.radius(); });

  using H = nb::handle;
  nb::class_<PoolCall>(module, "PoolCall")
      .def(nb::init<H, H, H, H, H, H, bool, H, H, H, H>(), "points"_a.none(), "queries"_a.none(),
           "features"_a.none(), "radius"_a.none(), "reduce"_a.none() = "max",
           "max_neighbors"_a = nb::none(), "closed"_a = true, "point_lengths"_a = nb::none(),
           "query_lengths"_a = nb::none(), "point_offsets"_a = nb::none(),
           "query_offsets"_a = nb::none())
      .def("pool", &PoolCall::pool)
      .def("reference", &PoolCall::reference)
      .def("seconds", &PoolCall::seconds)
      .def_prop_ro("method", [](const PoolCall& self) { return self.report().method; })
      .def_prop_ro("launches", [](const PoolCall& self) { return self.report().launches; })
      .def_prop_ro("workspace_size",
                   [](const PoolCall& self) { return self.report().workspace_size; });
}

}  // namespace vicino::python
