#include "plan/limits.hpp"

#include "base/fail.hpp"

namespace vicino::plan {

Limits limits_of(int arch, int multiprocessors) {
  const auto limits = [&](int typical, int kibibytes) {
    return Limits{arch, multiprocessors > 0 ? multiprocessors : typical, kibibytes * 1024};
  };
  switch (arch) {
    case 75: return limits(72, 64);
    case 80: return limits(108, 163);
    case 87: return limits(16, 163);
    case 86: return limits(82, 99);
    case 89: return limits(128, 99);
    case 90: return limits(132, 227);
    case 100: return limits(148, 227);
    case 120: return limits(170, 99);
    default:
      // A card that is not in this table has at least as much shared memory as sm_86.
      if (multiprocessors > 0 && arch > 80) return limits(0, 99);
      fail_value("arch is sm_", arch, "; it must be sm_75, 80, 86, 87, 89, 90, 100 or 120");
  }
}

}  // namespace vicino::plan
