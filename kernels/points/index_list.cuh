// The collector of ball_query and radius_search: it counts a ball's indices, and may write them.
#pragma once

#include "points/collector_params.hpp"
#include "ptx/warp.cuh"

namespace vicino::kernels {

class IndexList {
 public:
  using Job = ListJob;

  // Only a search that just counts is split.
  struct Meeting {
    int count;
  };

  VICINO_DEVICE static const void* source(const Job&, const Cloud&) { return nullptr; }

  VICINO_DEVICE void begin(const Job& job, int query_row, int) {
    const bool ragged = job.offsets != nullptr && job.indices != nullptr;
    const i64 first = ragged ? job.offsets[query_row] : i64{query_row} * job.width;
    room_ = ragged ? static_cast<int>(job.offsets[query_row + 1] - first) : job.width;
    list_ = job.indices + first;
  }

  VICINO_DEVICE int count() const { return count_; }

  VICINO_DEVICE void add(const Job&, const void*, const int* indices, int size) {
    for (int i = lane_id(); i < min(size, room_ - count_); i += 32) list_[count_ + i] = indices[i];
    count_ += size;
  }

  VICINO_DEVICE void store(const Job& job, int query_row) {
    for (int i = count_ + lane_id(); i < room_; i += 32) list_[i] = -1;
    if (lane_id() != 0) return;
    if (job.counts != nullptr) job.counts[query_row] = count_;
    if (job.indices == nullptr) job.offsets[query_row + 1] = count_;
  }

  VICINO_DEVICE static void open(Meeting& meeting) {
    if (lane_id() == 0) meeting.count = 0;
  }

  VICINO_DEVICE void bring_to(Meeting& meeting) {
    if (lane_id() == 0) atomicAdd(&meeting.count, count_);
  }

  VICINO_DEVICE void store(const Meeting& meeting, const Job& job, int query_row) {
    count_ = meeting.count;
    store(job, query_row);
  }

 private:
  int* list_;
  int room_;
  int count_ = 0;
};

}  // namespace vicino::kernels
