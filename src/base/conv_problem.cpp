#include "base/conv_problem.hpp"

#include <algorithm>

#include "vicino/detail/tools.hpp"

namespace vicino {

constexpr auto loop_names = detail::conv_loop_names;

const char* name_of(ConvLoop loop) { return loop_names.at(static_cast<std::size_t>(loop)); }

std::optional<ConvLoop> loop_named(std::string_view name) {
  const auto* found = std::ranges::find(loop_names, name);
  if (found == loop_names.end()) return std::nullopt;
  return static_cast<ConvLoop>(found - loop_names.begin());
}

std::ostream& operator<<(std::ostream& out, const ConvConfig& config) {
  if (config.loop == ConvLoop::direct) return out << "the direct loop";
  out << "tile " << config.block_m << 'x' << config.block_n << 'x' << config.block_k << " with "
      << config.stages << (config.stages == 1 ? " stage and " : " stages and ") << config.threads
      << " threads";
  return config.loop == ConvLoop::automatic ? out
                                            : out << " on the " << name_of(config.loop) << " loop";
}

}  // namespace vicino
