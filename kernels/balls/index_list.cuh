// The collector of ball_query and radius_search: it counts a ball's indices, and may write them.
#pragma once

#include "balls/collector_params.hpp"
#include "ptx/warp.cuh"

namespace vicino::kernels {

class IndexList {
 public:
  using Tensors = ListTensors;

  // Only a search that just counts is split.
  struct Partials {
    int count;
  };

  VICINO_DEVICE static const void* source(const Tensors&, const Cloud&) { return nullptr; }

  VICINO_DEVICE void begin(const Tensors& tensors, int query_row, int) {
    const bool ragged = tensors.offsets != nullptr && tensors.indices != nullptr;
    const i64 first = ragged ? tensors.offsets[query_row] : i64{query_row} * tensors.width;
    room_ = ragged ? static_cast<int>(tensors.offsets[query_row + 1] - first) : tensors.width;
    if (room_ > tensors.longest && ragged) room_ = 0;
    list_ = tensors.indices + first;
  }

  VICINO_DEVICE int count() const { return count_; }

  VICINO_DEVICE void add(const Tensors&, const void*, const int* indices, int size) {
    for (int i = lane_id(); i < min(size, room_ - count_); i += 32) list_[count_ + i] = indices[i];
    count_ += size;
  }

  VICINO_DEVICE void store(const Tensors& tensors, int query_row) {
    for (int i = count_ + lane_id(); i < room_; i += 32) list_[i] = -1;
    if (lane_id() != 0) return;
    if (tensors.counts != nullptr) tensors.counts[query_row] = count_;
    if (tensors.indices == nullptr) tensors.offsets[query_row + 1] = count_;
  }

  VICINO_DEVICE static void open(Partials& partials) {
    if (lane_id() == 0) partials.count = 0;
  }

  VICINO_DEVICE void merge_into(Partials& partials) {
    if (lane_id() == 0) atomicAdd(&partials.count, count_);
  }

  VICINO_DEVICE void store(const Partials& partials, const Tensors& tensors, int query_row) {
    count_ = partials.count;
    store(tensors, query_row);
  }

 private:
  int* list_;
  int room_;
  int count_ = 0;
};

}  // namespace vicino::kernels
