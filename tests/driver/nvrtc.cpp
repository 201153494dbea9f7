// The part of NVRTC's API that Vicino calls. It compiles a program with the host's compiler, under
// the sanitizers, and gives the shared library as the cubin.
#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <string>

#include "base/environment.hpp"
#include "translate.hpp"

namespace fs = std::filesystem;
using vicino::environment;

// NOLINTNEXTLINE(bugprone-reserved-identifier): nvrtc.h names it
struct _nvrtcProgram {
  std::string source;
  std::map<std::string, std::string> headers;
  std::string log{};
  std::string image{};
};

namespace {

constexpr std::array archs{75, 80, 86, 87, 89};

// Integers wrap, any type may alias another, and no multiply and add are fused, as on a GPU.
constexpr const char* language =
    " -std=c++20 -w -fpermissive -Wno-narrowing -fwrapv -fno-strict-aliasing -ffp-contract=off"
    " -fno-math-errno -fno-exceptions -fno-rtti -fno-threadsafe-statics";

// A GPU faults on a misaligned access. Only the check of bounds sees an overrun within a struct.
constexpr const char* checks =
    " -O1 -g1 -fsanitize=address,alignment,bounds -fno-sanitize-recover=all"
    " -fno-sanitize-address-use-after-scope --param asan-use-after-return=0 --param asan-globals=0";

std::string read_file(const fs::path& file) {
  std::ostringstream text;
  text << std::ifstream(file, std::ios::binary).rdbuf();
  return text.str();
}

// Messages, stack traces and gcov name each header by its path in the repository.
void write_sources(const _nvrtcProgram& program, const fs::path& folder) {
  const fs::path overrides = environment("VICINO_DRIVER_HEADERS");
  for (const auto& [name, text] : program.headers) {
    const bool overridden = !overrides.empty() && exists(overrides / name);
    create_directories((folder / "kernels" / name).parent_path());
    std::ofstream(folder / "kernels" / name)
        << vicino::driver::translate(overridden ? read_file(overrides / name) : text);
  }
  std::ofstream(folder / "program.cpp")
      << vicino::driver::translate(program.source) << vicino::driver::entries_of(program.source);
}

nvrtcResult give_size(const std::string& text, std::size_t* size) {
  *size = text.size();
  return NVRTC_SUCCESS;
}

nvrtcResult give(const auto& values, auto* to) {
  std::ranges::copy(values, to);
  return NVRTC_SUCCESS;
}

}  // namespace

nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = 13;
  *minor = 0;
  return NVRTC_SUCCESS;
}

const char* nvrtcGetErrorString(nvrtcResult) { return "the test driver could not compile it"; }

nvrtcResult nvrtcGetNumSupportedArchs(int* count) {
  *count = archs.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int* to) { return give(archs, to); }

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char*, int headers,
                               const char* const* texts, const char* const* names) {
  *program = new _nvrtcProgram{source, {}};
  for (int i = 0; i < headers; ++i) (*program)->headers[names[i]] = texts[i];
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  delete *program;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  // gcov needs the kernel's folder again, when the process exits and when it reports.
  const fs::path coverage = environment("VICINO_DRIVER_COVERAGE");
  std::string flags = std::string(language) + (coverage.empty() ? checks : " -O0 --coverage");
  for (int i = 0; i < count; ++i) {
    const std::string option = options[i];
    if (option.starts_with("--gpu-architecture=")) {
      flags += " -D__CUDA_ARCH__=" + option.substr(option.find('_') + 1) + '0';
    }
  }
  flags += ' ' + environment("VICINO_DRIVER_FLAGS");
  std::string folder = (coverage.empty() ? fs::temp_directory_path() : coverage) / "kernel-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) {
    program->log = "could not create " + folder;
    return NVRTC_ERROR_COMPILATION;
  }
  write_sources(*program, folder);

  const std::string command =
      "unset LD_PRELOAD; cd '" + folder + "' && '" HOST_COMPILER "'" + flags +
      " -include '" DEVICE_HEADERS
      "/ptx.hpp' -I kernels -pipe -shared"
      " -fPIC -fvisibility=hidden program.cpp '" DRIVER_LIBRARY "' -o program.so 2>log";
  // NOLINTNEXTLINE(bugprone-command-processor): only the developer's own settings go into it
  const bool compiled = std::system(command.c_str()) == 0;
  program->log = read_file(folder + "/log");
  program->image = read_file(folder + "/program.so");
  if (coverage.empty()) fs::remove_all(folder);
  return compiled ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, std::size_t* size) {
  return give_size(program->log, size);
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) { return give(program->log, log); }

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, std::size_t* size) {
  return give_size(program->image, size);
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* image) { return give(program->image, image); }

// There is no PTX. A GPU that is asked to run an older one's code gets the same kind of library.
nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, std::size_t* size) {
  return nvrtcGetCUBINSize(program, size);
}

nvrtcResult nvrtcGetPTX(nvrtcProgram program, char* image) { return nvrtcGetCUBIN(program, image); }
