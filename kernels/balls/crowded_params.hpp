// The parameters of pooling crowded balls on the tree. See docs/internals/balls.md.
#pragma once

#include "balls/search_params.hpp"
#include "nearest/tree_params.hpp"

namespace vicino::kernels {

inline constexpr int crowded_threads = 1024;  // of the kernels that prepare the pooling
inline constexpr int summary_levels = 2;

enum PoolingWay { by_grid, by_tree };

struct CrowdedConfig {
  CoordinateTypes coordinates;
  Type type;  // of the features
  Reduction reduction;
  VICINO_FIELDS(CrowdedConfig, coordinates, type, reduction)
};

// One channel of the points below a node. `Shared` is the Reducer's.
template <class Shared>
struct alignas(2 * sizeof(Shared)) Summary {
  Shared value;
  int highest_row;
};

struct CrowdedParams {
  SearchParams search;
  PoolTensors tensors;
  int channels;
  float least_size;  // of the mean ball, for the tree
  int* way;          // a PoolingWay
  TreeParams built{};
  void* values = nullptr;             // [channel][sorted point]
  void* summaries[summary_levels]{};  // [node][channel]
};

}  // namespace vicino::kernels
