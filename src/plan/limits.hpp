// What a card can do. Planners read this, and never an architecture's number.
#pragma once

namespace vicino::cuda {
class Card;
}

namespace vicino::plan {

struct Limits {
  int arch;  // 90 for sm_90
  int multiprocessors;
  int shared_bytes;  // a block
  int fma_rate;      // multiply-adds in one cycle of a multiprocessor
  int mma_rate;      // the same for float16 on tensor cores, through mma

  bool has_async_copies() const { return arch >= 80; }
  bool has_bfloat16_mma() const { return arch >= 80; }
  bool has_wgmma() const { return arch == 90; }
};

// Of a typical card of an architecture that Vicino or NVRTC knows.
Limits limits_of(int arch);

// As the card reports them, or under VICINO_ARCH as far as that architecture has them too.
Limits limits_of(const cuda::Card& card);

}  // namespace vicino::plan
