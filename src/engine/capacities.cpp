#include "engine/capacities.hpp"

#include <algorithm>

namespace vicino::engine {
namespace {

constexpr int patience = 64;  // small frames in a row, after which the capacities shrink

std::int64_t room_for(std::int64_t rows) { return in_whole_tiles(rows + rows / 4 + 1); }

}  // namespace

Capacities::Capacities(const Graph& graph, std::span<const std::int64_t> expected, bool may_shrink)
    : may_shrink_(may_shrink), capacities_(graph.symbols.size()), recent_(graph.symbols.size()) {
  for (const Graph::Input& input : graph.inputs) {
    if (const auto symbol = graph.row_set(input.value)) of_inputs_.push_back(*symbol);
  }
  for (const Node& node : graph.nodes) {
    if (!node.finds) continue;
    found_.push_back(*node.finds);
    capacities_[*node.finds] = room_for(expected.empty() ? 0 : expected[*node.finds]);
  }
}

std::vector<std::int64_t> Capacities::for_frame(std::vector<std::int64_t> rows) {
  for (const int symbol : of_inputs_) {
    if (rows[symbol] > capacities_[symbol] || capacities_[symbol] == 0)
      capacities_[symbol] = room_for(rows[symbol]);
    rows[symbol] = capacities_[symbol];
  }
  for (const int symbol : found_) rows[symbol] = capacities_[symbol];
  return rows;
}

bool Capacities::fit(std::span<const std::int64_t> rows) {
  // A set that follows one that overflowed was counted on too few rows, so it grows with that.
  double growth = 1;
  for (const int symbol : found_) {
    const auto expected = static_cast<std::int64_t>(growth * rows[symbol]);
    if (expected <= capacities_[symbol]) continue;
    growth = std::min(std::max(growth, 1.0 * rows[symbol] / capacities_[symbol]), 4.0);
    capacities_[symbol] = room_for(expected);
  }
  if (growth > 1) return false;

  std::int64_t used = 0;
  std::int64_t room = 0;
  for (const std::vector<int>* symbols : {&of_inputs_, &found_}) {
    for (const int symbol : *symbols) {
      recent_[symbol] = std::max(small_frames_ == 0 ? 0 : recent_[symbol], rows[symbol]);
      used += room_for(rows[symbol]);
      room += capacities_[symbol];
    }
  }
  small_frames_ = may_shrink_ && 2 * used < room ? small_frames_ + 1 : 0;
  if (small_frames_ == patience) {
    for (const std::vector<int>* symbols : {&of_inputs_, &found_}) {
      for (const int symbol : *symbols) capacities_[symbol] = room_for(recent_[symbol]);
    }
    small_frames_ = 0;
  }
  return true;
}

}  // namespace vicino::engine
