#include <bit>
#include <cmath>
#include <utility>

#include "ops/kernel/kernel.hpp"

namespace vicino::user {
namespace {

using namespace kernels;

constexpr std::size_t max_source_bytes = 1 << 20;
constexpr int barrier_bytes = 1024;  // static, and rounded up by the alignment of the stages

// Names go into the source, so they may be nothing else.
std::string checked_name(const std::string& name, const char* what) {
  const char* allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
  if (name.empty() || name.size() > 200 || name.find_first_not_of(allowed) != name.npos ||
      name[0] <= '9') {
    fail_value(what, " is '", name.substr(0, 200),
               "'; it must be a name of letters, digits and underscores");
  }
  return name;
}

std::string constant(const std::string& name, const std::variant<std::int64_t, double>& value) {
  const std::string start = concat(' ', checked_name(name, "a constant's name"), " = ");
  if (name == "tile" || name == "Element")
    fail_value("a constant is named ", name, ", which Vicino defines");
  if (const auto* whole = std::get_if<std::int64_t>(&value)) {
    return concat("[[maybe_unused]] constexpr ", std::in_range<int>(*whole) ? "int" : "i64", start,
                  *whole, "LL;\n");
  }
  const double number = std::get<double>(value);
  if (!std::isfinite(static_cast<float>(number)))
    fail_value("the constant ", name, " is ", number, "; it must be finite in float32");
  return concat("[[maybe_unused]] constexpr float", start, std::hexfloat, number, ";\n");
}

bool is_power_of_two(int value, int low, int high) {
  return value >= low && value <= high && std::has_single_bit(static_cast<unsigned>(value));
}

std::string why_not(const Tile& tile, const Limits& limits) {
  if (!tile.warps_cover_it()) {
    return "cannot be shared evenly among its warps, in parts of at least 16x32. Use other "
           "threads, or another block_m.";
  }
  Limits left = limits;
  if (tile.by_groups()) left.shared_bytes -= barrier_bytes;
  return left.lacks_room(tile);
}

}  // namespace

Tile choose_tile(const TileConfig& config, DType dtype, const Limits& limits) {
  const auto [m, n, k, stages, threads] = config;
  if (m < 16 || m > 256 || m % 16 != 0 || !is_power_of_two(n, 32, 256)) {
    fail_value(config,
               " has an odd size; block_m must be a multiple of 16 up to 256, and block_n a power "
               "of two from 32 to 256");
  }
  if (!is_power_of_two(k, 32 / size_of(dtype), 256 / size_of(dtype))) {
    fail_value(config, " has an odd depth; for ", dtype, ", block_k must be a power of two from ",
               32 / size_of(dtype), " to ", 256 / size_of(dtype));
  }
  if (threads < 32 || threads > 512 || threads % 32 != 0 || stages < 1 || stages > 16) {
    fail_value(
        config,
        " is out of range; threads must be a multiple of 32 up to 512, and stages from 1 to 16");
  }
  Tile tile{kernel_type(dtype), Multiplier::wgmma, m, n, k, stages, threads};
  if (!limits.has_wgmma() || size_of(tile.type) != 2 || !tile.suits_wgmma())
    tile.multiplier = limits.exact_multiplier(tile.type);
  if (tile.multiplier == Multiplier::tf32x3 && k < tf32x3_terms) tile.multiplier = Multiplier::fma;
  if (const std::string reason = why_not(tile, limits); !reason.empty())
    fail_value(config, ' ', reason);
  return tile;
}

Source::Source(const std::string& text, const std::string& function, const KernelOptions& options)
    : function(checked_name(function, "function")), dtype(options.dtype) {
  if (dtype != DType::int8 && (!is_floating(dtype) || dtype == DType::float64)) {
    fail_type("dtype is ", dtype, "; it must be float16, bfloat16, float32 or int8");
  }
  if (text.size() > max_source_bytes)
    fail_value("source has ", text.size(), " bytes; the limit is ", max_source_bytes);
  if (text.find('\0') != text.npos)
    fail_value("source holds a zero byte; it must be UTF-8, not UTF-16");
  for (const auto& [name, value] : options.constants) body += constant(name, value);
  std::string file = options.file;
  std::ranges::replace_if(
      file, [](unsigned char c) { return c < ' ' || c == '"' || c == '\\'; }, '_');
  const std::string_view byte_order_mark = "\xef\xbb\xbf";
  body +=
      concat("#line 1 \"", file, "\"\n", text.substr(text.starts_with(byte_order_mark) ? 3 : 0),
             "\n\n#line 1 \"the call of ", function, "\"\n",
             "template __global__ void vicino::kernels::vicino_signature<decltype(signature_of(::",
             function, "))>();\n", "extern \"C\" __global__ __launch_bounds__(tile.threads)\n",
             "void vicino_kernel(const __grid_constant__ KernelArguments all) {\n",
             "  prefetch_maps(all, ::", function,
             ");\n  follow_previous_kernel();\n  call_with<::", function,
             ", 0, 0>(all, ::", function, ");\n}\n");
}

cuda::Program Source::program(const Tile& tile) const {
  return {concat("#include \"vicino/tile.cuh\"\n#include \"user/entry.cuh\"\nusing namespace "
                 "vicino::kernels;\n",
                 "constexpr auto tile = ", literal(tile), ";\nusing Element = Stored<tile.type>;\n",
                 body),
          {"vicino_kernel"},
          tile.shared_bytes()};
}

// The name of vicino_signature<Numbers<...>> holds each number as Li123E.
std::vector<Parameter> parameters_in(std::string_view image) {
  const std::size_t start = image.find("7NumbersIJ", image.find("16vicino_signature"));
  if (start == image.npos) fail_runtime("a compiled kernel does not describe its parameters");
  std::vector<int> numbers;
  for (std::size_t at = start + 10; image.substr(at, 2) == "Li"; at = image.find('E', at) + 1) {
    numbers.push_back(std::stoi(std::string(image.substr(at + 2, 11))));
  }
  std::vector<Parameter> parameters(numbers.size() * sizeof(int) / sizeof(Parameter));
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const int* n = &numbers[i * sizeof(Parameter) / sizeof(int)];
    parameters[i] = {ParameterKind{n[0]},     Type{n[1]}, n[2], n[3], n[4], n[5],
                     {n[6], n[7], n[8], n[9]}};
  }
  return parameters;
}

}  // namespace vicino::user
