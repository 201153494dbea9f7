#include "gpu/instantiate.hpp"

namespace vicino::gpu {

cuda::Program instantiate(const char* header, const std::string& config, const std::string& params,
                          std::initializer_list<Entry> entries) {
  cuda::Program program;
  program.source = concat("#include \"", header, "\"\nusing namespace vicino::kernels;\n",
                          "constexpr auto config = ", config, ";\n");
  for (const Entry& entry : entries) {
    const std::string& name = program.kernels.emplace_back(concat("vicino_", entry.function));
    program.source += concat("extern \"C\" __global__ __launch_bounds__(", entry.threads, ", ",
                             entry.resident_blocks, ")", cluster_attribute(entry.cluster),
                             "\nvoid ", name, "(const __grid_constant__ ", params, " params) { ",
                             entry.function, "<config>(params); }\n");
  }
  return program;
}

}  // namespace vicino::gpu
