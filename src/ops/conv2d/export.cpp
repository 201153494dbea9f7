#include <sstream>

#include "ops/conv2d/plan.hpp"

namespace vicino {
namespace {

using namespace kernels;

// An embedded file as a part of one long one.
std::string section(const cuda::SourceFile& file) {
  std::istringstream lines(file.text);
  std::string text = concat("\n// ======== ", file.name, "\n");
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("#include \"") || line == "#pragma once") continue;
    if (!line.empty() || !text.ends_with("\n\n")) text += line + '\n';
  }
  return text;
}

std::string heading(const ConvProblem& problem, const conv::ConvPlan& plan, int arch) {
  const Layer& layer = problem.layer;
  const Extent& extent = problem.params.extent;
  const std::string code = cuda::Target{arch, false}.name().substr(3);
  return concat("// A convolution exported by Vicino (Apache-2.0): ", plan.config,
                ".\n//\n// Build it with\n",
                "//   nvcc -std=c++20 -O3 -shared -Xcompiler -fPIC -gencode arch=compute_", code,
                ",code=", arch == 90 ? "sm_90a" : concat("[sm_", code, ",compute_", code, "]"),
                " conv.cu -o libconv.so\n//\n", "//   int init(void);\n",
                "//   int call(const void* x, const void* weight, void* out, void* stream);\n",
                "//   const char* get_last_error(void);\n//\n",
                "// Tensors are channels-last, on the GPU, contiguous and aligned to 16 bytes:\n",
                "//   x       ", public_type(layer.type), " [", extent.images, "][", extent.height,
                "][", extent.width, "][", layer.groups * layer.channels, "]\n", "//   weight  ",
                public_type(layer.type), " [", layer.all_filters(), "][", layer.y.taps, "][",
                layer.x.taps, "][", layer.channels, "]\n", "//   out     ",
                public_type(layer.output_type()), " [", extent.images, "][", extent.out_height,
                "][", extent.out_width, "][", layer.all_filters(), "]\n",
                plan.packs() ? "// Calls share a workspace, so they must not overlap.\n" : "",
                "// The problem, its configuration and the entry points are at the end.\n");
}

}  // namespace

std::string ops::Conv2d::source(int arch) const {
  const Limits limits = limits_of(arch);
  const conv::ConvPlan plan = config ? conv::plan_conv(work(), *config, limits)
                                     : conv::ranked_plans(work(), limits).front();
  const conv::Family& family = plan.family();
  const auto files = cuda::headers_of(
      concat("#include \"", family.header, "\"\n#include \"conv/pack.cuh\"\n",
             "#include \"tile/encode_map.hpp\"\n#include \"conv/exported.cuh\"\n"));
  const ConvParams& params = problem.params;
  const auto image = [](const Image& of) { return concat("{nullptr, ", literal(of.strides), '}'); };

  std::string text = heading(problem, plan, arch);
  for (const cuda::SourceFile* file : std::span(files).first(files.size() - 1))
    text += section(*file);
  const auto add_kernels = [&](const auto& kernel) {
    const Entry entry{family.function, kernel.block_threads(), kernel.resident_blocks(),
                      plan.cluster()};
    text += concat("\n// ======== This convolution\n\nusing namespace vicino::kernels;\n\n",
                   "constexpr auto problem = ConvParams{\n    .extent = ", literal(params.extent),
                   ",\n    .x = ", image(params.x), ",\n    .weight = ", image(params.weight),
                   ",\n    .out = ", image(params.out), "};\n\n",
                   "constexpr auto packing = ", literal(plan.packing), ";\n\n",
                   "constexpr auto config = ", literal(kernel), ";\n\n",
                   "static __global__ __launch_bounds__(pack_threads)\n",
                   "void pack_kernel(const __grid_constant__ PackParams params) { "
                   "pack<config.layer>(params); }\n\n",
                   "static __global__ ", entry.attributes(),
                   "\nvoid conv_kernel(const __grid_constant__ ", family.params, " params) { ",
                   family.function, "<config>(params); }\n");
  };
  std::visit(add_kernels, plan.kernel);
  return text + section(*files.back());
}

}  // namespace vicino
