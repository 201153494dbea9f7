#pragma once

namespace vicino::ops {

template <class... Ops>
struct OperatorList {
  // Calls `visit.template operator()<Op>()` for each.
  template <class Visit>
  static void for_each(Visit visit) {
    (visit.template operator()<Ops>(), ...);
  }
};

}  // namespace vicino::ops
