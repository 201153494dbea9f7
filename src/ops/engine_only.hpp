#pragma once

#include <optional>

namespace vicino::ops {

// An optional tensor that only the engine passes. Python and torch do not see the argument.
template <class View>
struct EngineOnly : std::optional<View> {};

}  // namespace vicino::ops
