#include "cuda/compiler.hpp"

#include <nvrtc.h>

#include <fstream>
#include <memory>

#include "base/checksum.hpp"
#include "base/environment.hpp"
#include "cuda/disk_cache.hpp"
#include "cuda/driver.hpp"
#include "cuda/find_nvrtc.hpp"

namespace vicino::cuda {
namespace {

struct Nvrtc {
  void* library;
  CompilerInfo info{};
  VICINO_FUNCTION(nvrtcVersion);
  VICINO_FUNCTION(nvrtcGetErrorString);
  VICINO_FUNCTION(nvrtcGetNumSupportedArchs);
  VICINO_FUNCTION(nvrtcGetSupportedArchs);
  VICINO_FUNCTION(nvrtcCreateProgram);
  VICINO_FUNCTION(nvrtcDestroyProgram);
  VICINO_FUNCTION(nvrtcCompileProgram);
  VICINO_FUNCTION(nvrtcGetProgramLogSize);
  VICINO_FUNCTION(nvrtcGetProgramLog);
  VICINO_FUNCTION(nvrtcGetCUBINSize);
  VICINO_FUNCTION(nvrtcGetCUBIN);
  VICINO_FUNCTION(nvrtcGetPTXSize);
  VICINO_FUNCTION(nvrtcGetPTX);

  void check(nvrtcResult result) const {
    if (result != NVRTC_SUCCESS) fail_runtime("NVRTC failed: ", nvrtcGetErrorString(result));
  }

  template <class GetSize, class Get>
  std::string read(nvrtcProgram program, GetSize get_size, Get get) const {
    std::size_t size = 0;
    check(get_size(program, &size));
    std::string bytes(size, '\0');
    check(get(program, bytes.data()));
    return bytes;
  }
};

Nvrtc start_nvrtc() {
  const LoadedLibrary loaded = load_nvrtc(driver_version());
  Nvrtc api{loaded.handle};
  int major = 0;
  int minor = 0;
  int archs = 0;
  api.check(api.nvrtcVersion(&major, &minor));
  api.check(api.nvrtcGetNumSupportedArchs(&archs));
  api.info = {major * 1000 + minor * 10, std::vector<int>(archs), loaded.file};
  api.check(api.nvrtcGetSupportedArchs(api.info.archs.data()));
  // On these kernels, 12.0 ends the whole process with an error in LLVM.
  if (api.info.version < 12010) {
    fail_runtime(loaded.file, " is NVRTC ", version_text(api.info.version),
                 "; Vicino needs 12.1 or later. Run `pip install -U nvidia-cuda-nvrtc-cu12`, or "
                 "set VICINO_NVRTC to a newer one.");
  }

  // NVRTC opens its built-ins by bare name, and a wheel's folder is on no search path.
  const std::string builtins = concat("libnvrtc-builtins.so.", major, '.', minor);
  dlopen((loaded.file.parent_path() / builtins).c_str(), RTLD_NOW);
  return api;
}

const Nvrtc& nvrtc() {
  static const Nvrtc api = start_nvrtc();
  return api;
}

std::vector<std::string> options_for(const Target& target) {
  std::vector<std::string> options{"--gpu-architecture=" + target.name(), "--std=c++20",
                                   "--fmad=false", "--device-as-default-execution-space"};
  // NVRTC's own cache calls cuInit, after which a forked child could not use CUDA.
  if (nvrtc().info.version >= 12090) options.emplace_back("--no-cache");
  if (!environment("VICINO_LINE_INFO").empty()) options.emplace_back("--generate-line-info");
  return options;
}

// Under VICINO_DUMP, a program's files are named after its first kernel and its checksum.
void dump(const Program& program, const Target& target, const char* extension,
          std::string_view bytes) {
  const std::filesystem::path folder = environment("VICINO_DUMP");
  create_directories(folder);
  const std::filesystem::path file =
      folder / concat(program.kernels.empty() ? "program" : program.kernels.front(), '-',
                      checksum(program.source), '-', target.name(), extension);
  if (!(std::ofstream(file, std::ios::binary) << bytes << std::flush))
    fail_runtime("VICINO_DUMP: ", file, " could not be written");
}

}  // namespace

const CompilerInfo& compiler_info() { return nvrtc().info; }

void check_nvrtc_knows(int arch) {
  const CompilerInfo& compiler = compiler_info();
  std::string names;
  for (const int known : compiler.archs) {
    if (known == arch && known >= 75) return;
    if (known >= 75) names += concat(names.empty() ? "sm_" : ", sm_", known);
  }
  fail_value("arch is sm_", arch, "; NVRTC ", version_text(compiler.version), " knows only ",
             names);
}

std::string compile(const Program& program, const Target& target) {
  const Nvrtc& api = nvrtc();
  std::vector<const char*> names;
  std::vector<const char*> texts;
  // Only those in the cache's key, so that no other can be included unnoticed.
  for (const SourceFile* file : headers_of(program.source)) {
    names.push_back(file->name);
    texts.push_back(file->text);
  }
  nvrtcProgram handle = nullptr;
  api.check(api.nvrtcCreateProgram(&handle, program.source.c_str(), "vicino.cu",
                                   static_cast<int>(names.size()), texts.data(), names.data()));
  const std::unique_ptr<nvrtcProgram, decltype(api.nvrtcDestroyProgram)> owner(
      &handle, api.nvrtcDestroyProgram);

  const std::vector<std::string> options = options_for(target);
  std::vector<const char*> arguments;
  arguments.reserve(options.size());
  for (const std::string& option : options) arguments.push_back(option.c_str());
  if (api.nvrtcCompileProgram(handle, static_cast<int>(arguments.size()), arguments.data()) !=
      NVRTC_SUCCESS) {
    fail_runtime("NVRTC ", version_text(api.info.version), " could not compile for ", target.name(),
                 ":\n",
                 api.read(handle, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog).c_str());
  }
  const auto ptx = [&] { return api.read(handle, api.nvrtcGetPTXSize, api.nvrtcGetPTX); };
  std::string image =
      target.ptx ? ptx() : api.read(handle, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN);
  if (!environment("VICINO_DUMP").empty()) {
    dump(program, target, ".cu", program.source);
    dump(program, target, ".ptx", ptx().c_str());
    if (!target.ptx) dump(program, target, ".cubin", image);
  }
  return image;
}

std::string cached_compile(const Program& program, const Target& target) {
  if (!environment("VICINO_DUMP").empty()) return compile(program, target);  // the cache has no PTX
  return load_or_build(cache_folder(), cache_key(program, target),
                       [&] { return compile(program, target); });
}

const std::string& toolchain() {
  // NVRTC reports no patch level, so its size stands in for one.
  static const std::string text =
      concat("nvrtc ", compiler_info().version, ' ', file_size(compiler_info().file), '\n');
  return text;
}

std::string cache_key(const Program& program, const Target& target) {
  std::string key = toolchain();
  for (const std::string& option : options_for(target)) key += option + '\n';
  return key + stamped(program.source);
}

}  // namespace vicino::cuda
