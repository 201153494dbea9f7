#include <map>

#include "operators.hpp"
#include "reader.hpp"

namespace vicino::python {
namespace {

// By the address of their points. Python's lock guards it.
std::map<const void*, const Index*>& indices() {
  static auto& all = *new std::map<const void*, const Index*>;
  return all;
}

}  // namespace

Index::Index(const nb::args& arguments, const nb::kwargs& keywords) {
  const KeptCall<ops::BuildIndex> build(arguments, keywords);
  const Prepared prepared = prepare(build.call);
  points_ = build.reader.first;
  const Resources resources(points_, prepared.workspace);
  {
    const OutsidePython outside;
    prepared.run(prepared.buffers(resources.execution));
  }
  if (build.reader.table) table = build.reader.table;
  storage_ = resources.memory;
  data_ = build.call.data;
  indices().emplace(points_.view.data, this);
}

Index::~Index() {
  std::erase_if(indices(), [this](const auto& entry) { return entry.second == this; });
}

const Index* Index::of(const TensorView& points) {
  const auto found = indices().find(points.data);
  if (found == indices().end() || is_empty(points)) return nullptr;
  const TensorView& indexed = found->second->points_.view;
  const bool same = std::ranges::equal(sizes_of(indexed), sizes_of(points)) &&
                    is_contiguous(points) && indexed.dtype == points.dtype &&
                    indexed.device == points.device;
  return same ? found->second : nullptr;
}

void bind_index(nb::module_& module) {
  nb::class_<Index>(module, "Index")
      .def(nb::init<const nb::args&, const nb::kwargs&>())
      .def_static("check",
                  [](const nb::args& arguments, const nb::kwargs& keywords) {
                    const KeptCall<ops::BuildIndex> build(arguments, keywords);
                  })
      .def_ro("table", &Index::table);
}

}  // namespace vicino::python
