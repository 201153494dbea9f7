// What Take and Put share: their indices, and the elements that those name.
#pragma once

#include "general/indexing.hpp"
#include "ops/strided/checks.hpp"

namespace vicino::ops {

struct Indexing {
  TensorView layout;  // of what Take gives: the positions' axes, and then the rest of x
  int position_axes = 0;
  std::int64_t slots = 1;
  kernels::IndexTensors indices{};
  std::array<Strides, kernels::IndexTrack::count> strides{};  // the owner fills in `other`

  Indexing() = default;
  Indexing(const TensorView& x, const std::vector<Maybe<TensorView>>& indices,
           std::span<const std::int64_t> shape, bool wraps);

  // `leader` and `mask` are those of Space.
  Space space(int leader, unsigned mask = ~0U) const;

  // The indices stay the same along the fastest axis.
  bool has_plain_rows(const Space& elements) const;

  // Calls `visit(i, place)` for some elements of the row that starts at `offsets`. It throws for an
  // index out of range.
  template <class Visit>
  void for_each_place(const Space& elements, const Space::Offsets& offsets, kernels::i64 first,
                      kernels::i64 end, Visit visit) const {
    const auto each = [&](int count) __attribute__((always_inline)) {
      // Copies, which the visitor's stores cannot alias.
      const kernels::IndexTensors tensors = indices;
      std::array<kernels::i64, kernels::IndexTrack::count> starts, steps;
      std::copy_n(offsets.begin(), starts.size(), starts.begin());
      std::copy_n(elements.axes[0].strides.begin(), steps.size(), steps.begin());
      for (kernels::i64 i = first; i < end; ++i) {
        const auto place =
            tensors.find(count, [&](int track) { return starts[track] + i * steps[track]; });
        if (!place.is_valid) refuse(place.bad_index);
        visit(i, place);
      }
    };
    indices.count == 1 ? each(1) : each(indices.count);
  }

  // That of the first element, for a plain row.
  kernels::IndexTensors::Place place_of(const Space::Offsets& offsets) const;

  [[noreturn]] static void refuse(std::int64_t index);

  // The widest runs, up to `most` elements, that both tensors have.
  kernels::IndexingConfig config_for(const Space& elements, const TensorView& x,
                                     const TensorView& other, kernels::PutKind kind,
                                     int most) const;

  // `bind` sets the addresses.
  using Bind = std::function<void(const Buffers&, kernels::IndexingParams&)>;
  void add_launch(Prepared& call, cuda::KernelRef kernel, const Space& runs,
                  const Bind& bind) const;
};

// Calls `visit` with an unsigned integer of so many bytes.
template <class Visit>
void with_bytes(int bytes, Visit visit) {
  switch (bytes) {
    case 1: return visit(kernels::u8{});
    case 2: return visit(kernels::u16{});
    case 4: return visit(kernels::u32{});
    default: return visit(kernels::u64{});
  }
}

}  // namespace vicino::ops
