// What an architecture allows.
#pragma once

namespace vicino::plan {

struct Limits {
  int arch;  // 90 for sm_90
  int multiprocessors;
  int shared_bytes;  // a block

  bool has_wgmma() const { return arch == 90; }
};

// Without a card, `multiprocessors` is 0, and that of a typical one is taken.
Limits limits_of(int arch, int multiprocessors = 0);

}  // namespace vicino::plan
