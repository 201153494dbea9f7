#include "signature.hpp"

namespace vicino::python {
namespace {

constexpr std::array table_names{"point_lengths", "query_lengths", "point_offsets",
                                 "query_offsets"};

nb::object interned(const char* text) { return nb::steal(PyUnicode_InternFromString(text)); }

}  // namespace

void Signature::list_fields() {
  if (fields.size() > max_arguments) fail_runtime(info.name, " has too many arguments");
  tables_.fill(-1);
  for (int number = 0; Parameter& field : fields) {
    const auto is_named = [&](const char* name) { return name != nullptr && field.name == name; };
    field.field = number++;
    field.key = interned(field.name.c_str());
    field.contiguous = std::ranges::any_of(info.contiguous, is_named);
    if (const auto* table = std::ranges::find_if(table_names, is_named); table != table_names.end())
      tables_.at(table - table_names.begin()) = field.field;
    if (field.kind != Parameter::Kind::hidden) listed.push_back(field);
  }
  std::ranges::stable_sort(listed, {}, &Parameter::kind);
}

// Python interns the keywords that a program spells out, so a comparison of addresses finds most.
void Signature::match_keyword(Passed& passed, PyObject* key, PyObject* value) const {
  static PyObject* const tables = interned("tables").release().ptr();
  if (key == tables && PyTuple_Check(value) && PyTuple_GET_SIZE(value) == std::ssize(tables_)) {
    for (int i = 0; i < std::ssize(tables_); ++i) {
      if (tables_[i] >= 0) passed[tables_[i]] = PyTuple_GET_ITEM(value, i);
    }
    return;
  }
  auto found = std::ranges::find(listed, key, [](const Parameter& one) { return one.key.ptr(); });
  if (found == listed.end()) found = std::ranges::find(listed, text_of(key), &Parameter::name);
  if (found == listed.end()) fail_type(info.name, " has no argument ", text_of(key));
  passed[found->field] = value;
}

Passed Signature::match(PyObject* const* arguments, Py_ssize_t count, PyObject* keywords) const {
  if (count > std::ssize(listed)) fail_type(info.name, " has only ", listed.size(), " arguments");
  Passed passed{};
  for (Py_ssize_t i = 0; i < count; ++i) passed[listed[i].field] = arguments[i];
  for (Py_ssize_t i = 0; keywords != nullptr && i < PyTuple_GET_SIZE(keywords); ++i)
    match_keyword(passed, PyTuple_GET_ITEM(keywords, i), arguments[count + i]);
  return passed;
}

Passed Signature::match(const nb::args& arguments, const nb::kwargs& keywords) const {
  Passed passed = match(&PyTuple_GET_ITEM(arguments.ptr(), 0), std::ssize(arguments), nullptr);
  for (const auto [key, value] : keywords) match_keyword(passed, key.ptr(), value.ptr());
  return passed;
}

}  // namespace vicino::python
