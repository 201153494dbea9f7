// The blocks that sample one cloud together. They spin on each other, which is safe because a
// cooperative launch makes all blocks resident at once.
#pragma once

#include "index/warp_box.cuh"
#include "ptx/signal.cuh"
#include "sample/sample_params.hpp"

namespace vicino::kernels {

// It contains a barrier, and another must come before `of_warps` is written again.
template <class Scalar, int warps>
VICINO_DEVICE Neighbour<Scalar> farthest_of_block(const Neighbour<Scalar>& mine,
                                                  Neighbour<Scalar> (&of_warps)[warps]) {
  const Neighbour<Scalar> best = farthest_of_warp(mine);
  if (lane_id() == 0) of_warps[threadIdx.x / 32] = best;
  __syncthreads();
  return farthest_of_warp(of_warps[lane_id() % warps]);
}

struct CooperativeGroup {
  int first_block;
  int size;
  int* arrivals = nullptr;
  Mailbox* mail = nullptr;
  int arrived = 0;
  u32 messages = 0;

  // Blocks are spread evenly over the rows. A cloud between two of them borrows the first.
  VICINO_DEVICE static CooperativeGroup of(const RoundsParams& params, const Cloud& cloud) {
    const Batch& batch = params.sample.points.batch;
    const auto block_at = [&](int row) {
      return static_cast<int>(i64{row} * gridDim.x / max(batch.rows, 1));
    };
    const int first = min(block_at(cloud.first_row), static_cast<int>(gridDim.x) - 1);
    const int end = block_at(cloud.first_row + (batch.packed ? cloud.size : batch.capacity));
    return {first, max(end - first, 1)};
  }

  VICINO_DEVICE int rank() const { return blockIdx.x - first_block; }
  VICINO_DEVICE bool has_this_block() const { return rank() >= 0 && rank() < size; }

  // A barrier for all threads of the group, with release and acquire at GPU scope.
  VICINO_DEVICE void sync() {
    __syncthreads();
    if (size == 1) return;
    arrived += size;
    if (threadIdx.x == 0) {
      add_and_signal(arrivals, 1);
      while (observe(arrivals) < arrived) {
      }
    }
    __syncthreads();
  }

  // An all-gather of the first `words` of each block's last thread's message. Thread i returns
  // block i's, or its argument if there is no such block. Each 64-bit word carries the sequence
  // number, so relaxed accesses suffice. A block barrier must come before the next call.
  template <class Message>
  VICINO_DEVICE Message exchange(const Message& message, int words = sizeof(Message) / 4) {
    struct Words {
      u32 at[sizeof(Message) / 4];
    };
    constexpr int most = sizeof(Words) / 4, pairs = ceil_div(most, 2);
    static_assert(pairs <= Mailbox::most_pairs);
    if (size == 1) return message;
    auto pieces = bit_cast<Words>(message);
    ++messages;
    const u64 number = u64{messages} << 32;
    // A block can be one message ahead of another, so the mailbox is double-buffered.
    const auto box_of = [&](int rank) { return mail[first_block + rank].pairs[messages % 2]; };
    VICINO_UNROLL
    for (int i = 0; i < pairs; ++i) {
      if ((threadIdx.x == blockDim.x - 1) & (2 * i < words)) {
        post(box_of(rank()) [i],
             { number | pieces.at[2 * i], number | pieces.at[min(2 * i + 1, most - 1)] });
      }
    }
    for (bool whole = threadIdx.x >= size; !whole;) {
      Pack<u64, 2> seen[pairs];
      VICINO_UNROLL
      for (int i = 0; i < pairs; ++i)
        seen[i] = 2 * i < words ? peek(box_of(threadIdx.x)[i]) : Pack<u64, 2>{number, number};
      whole = true;
      VICINO_UNROLL
      for (int i = 0; i < most; ++i) {
        whole &= seen[i / 2].at[i % 2] >> 32 == messages;
        pieces.at[i] = static_cast<u32>(seen[i / 2].at[i % 2]);
      }
    }
    return bit_cast<Message>(pieces);
  }
};

}  // namespace vicino::kernels
