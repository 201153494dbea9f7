#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>

#include "configs.hpp"
#include "dtypes.hpp"
#include "operators.hpp"
#include "torch_api.hpp"

namespace vicino::python {
namespace {

using Any = nb::handle;

bool is_number(Any object) {
  static const nb::handle real = nb::object(nb::module_::import_("numbers").attr("Real")).release();
  return !torch::is_tensor(object) && nb::isinstance(object, real);
}

template <class Variant>
Variant read_scalar(Any object, const char* name) {
  if (nb::isinstance<nb::bool_>(object)) return std::int64_t{object.is(Py_True)};
  if (PyIndex_Check(object.ptr()) == 0) return read_number(object, name);
  std::int64_t whole = 0;
  if (!nb::try_cast(nb::int_(object), whole))
    fail_value(name, " is ", text_of(object), "; it must fit in 64 bits");
  return whole;
}

// Its tensors last as long as the caller's tuple.
struct Call {
  Call(const nb::tuple& arguments, Any shape) {
    for (const Any object : arguments) {
      const std::string name = "argument " + std::to_string(call.arguments.size() + 1);
      if (is_number(object)) {
        call.arguments.push_back(
            read_scalar<decltype(call.arguments)::value_type>(object, name.c_str()));
        continue;
      }
      const Array array = read_array(object, name.c_str());
      call.arguments.emplace_back(array.view);
      if (stream == nullptr) stream = Resources(array, 0).execution.stream;
    }
    if (shape.is_none()) return;
    if (!nb::isinstance<nb::tuple>(shape) && !nb::isinstance<nb::list>(shape))
      wrong_type("shape", shape, "a tuple");
    for (const Any size : shape) call.shape.push_back(read_integer(size, "an element of shape"));
  }

  KernelCall call;
  void* stream = nullptr;
};

void build(Kernel* self, const std::string& source, const std::string& function,
           const std::string& dtype, const nb::dict& constants, const std::string& file) {
  const auto* type = std::ranges::find(dtypes, dtype, &DTypeInfo::name);
  if (type == dtypes.end())
    fail_type("dtype is ", dtype, "; it must be float16, bfloat16, float32 or int8");
  KernelOptions options{type->dtype, {}, file};
  for (const auto [key, value] : constants) {
    const std::string name = "the constant " + text_of(key);
    if (!is_number(value)) wrong_type(name.c_str(), value, "a number");
    options.constants[text_of(key)] =
        read_scalar<decltype(options.constants)::mapped_type>(value, name.c_str());
  }
  new (self) Kernel(source, function, options);
}

void launch(const Kernel& self, const nb::tuple& arguments, Any shape, Any tile) {
  const Call passed(arguments, shape);
  const auto config = tile.is_none() ? std::nullopt : std::optional(read_tile(tile, "tile"));
  const OutsidePython outside;
  self(passed.call, config, passed.stream);
}

void compile(const Kernel& self, Any tile, int arch) {
  const TileConfig config = read_tile(tile, "tile");
  const OutsidePython outside;
  self.compile(config, arch);
}

nb::tuple race(const Kernel& self, const nb::tuple& arguments, Any shape, const nb::list& tiles,
               const nb::list& expected, std::optional<double> relative,
               std::optional<double> absolute, bool in_place, const TuningProgress& progress) {
  const Call passed(arguments, shape);
  std::vector<TileConfig> configs;
  for (const Any tile : tiles) configs.push_back(read_tile(tile, "an element of tiles"));
  std::vector<Array> arrays;
  KernelReference reference{{}, relative, absolute, in_place};
  for (const Any output : expected)
    reference.outputs.push_back(arrays.emplace_back(read_array(output, "the reference")).view);
  return tuning_of([&] { return self.tune(passed.call, configs, reference, progress); });
}

}  // namespace

void bind_kernel(nb::module_& module) {
  const auto any = nb::arg().none();
  nb::class_<Kernel>(module, "Kernel")
      .def("__init__", build)
      .def("launch", launch, any, any, any)
      .def("compile", compile, any, any)
      .def("tune", race, any, any, any, any, any, any, any, any);
}

}  // namespace vicino::python
