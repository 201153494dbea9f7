// A ring of shared-memory slots between producer threads and consumer warps. Each thread keeps its
// own position. A slot has two mbarriers: one says that it is full, the other that it is free.
#pragma once

#include "ptx/tma.cuh"
#include "ptx/warp.cuh"

namespace vicino::kernels {

// One lane frees a slot for its warp, unless `lanes_read`: each reads what other threads copied.
template <int slots, int slot_bytes, bool lanes_read = false>
class Ring {
 public:
  VICINO_DEVICE Ring(u32 memory, u32 barriers) : memory_(memory), barriers_(barriers) {}

  // One warp calls this.
  VICINO_DEVICE void init(int consumer_warps, int producer_arrivals = 1) const {
    for (int slot = lane_id(); slot < slots; slot += 32) {
      full(slot).init(producer_arrivals);
      free(slot).init(consumer_warps * (lanes_read ? 32 : 1));
    }
  }

  // Waits for a free slot, and calls `load(address, barrier)` to start copying `bytes` into it.
  template <class Load>
  VICINO_DEVICE void fill(int bytes, Load load) {
    free(slot_).wait(parity_ ^ 1);
    full(slot_).arrive_expecting(bytes);
    load(memory_ + slot_ * slot_bytes, full(slot_));
    advance();
  }

  // The same for several threads, each of which arrives once its own copies have landed.
  template <class Load>
  VICINO_DEVICE void fill_together(Load load) {
    free(slot_).wait(parity_ ^ 1);
    load(memory_ + slot_ * slot_bytes, full(slot_));
    full(slot_).arrive_after_copies();
    advance();
  }

  // The same for threads that write the slot themselves, for wgmma to read.
  template <class Store>
  VICINO_DEVICE void fill_by_stores(Store store) {
    free(slot_).wait(parity_ ^ 1);
    store(memory_ + slot_ * slot_bytes);
    publish_to_tma();
    full(slot_).arrive();
    advance();
  }

  // Waits for the next full slot, and returns its address.
  VICINO_DEVICE u32 take() {
    full(slot_).wait(parity_);
    const u32 address = memory_ + slot_ * slot_bytes;
    advance();
    return address;
  }

  // Frees the slot that this warp took longest ago.
  VICINO_DEVICE void release() {
    if (lanes_read || lane_id() == 0) free(oldest_).arrive();
    oldest_ = oldest_ + 1 == slots ? 0 : oldest_ + 1;
  }

  // Takes the same contents again, from a ring that is filled once and never released.
  VICINO_DEVICE void rewind() { slot_ = parity_ = 0; }

 private:
  VICINO_DEVICE Barrier full(u32 slot) const { return {barriers_ + 16 * slot}; }
  VICINO_DEVICE Barrier free(u32 slot) const { return {barriers_ + 16 * slot + 8}; }

  VICINO_DEVICE void advance() {
    if (++slot_ < slots) return;
    slot_ = 0;
    parity_ ^= 1;
  }

  u32 memory_;
  u32 barriers_;
  u32 slot_ = 0;
  u32 oldest_ = 0;
  u32 parity_ = 0;
};

}  // namespace vicino::kernels
