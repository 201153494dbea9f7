// The lengths and offsets of a call, which one of its kernels checks before its own work.
#pragma once

#include "checks/reporter.hpp"
#include "index/clouds.hpp"

namespace vicino::kernels {

struct BatchChecks {
  struct Table {
    Batch batch;
    BadValue argument;
  };

  int count = 0;
  Reporter reporter{};
  Table tables[2]{};
};

// Every launch is given this. A kernel that checks nothing declares only its own parameters.
template <class Params>
struct Checked {
  Params params;
  BatchChecks checks;
};

}  // namespace vicino::kernels
