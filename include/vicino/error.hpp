#pragma once

#include <stdexcept>
#include <string>

namespace vicino {

/// What Vicino throws. The message names the argument, what came and what is needed.
class Error : public std::runtime_error {
 public:
  enum class Kind {
    value,   ///< a wrong shape, size, device or number
    type,    ///< a wrong element type
    runtime  ///< the driver or the compiler is missing, or failed
  };

  Error(Kind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

}  // namespace vicino
