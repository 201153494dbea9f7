#include "cuda/bundle.hpp"

#include <fstream>
#include <optional>
#include <sstream>

#include "base/checksum.hpp"
#include "base/environment.hpp"
#include "cuda/compiler.hpp"
#include "cuda/library.hpp"

namespace vicino::cuda {
namespace {

constexpr std::string_view magic = "vicino bundle ";
constexpr int format = 1;

std::string sized(const std::string& text) { return concat(text.size(), '\n', text); }

std::string read_sized(std::istringstream& in) {
  std::size_t size = 0;
  if (!(in >> size).ignore() || size > in.view().size()) in.setstate(std::ios::failbit);
  std::string text(in ? size : 0, '\0');
  in.read(text.data(), std::ssize(text));
  return text;
}

}  // namespace

std::string Bundle::bytes() const {
  std::string body = concat(arch, ' ', nvrtc_version, ' ', cubins.size(), '\n', sized(toolchain));
  for (const auto& [source, cubin] : cubins) body += sized(source) + sized(cubin);
  return concat(magic, format, '\n', checksum(body), '\n', body);
}

Bundle Bundle::read(const std::filesystem::path& file) {
  std::ifstream stream(file, std::ios::binary);
  std::string start(magic.size(), '\0');
  int version = 0;
  if (!stream) fail_runtime("the bundle ", file, " cannot be opened");
  if (!(stream.read(start.data(), std::ssize(start)) >> version) || start != magic) {
    fail_runtime(file, " is not a bundle from `vicino precompile`");
  }
  if (version != format) {
    fail_runtime("the bundle ", file, " has format ", version, "; this Vicino reads format ",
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
    fail_runtime("the bundle ", file, " is damaged or cut short");
  return bundle;
}

std::string Bundle::mismatch(const Chip& chip, int driver_version) const {
  if (!toolchain.ends_with(sources_line())) return "it was made by a Vicino with other kernels";
  if (!chip.runs_machine_code_of(arch)) {
    return concat("it is for sm_", arch, ", and this is an sm_", chip.arch, " card running sm_",
                  chip.code_path, " code");
  }
  if (nvrtc_version / 1000 > driver_version / 1000) {
    return concat("it was made by NVRTC ", version_text(nvrtc_version),
                  ", and the driver has CUDA ", version_text(driver_version));
  }
  return "";
}

const Bundle* current_bundle() {
  static const std::optional<Bundle> bundle = []() -> std::optional<Bundle> {
    const std::string file = environment("VICINO_BUNDLE");
    if (file.empty()) return std::nullopt;
    return Bundle::read(file);
  }();
  return bundle ? &*bundle : nullptr;
}

}  // namespace vicino::cuda
