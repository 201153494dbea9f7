#include "ops/ball_lists/ball_lists.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "cpu/parallel.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

// A radix sort, which uses `indices` as its second buffer.
void sort_long(std::span<int> indices, int* out) {
  constexpr int most_bits = 9;
  const auto [low, high] = std::ranges::minmax(indices);
  const auto width = static_cast<int>(std::bit_width(static_cast<u32>(high - low)));
  const int bits = ceil_div(width, ceil_div(width, most_bits));
  int* from = indices.data();
  int* to = out;
  for (int shift = 0; shift < width; shift += bits, std::swap(from, to)) {
    check_interrupt();
    const auto digit = [=, low = low](int index) {
      return (index - low) >> shift & ((1 << bits) - 1);
    };
    std::array<int, 1 << most_bits> next{};
    for (const int index : std::span(from, indices.size())) ++next[digit(index)];
    std::exclusive_scan(next.begin(), next.begin() + (1 << bits), next.begin(), 0);
    for (const int index : std::span(from, indices.size())) to[next[digit(index)]++] = index;
  }
  if (from != out) std::ranges::copy(indices, out);
}

void write_ascending(std::span<int> indices, int* out, const VectorLoops& loops) {
  if (std::ranges::is_sorted(indices)) {  // as a cap or a scan leaves them
    std::ranges::copy(indices, out);
  } else if (std::ssize(indices) <= most_ranked / 2) {
    loops.sort_by_rank(indices.data(), static_cast<int>(indices.size()), out);
  } else {
    sort_long(indices, out);
  }
}

class PaddedLists final : public Collector {
 public:
  PaddedLists(const ListTensors& tensors, const VectorLoops& loops)
      : tensors_(tensors), loops_(loops) {}

  void collect(const Ball& ball, int /*thread*/) override {
    int* list = tensors_.indices + i64{ball.query_row} * tensors_.width;
    write_ascending(ball.indices, list, loops_);
    std::fill(list + ball.indices.size(), list + tensors_.width, -1);
    if (tensors_.counts != nullptr)
      tensors_.counts[ball.query_row] = static_cast<int>(ball.indices.size());
  }

 private:
  const ListTensors& tensors_;
  const VectorLoops& loops_;
};

}  // namespace

void BallLists::collect(const Ball& ball, int thread) {
  std::vector<int>& store = stores_[thread].indices;
  places_[ball.query_row] = {store.size(), static_cast<int>(ball.indices.size()), thread};
  store.insert(store.end(), ball.indices.begin(), ball.indices.end());
}

std::span<int> BallLists::of(int query_row) {
  const Place& place = places_[query_row];
  return std::span(stores_[place.thread].indices).subspan(place.first, place.size);
}

void BallLists::clear() {
  for (Store& store : stores_) store.indices.clear();
}

void ball_query(const ListTensors& tensors, const BallSearch& search) {
  PaddedLists lists(tensors, search.loops);
  search.run(lists);
}

void radius_search(Buffers& buffers, const BallSearch& search) {
  auto* offsets = buffers.output<i64>(1);
  BallLists lists(search);
  search.run(lists);
  offsets[0] = 0;
  for (int row = 0; row < search.queries(); ++row) {
    offsets[row + 1] = offsets[row] + std::ssize(lists.of(row));
  }
  auto* indices = static_cast<int*>(buffers.allocate(offsets[search.queries()]));
  parallel_each(search.queries(), 256, [&](int row) {
    write_ascending(lists.of(row), indices + offsets[row], search.loops);
  });
}

}  // namespace vicino::cpu
