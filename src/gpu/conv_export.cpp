#include "gpu/conv_export.hpp"

#include <algorithm>
#include <set>
#include <sstream>

#include "base/fail.hpp"
#include "cuda/target.hpp"
#include "gpu/conv_programs.hpp"
#include "gpu/instantiate.hpp"

namespace vicino::gpu {
namespace {

using namespace kernels;

// Writes embedded files, each once, after those that it includes.
class Amalgam {
 public:
  std::string add(const std::string& name) {
    if (!added_.insert(name).second) return "";
    const auto files = cuda::embedded_sources();
    std::istringstream lines(std::ranges::find(files, name, &cuda::SourceFile::name)->text);
    std::string before;
    std::string text = concat("\n// ======== ", name, "\n");
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with("#include \"")) {
        before += add(line.substr(10, line.rfind('"') - 10));
      } else if (line != "#pragma once" && !(line.empty() && text.ends_with("\n\n"))) {
        text += line + '\n';
      }
    }
    return before + text;
  }

 private:
  std::set<std::string> added_;
};

std::string heading(const ConvProblem& problem, const plan::ConvPlan& plan, int arch) {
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
                "// Tensors are channels-last, on the card, contiguous and aligned to 16 bytes:\n",
                "//   x       ", public_type(layer.type), " [", extent.images, "][", extent.height,
                "][", extent.width, "][", layer.groups * layer.channels, "]\n", "//   weight  ",
                public_type(layer.type), " [", layer.all_filters(), "][", layer.y.taps, "][",
                layer.x.taps, "][", layer.channels, "]\n", "//   out     ",
                public_type(layer.output_type()), " [", extent.images, "][", extent.out_height,
                "][", extent.out_width, "][", layer.all_filters(), "]\n",
                plan.packs() ? "// Calls share a workspace, so they must not overlap.\n" : "",
                "// The problem, its configuration and the entry points are at the end.\n");
}

std::string literal(const ConvParams& params) {
  const auto image = [](const Image& of) {
    const Strides& s = of.strides;
    return concat("{nullptr, {.image = ", s.image, ", .channel = ", s.channel, ", .y = ", s.y,
                  ", .x = ", s.x, "}}");
  };
  const Extent& e = params.extent;
  return concat("ConvParams{\n    .extent = {.images = ", e.images, ", .height = ", e.height,
                ", .width = ", e.width, ",\n               .out_height = ", e.out_height,
                ", .out_width = ", e.out_width, ", .pad_top = ", e.pad_top,
                ", .pad_left = ", e.pad_left, "},\n    .x = ", image(params.x),
                ",\n    .weight = ", image(params.weight), ",\n    .out = ", image(params.out),
                "}");
}

}  // namespace

std::string export_source(const ConvProblem& problem, const plan::ConvPlan& plan, int arch) {
  const ConvFamily& family = conv_families.at(plan.kernel.index());
  Amalgam files;
  std::string text = heading(problem, plan, arch);
  for (const char* name : {family.header, "conv/pack.cuh", "tile/encode_map.hpp"}) {
    text += files.add(name);
  }
  text += concat(
      "\n// ======== This convolution\n\nusing namespace vicino::kernels;\n\n",
      "constexpr auto problem = ", literal(problem.params), ";\n\n", std::boolalpha,
      "constexpr Packing packing{.x = ", plan.packing.x, ", .weight = ", plan.packing.weight,
      "};\n\n", "constexpr auto config = ",
      std::visit([](const auto& config) { return gpu::literal(config); }, plan.kernel), ";\n\n",
      "static __global__ __launch_bounds__(pack_threads)\n",
      "void pack_kernel(const __grid_constant__ PackParams params) { pack<config.layer>(params); "
      "}\n\n",
      "static __global__ __launch_bounds__(config.block_threads(), config.resident_blocks())",
      cluster_attribute(cluster_of(plan.kernel)), "\nvoid conv_kernel(const __grid_constant__ ",
      family.params, " params) { ", family.function, "<config>(params); }\n");
  return text + files.add("conv/exported.cuh");
}

}  // namespace vicino::gpu
