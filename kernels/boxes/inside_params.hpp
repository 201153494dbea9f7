// Finding the boxes that hold each point, as every back end sees it.
//
// The plane is cut into slabs along x, and again along y, whose numbers wrap round. Each slab has
// a bit for each box that reaches into it. The AND of a point's two slabs leaves a few candidates,
// in rising order, whatever the order of the points.
#pragma once

#include "boxes/cuboid.hpp"
#include "ptx/word.hpp"

namespace vicino::kernels {

inline constexpr int inside_threads = 512;  // and the boxes that a block holds at a time
inline constexpr int slab_count = 64;

struct Slabs {
  float per_length;

  // A slab is as wide as the geometric mean of the radii, which a few odd boxes hardly move. This
  // is a box's term of that mean, or 0 if it has none, as the zeros that pad a batch do not.
  template <class T>
  VICINO_INLINE static int exponent_of(const BoxFrame<T>& box, const Disc& disc) {
    return box.half.z > 0 && disc.radius > 0 ? bit_cast<int>(disc.radius) >> 23 : 0;
  }

  VICINO_INLINE static Slabs of(i64 exponents, int boxes) {
    const int mean = boxes == 0 ? 127 : static_cast<int>((exponents + boxes / 2) / boxes);
    return {bit_cast<float>((254 - clamp(mean, 1, 253)) << 23)};
  }

  // It never falls as the coordinate rises, and is not yet wrapped.
  VICINO_INLINE int number(float coordinate) const {
    const float slabs = clamp(coordinate * per_length, -0x1p29F, 0x1p29F);
    return static_cast<int>(slabs) - (slabs < 0);
  }

  template <class T>
  VICINO_INLINE int at(T coordinate) const {
    return number(nearest_float(coordinate)) & (slab_count - 1);
  }

  // Calls `visit(axis, slab)` for those that the disc reaches.
  template <class Visit>
  VICINO_INLINE void for_each(const Disc& disc, Visit visit) const {
    if (!(disc.radius >= 0)) return;
    VICINO_UNROLL
    for (int axis = 0; axis < 2; ++axis) {
      const float centre = axis == 0 ? disc.x : disc.y;
      const int first = number(centre - disc.radius);
      const int last = clamp(number(centre + disc.radius), first, first + slab_count - 1);
      for (int slab = first; slab <= last; ++slab) visit(axis, slab & (slab_count - 1));
    }
  }
};

// Batches of points and of boxes.
struct PointsAndBoxes {
  Clouds points;
  Clouds boxes;
  double margin;

  template <class T>
  VICINO_INLINE BoxFrame<T> frame(Type type, const Cloud& cloud, int index) const {
    return BoxFrame<T>::of(CuboidRows::of(boxes, type, cloud).at<T>(index), static_cast<T>(margin));
  }
};

struct InsideParams {
  PointsAndBoxes batch;
  int block_rows = 0;
  int* lowest = nullptr;
  bool* flags = nullptr;  // if wanted, one for each point and box; they start as false

  // Tests the boxes from `first` on whose bits are set, and returns the lowest that holds the
  // point, unless one has been `found`. `frames` start at that box too.
  template <class T>
  VICINO_INLINE int test(const Point<T>& point, int row, u32 bits, const BoxFrame<T>* frames,
                         int first, int found) const {
    for (; bits != 0 && wants_more(found); bits &= bits - 1) {
      const int box = lowest_bit(bits);
      if (!frames[box].holds(frames[box].local(point))) continue;
      if (found < 0) found = first + box;
      if (flags != nullptr) flags[i64{row} * batch.boxes.batch.capacity + first + box] = true;
    }
    return found;
  }

  VICINO_INLINE bool wants_more(int found) const { return found < 0 || flags != nullptr; }
};

}  // namespace vicino::kernels
