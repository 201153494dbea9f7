// Lists of each voxel's lowest rows, and reductions over such lists, as every back end sees them.
#pragma once

#include "balls/collector_params.hpp"
#include "checks/reporter.hpp"
#include "sparse/integers.hpp"
#include "sparse/matrix.hpp"

namespace vicino::kernels {

inline constexpr int voxel_threads = 256;

struct VoxelOfRow {
  Integers indices;
  int rows;
  int voxels;

  // -1 for anything out of range.
  VICINO_INLINE int operator[](int row) const {
    const i64 raw = indices[row];
    return raw >= 0 && raw < voxels ? static_cast<int>(raw) : -1;
  }

  // The same, on a GPU.
  VICINO_INLINE int checked(int row, const Reporter& reporter) const {
    const int voxel = (*this)[row];
    if (voxel < 0 && indices[row] != -1) reporter.report(BadValue::voxel, indices[row]);
    return voxel;
  }
};

struct ListingParams {
  VoxelOfRow voxel_of;
  int most;
  u32* members;  // they start as -1
  int* counts;   // they start as 0; may be null
  Reporter reporter;
};

struct MemberPoolConfig {
  Type type;
  Reduction reduction;
  VICINO_FIELDS(MemberPoolConfig, type, reduction)
};

struct MemberPoolParams {
  Strided features;
  Strided members;  // int32; a negative one is skipped
  int rows;
  int channels;
  int lists;
  int length;
  bool has_gaps;  // otherwise a list ends at its first negative entry
  void* values = nullptr;
  int* counts = nullptr;   // may be null
  int* winners = nullptr;  // likewise
  Reporter reporter{};
};

}  // namespace vicino::kernels
