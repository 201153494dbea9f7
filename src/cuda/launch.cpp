#include "cuda/launch.hpp"

#include <algorithm>

#include "cpu/parallel.hpp"
#include "cuda/advice.hpp"
#include "cuda/compiler.hpp"
#include "cuda/stream.hpp"
#include "tile/encode_map.hpp"

namespace vicino::cuda {
namespace {

Target target_for(const Gpu& gpu) {
  check_supported(gpu);
  const CompilerInfo& compiler = compiler_info();
  return choose_target(gpu, driver_version(), compiler.version, compiler.archs);
}

std::string image_of(const Program& program, const Gpu& gpu) {
  const Bundle* bundle = current_bundle();
  if (bundle != nullptr) {
    std::string why = bundle->mismatch(gpu, driver_version());
    const auto found = bundle->cubins.find(stamped(program.source));
    if (why.empty() && found != bundle->cubins.end()) return found->second;
    try {
      compiler_info();
    } catch (const Error& error) {
      if (why.empty() && bundle->arch != gpu.code_path) {
        why = concat("it was made for sm_", bundle->arch, ", and this sm_", gpu.code_path,
                     " GPU needs other kernels for some calls");
      }
      if (why.empty()) why = "no such call was recorded, or its kernel has changed since";
      if (bundle->is_of_network) {
        fail_runtime("the network's file does not serve ", program.kernels.front(), ": ", why, ". ",
                     advice_to_export(gpu),
                     ", and pass contiguous inputs. Nor can it be compiled here: ", error.what());
      }
      fail_runtime("VICINO_BUNDLE does not serve ", program.kernels.front(), ": ", why, ". ",
                   advice_to_compile(gpu, "Run `vicino precompile --arch ", "` again"),
                   ". Nor can it be compiled here: ", error.what());
    }
  }
  return cached_compile(program, target_for(gpu));
}

}  // namespace

const Bundle* usable_bundle(const Gpu& gpu) {
  const Bundle* bundle = current_bundle();
  return bundle != nullptr && bundle->mismatch(gpu, driver_version()).empty() ? bundle : nullptr;
}

void check_usable(const Gpu& gpu) {
  if (usable_bundle(gpu) == nullptr) target_for(gpu);
}

const Module::Loaded& Module::on(const Gpu& gpu) const {
  const std::lock_guard lock(mutex_);
  for (const Loaded& loaded : loaded_) {
    if (loaded.gpu == &gpu) return loaded;
  }
  Loaded loaded{&gpu, image_of(program, gpu), {}};
  const ContextScope scope(gpu);
  const OutsideCapture outside_capture;
  CUmodule module = nullptr;
  check(driver().cuModuleLoadData(&module, loaded.image.c_str()), "loading a kernel");
  for (const std::string& name : program.kernels) {
    CUfunction& kernel = loaded.kernels.emplace_back();
    check(driver().cuModuleGetFunction(&kernel, module, name.c_str()), "loading a kernel");
    if (program.shared_bytes == 0) continue;
    check(driver().cuFuncSetAttribute(kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                      program.shared_bytes),
          "reserving shared memory");
  }
  is_loaded_ = true;
  return loaded_.emplace_back(std::move(loaded));
}

void load_together(std::vector<const Module*> modules, const Gpu& gpu) {
  std::ranges::sort(modules);
  modules.erase(std::ranges::unique(modules).begin(), modules.end());
  const int count = static_cast<int>(modules.size());
  const Bundle* bundle = current_bundle();
  cpu::parallel_for(count, cpu::threads_for(count, 1), [&](int i, int) {
    const BundleScope scope(bundle);
    modules[i]->on(gpu);
  });
}

kernels::TensorMap encode(const kernels::MapSpec& spec) {
  static const kernels::MapEncoder encoder{driver().cuTensorMapEncodeTiled,
                                           driver().cuTensorMapEncodeIm2col, driver_version()};
  kernels::TensorMap map;
  check(encoder.encode(map, spec), "describing a tensor to TMA");
  return map;
}

void launch(KernelRef kernel, const LaunchShape& shape, const void* params, const Gpu& gpu,
            void* stream) {
  CUlaunchAttribute overlap{};
  overlap.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  overlap.value.programmaticStreamSerializationAllowed = 1;
  CUlaunchAttribute together{};
  together.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
  together.value.cooperative = 1;
  const int blocks =
      shape.together ? std::min(shape.blocks, gpu.multiprocessors_of(stream)) : shape.blocks;
  const CUlaunchConfig config{
      .gridDimX = static_cast<unsigned>(blocks),
      .gridDimY = static_cast<unsigned>(shape.slices),
      .gridDimZ = static_cast<unsigned>(shape.layers),
      .blockDimX = static_cast<unsigned>(shape.threads),
      .blockDimY = 1,
      .blockDimZ = 1,
      .sharedMemBytes = static_cast<unsigned>(kernel.module.program.shared_bytes),
      .hStream = static_cast<CUstream>(stream),
      .attrs = shape.together ? &together : &overlap,
      .numAttrs = shape.together || (gpu.overlaps_launches && !shape.spreads) ? 1U : 0U};
  void* argument = const_cast<void*>(params);
  CUfunction function = kernel.module.on(gpu).kernels[kernel.entry];
  check(driver().cuLaunchKernelEx(&config, function, &argument, nullptr), "launching a kernel");
}

}  // namespace vicino::cuda
