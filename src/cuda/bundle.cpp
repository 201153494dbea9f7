#include "cuda/bundle.hpp"

#include <algorithm>
#include <atomic>
#include <fstream>
#include <optional>
#include <sstream>
#include <utility>

#include "base/checksum.hpp"
#include "base/environment.hpp"
#include "cpu/parallel.hpp"
#include "cuda/compiler.hpp"
#include "cuda/library.hpp"

namespace vicino::cuda {
namespace {

constexpr std::string_view magic = "vicino bundle ";
constexpr int format = 1;

thread_local const Bundle* scoped = nullptr;

std::string sized(const std::string& text) { return concat(text.size(), '\n', text); }

std::string read_sized(std::istringstream& in) {
  std::size_t size = 0;
  if (!(in >> size).ignore() || size > in.view().size()) in.setstate(std::ios::failbit);
  std::string text(in ? size : 0, '\0');
  in.read(text.data(), std::ssize(text));
  return text;
}

bool is_current(const std::pair<const std::string, std::string>& entry) {
  return entry.first == stamped(entry.first.substr(0, entry.first.rfind("// headers ")));
}

}  // namespace

std::string Bundle::bytes() const {
  std::string body = concat(arch, ' ', nvrtc_version, ' ', cubins.size(), '\n', sized(toolchain));
  for (const auto& [source, cubin] : cubins) body += sized(source) + sized(cubin);
  return concat(magic, format, '\n', checksum(body), '\n', body);
}

Bundle Bundle::read(const std::filesystem::path& file) {
  std::ifstream stream(file, std::ios::binary);
  if (!stream) fail_runtime("the bundle ", file, " cannot be opened");
  return parse(stream, concat(file));
}

Bundle Bundle::parse(std::istream& stream, const std::string& name) {
  std::string start(magic.size(), '\0');
  int version = 0;
  if (!(stream.read(start.data(), std::ssize(start)) >> version) || start != magic) {
    fail_runtime(name, " is not a bundle from `vicino precompile`");
  }
  if (version != format) {
    fail_runtime("the bundle ", name, " has format ", version, "; this Vicino reads format ",
                 format);
  }
  std::string sum;
  std::ostringstream body;
  body << (stream >> sum).ignore().rdbuf();

  Bundle bundle;
  std::istringstream in(body.str());
  std::size_t count = 0;
  in >> bundle.arch >> bundle.nvrtc_version >> count;
  bundle.toolchain = read_sized(in);
  for (; count > 0 && in; --count) {
    const std::string source = read_sized(in);
    bundle.cubins[source] = read_sized(in);
  }
  if (!in || sum != checksum(in.view()))
    fail_runtime("the bundle ", name, " is damaged or cut short");
  return bundle;
}

std::ptrdiff_t Bundle::current() const { return std::ranges::count_if(cubins, is_current); }

std::string Bundle::mismatch(const Chip& chip, int driver_version) const {
  if (std::ranges::none_of(cubins, is_current)) return "it was made by a Vicino with other kernels";
  if (!chip.runs_machine_code_of(arch)) {
    return concat("it is for sm_", arch, ", and this is an sm_", chip.arch, " GPU running sm_",
                  chip.code_path, " code");
  }
  if (nvrtc_version / 1000 > driver_version / 1000) {
    return concat("it was made by NVRTC ", version_text(nvrtc_version),
                  ", and the driver has CUDA ", version_text(driver_version));
  }
  return "";
}

Bundle Bundle::make(const std::vector<std::string>& sources, int arch,
                    const std::function<void(int, int)>& progress) {
  check_nvrtc_knows(arch);
  const auto count = static_cast<int>(sources.size());
  std::vector<std::string> cubins(count);
  std::atomic<int> compiled = 0;
  cpu::parallel_for(count, cpu::threads_for(count, 1), [&](int i, int thread) {
    if (thread == 0) progress(compiled, count);
    cubins[i] = cached_compile({sources[i], {}}, {arch, false});
    ++compiled;
  });
  Bundle bundle{arch, compiler_info().version, cuda::toolchain(), {}};
  for (int i = 0; i < count; ++i) bundle.cubins[stamped(sources[i])] = cubins[i];
  return bundle;
}

BundleScope::BundleScope(const Bundle* bundle) : outer_(std::exchange(scoped, bundle)) {}
BundleScope::~BundleScope() { scoped = outer_; }

const Bundle* current_bundle() {
  if (scoped != nullptr) return scoped;
  static const std::optional<Bundle> bundle = []() -> std::optional<Bundle> {
    const std::string file = environment("VICINO_BUNDLE");
    if (file.empty()) return std::nullopt;
    return Bundle::read(file);
  }();
  return bundle ? &*bundle : nullptr;
}

}  // namespace vicino::cuda
