// A block has room for a few warp groups. More teams hide each other's waits, but each needs a ring
// of its own, which leaves less shared memory for the weights.
#include <limits>

#include "ops/grouped_mlp/grouped_mlp.hpp"

namespace vicino {
namespace {

using namespace kernels;

// In the time that a group takes for one slice of resident weights.
constexpr double unit_cost = 6;  // to start a product, and for what is done with its sums
constexpr double streaming_cost = 2;
constexpr double spilling_cost = 3;
constexpr double gather_cost = 16;  // if nothing overlaps it
constexpr double part_cost = 20;    // to load and store a unit of the weight's gradient
constexpr double team_cost = 0.1;  // a share for each further team, which few rows would leave idle

// Of the registers, 64 K in all.
int most_groups(const MlpPass& pass) {
  const bool splits = pass.tile().is_tf32x3();  // which takes the registers of two more units
  if (!pass.backward) return splits ? 3 : 4;
  const int held =
      pass.layout.holds_weights ? ceil_div(pass.weight_units(), pass.layout.groups) : 0;
  if (held > (splits ? 3 : 4)) return 0;
  const int units = held + (pass.layer() > 0 ? 2 : 1) + (splits ? 2 : 0);
  return units <= 1 ? 4 : (units <= 3 ? 3 : 2);
}

// Of one tile, if the teams' work overlaps.
double estimated_time(const MlpPass& pass) {
  const MlpShape& shape = pass.shape;
  const PassLayout& layout = pass.layout;
  const auto products = [&](int units, int depth, bool resident) {
    const double slice = (resident ? 1 : streaming_cost) * (layout.spills ? spilling_cost : 1);
    return ceil_div(units, layout.groups) * (unit_cost + shape.slices_for(depth) * slice);
  };
  const auto layer_time = [&](int layer) {
    return products(pass.squares(layer + 1), shape.places(layer), layer >= layout.first_resident);
  };
  const int last = pass.layer();
  double time = layout.prefetches ? 0 : gather_cost;
  for (int layer = 0; layer <= last; ++layer) time += layer_time(layer);
  if (pass.backward) {
    time += products(pass.weight_units(), unit_size, true);
    if (!layout.holds_weights) time += ceil_div(pass.weight_units(), layout.groups) * part_cost;
    if (last > 0 || pass.inputs.any())
      time += products(pass.squares(last), shape.filters[last], false);
    if (last > 0) time += layer_time(last - 1);
  }
  return time / layout.teams * (1 + team_cost * (layout.teams - 1));
}

}  // namespace

PassLayout ops::choose_layout(MlpPass pass, const Limits& limits) {
  PassLayout best{};
  double least = std::numeric_limits<double>::infinity();
  const auto consider = [&] {
    int& first = pass.layout.first_resident;
    if (pass.layout.teams * pass.layout.groups > most_groups(pass)) return;
    while (first <= pass.shape.depth && pass.shared_bytes() > limits.shared_bytes) ++first;
    if (first > pass.shape.depth) return;
    if (const double time = estimated_time(pass); time < least) {
      least = time;
      best = pass.layout;
    }
  };
  for (int groups = 1; groups <= 4; ++groups) {
    for (int teams = 1; teams * groups <= 4; ++teams) {
      for (int options = 0; options < (pass.backward ? 8 : 4); ++options) {
        pass.layout = {.teams = teams,
                       .groups = groups,
                       .first_resident = 0,
                       .prefetches = (options & 1) != 0,
                       .spills = (options & 2) != 0,
                       .holds_weights = (options & 4) != 0};
        // Spilled stages are intermediates in global memory, so they are the last resort, and more
        // than one team's would not stay in the cache.
        if (!pass.layout.spills || (teams == 1 && (best.teams == 0 || best.spills))) consider();
      }
    }
  }
  return best;
}

}  // namespace vicino
