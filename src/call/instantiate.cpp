#include "call/instantiate.hpp"

#include <algorithm>
#include <sstream>

namespace vicino {
namespace {

std::string next_name(std::istringstream& list) {
  std::string name;
  std::getline(list >> std::ws, name, ',');
  return name;
}

}  // namespace

std::string enumerator(const char* type, const char* names, int value) {
  std::istringstream list(names);
  for (; value > 0; --value) next_name(list);
  return concat(type, "::", next_name(list));
}

std::string initializer(const char* type, const char* names,
                        std::initializer_list<std::string> values) {
  std::istringstream list(names);
  std::string text = concat(type, '{');
  for (const std::string& value : values) {
    const std::string field = concat('.', next_name(list), " = ", value);
    const std::size_t width = text.size() - (text.rfind('\n') + 1) + field.size();
    text += concat(text.ends_with('{') ? "" : (width > 70 ? ",\n    " : ", "), field);
  }
  return text + '}';
}

std::string Entry::attributes() const {
  return concat("__launch_bounds__(", threads, ", ", resident_blocks, ')',
                cluster > 1 ? concat(" __cluster_dims__(", cluster, ", 1, 1)") : "");
}

cuda::Program write_program(const char* header, const std::string& config, const char* params,
                            std::initializer_list<Entry> entries, int shared_bytes) {
  const bool checks = std::ranges::any_of(entries, &Entry::checks_batches);
  cuda::Program program{
      concat(checks ? "#include \"checks/batches.cuh\"\n" : "", "#include \"", header,
             "\"\nusing namespace vicino::kernels;\n", "constexpr auto config = ", config, ";\n"),
      {},
      shared_bytes};
  for (const Entry& entry : entries) {
    const std::string& name = program.kernels.emplace_back(concat("vicino_", entry.function));
    const char* type = entry.params != nullptr ? entry.params : params;
    program.source += concat("extern \"C\" __global__ ", entry.attributes(), "\nvoid ", name,
                             "(const __grid_constant__ ");
    program.source += entry.checks_batches
                          ? concat("Checked<", type, "> call) {\n  check_batches(call.checks);\n  ",
                                   entry.function, "<config>(call.params);\n}\n")
                          : concat(type, " params) { ", entry.function, "<config>(params); }\n");
  }
  return program;
}

}  // namespace vicino
