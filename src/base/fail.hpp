// Building messages, and throwing them.
#pragma once

#include <sstream>
#include <string>

#include "vicino/error.hpp"

namespace vicino {

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text.precision(15);
  (text << ... << parts);
  return text.str();
}

template <class... Parts>
[[noreturn, gnu::cold]] void fail_value(const Parts&... parts) {
  throw Error(Error::Kind::value, concat(parts...));
}

template <class... Parts>
[[noreturn, gnu::cold]] void fail_type(const Parts&... parts) {
  throw Error(Error::Kind::type, concat(parts...));
}

template <class... Parts>
[[noreturn, gnu::cold]] void fail_runtime(const Parts&... parts) {
  throw Error(Error::Kind::runtime, concat(parts...));
}

}  // namespace vicino
