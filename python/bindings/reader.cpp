#include "reader.hpp"

namespace vicino::python {
namespace {

// Any sequence of integers, as int64.
Array read_integers(nb::handle object, const char* name) {
  nb::object array = nb::module_::import_("numpy").attr("array")(object);
  const auto kind = nb::cast<char>(array.attr("dtype").attr("kind"));
  if (kind == 'i' || kind == 'u' || nb::cast<std::size_t>(array.attr("size")) == 0) {
    array = array.attr("astype")("int64");
  }
  return read_array(array, name);
}

}  // namespace

void Reader::read(nb::handle value, TensorView& to) {
  Array array = read_array(value, name());
  if (field_->contiguous && array.kind == Array::Kind::torch && !is_contiguous(array.view))
    array = read_array(value.attr("contiguous")(), name());
  to = array.view;
  if (!array.object.is(value)) owners_.push_back(array.object);
  if (field_->field == 0) {
    first = std::move(array);
  } else {
    check_same_kind(array.kind, name(), first.kind, signature_.fields[0].name.c_str());
  }
}

void Reader::read(nb::handle value, std::optional<TensorView>& to) {
  if (value.is_none()) return;
  if (!field_->name.ends_with("_lengths") && !field_->name.ends_with("_offsets"))
    return read(value, to.emplace());

  // Lengths and offsets may be of any kind, whatever the call's other arrays are.
  const bool is_tensor = torch::is_tensor(value);
  const bool on_gpu =
      is_tensor ? !nb::cast<bool>(value.attr("is_cpu")) : nb::isinstance<DeviceArray>(value);
  const Array array =
      on_gpu ? read_array(value, name())
             : read_integers(is_tensor ? value.attr("tolist")() : nb::borrow(value), name());
  to = array.view;
  owners_.push_back(table = array.object);
  if (!on_gpu && first.view.device.is_cuda()) host_tables_.emplace_back(&*to, array);
}

void Reader::read(nb::handle value, bool& to) const {
  if (!nb::try_cast(value, to)) wrong_type(name(), value, "True or False");
}

void Reader::read(nb::handle /*none*/, std::optional<PointIndex>& to) {
  if (const Index* index = Index::of(first.view)) {
    to = index->index();
    owners_.push_back(nb::find(index));
  }
}

void Reader::upload_tables() {
  for (const auto& [view, on_host] : host_tables_) {
    const Array copy = copy_beside(first, on_host);
    *view = copy.view;
    owners_.push_back(table = copy.object);
  }
}

}  // namespace vicino::python
