// The sites of a sparse grid, and their hash table.
#pragma once

#include "ptx/word.hpp"

namespace vicino::kernels {

inline constexpr int site_threads = 256;
inline constexpr int cell_limit = 1 << 30;  // cells run from minus this to just under it

// Rounded down. The stride is positive, and as a rule 1 or 2.
VICINO_INLINE int divide_cell(int cell, int stride) {
  return stride <= 2 ? cell >> (stride - 1) : cell / stride - (cell % stride < 0);
}

struct Site {
  int cloud;
  int cell[3];

  VICINO_INLINE static Site padding() { return {-1, {-1, -1, -1}}; }
  VICINO_INLINE bool exists() const { return cloud >= 0; }

  VICINO_INLINE bool equals(const Site& other) const {
    return ((cloud ^ other.cloud) | (cell[0] ^ other.cell[0]) | (cell[1] ^ other.cell[1]) |
            (cell[2] ^ other.cell[2])) == 0;
  }

  VICINO_INLINE Site plus(const Site& step) const {
    return {cloud, {cell[0] + step.cell[0], cell[1] + step.cell[1], cell[2] + step.cell[2]}};
  }

  // Of its strip: four lines along the last axis.
  VICINO_INLINE u64 strip_hash() const {
    const u64 key = u64(cloud) * 0x9e3779b97f4a7c15ULL + u64(cell[0]) * 0xc2b2ae3d27d4eb4fULL +
                    u64(cell[1] >> 2) * 0x165667b19e3779f9ULL;
    return (key ^ key >> 32) * 0xd6e8feb86659fd93ULL;
  }
  VICINO_INLINE u32 place_in_strip() const { return 4U * cell[2] + (cell[1] & 3); }
};

struct Bounds {
  int low;  // on every axis
  int end[3];

  VICINO_INLINE bool is_a_shape() const { return low == 0; }  // and not just the limit
  VICINO_INLINE bool holds(int axis, int cell) const { return cell >= low && cell < end[axis]; }
  VICINO_INLINE bool holds(const Site& site) const {
    return holds(0, site.cell[0]) && holds(1, site.cell[1]) && holds(2, site.cell[2]);
  }
};

struct DenseSites {
  const Pack<int, 4>* rows;

  VICINO_INLINE Site raw(u32 row) const { return bit_cast<Site>(Pack<int, 4>(rows[row])); }
};

// A (V,4) tensor.
struct SiteRows {
  const int* data;
  i64 row_stride;
  i64 column_stride;
  int count;
  Bounds bounds;
  bool dense = false;  // each row is one aligned chunk

  VICINO_INLINE Site raw(u32 row) const {
    if (dense) return DenseSites{reinterpret_cast<const Pack<int, 4>*>(data)}.raw(row);
    const int* at = data + row * row_stride;
    return {at[0], {at[column_stride], at[2 * column_stride], at[3 * column_stride]}};
  }

  // Padding, if it is out of bounds.
  VICINO_INLINE Site checked(int row) const {
    const Site site = raw(row);
    return bounds.holds(site) ? site : Site::padding();
  }
};

// Open addressing. A slot holds only a number, whose site `source.raw(number)` gives, and in its
// spare bits a tag from the hash. So whole sites are compared, and no grid is too large for a key.
// Of equal sites the lowest number stays, in whatever order threads insert them. A strip's sites
// start in adjacent slots, so nearby windows share cache lines.
struct SiteTable {
  static constexpr u32 vacant = 0xffffffff;

  u32* slots;   // at least one stays vacant
  u32 last;     // slot; one less than a power of two
  u32 numbers;  // the bits that hold one, which are never all set

  struct Probe {
    u32 slot;
    u32 tag;
  };

  struct Insertion {
    u32 slot;
    u32 before;  // the number that it held, or `vacant`
  };

  VICINO_INLINE u64 size() const { return u64{last} + 1; }

  VICINO_INLINE Probe first_probe(u64 hash, u32 place) const {
    return {(static_cast<u32>(hash >> 32) + place) & last,
            (static_cast<u32>(hash) + place * 0x9e3779b1U) & ~numbers};
  }
  VICINO_INLINE Probe first_probe(const Site& site) const {
    return first_probe(site.strip_hash(), site.place_in_strip());
  }

  // A step of 1 would run along another strip's slots.
  VICINO_INLINE u32 after(u32 slot) const { return (slot + 0x9e3779b1U) & last; }

  VICINO_INLINE bool may_be(u32 held, u32 tag) const { return (held ^ tag) < numbers; }

  template <class Source>
  VICINO_INLINE Insertion insert(const Source& source, const Site& site, u32 number) const {
    for (auto [slot, tag] = first_probe(site);; slot = after(slot)) {
      const u32 held = replace_word(slots + slot, vacant, tag | number);
      if (held == vacant) return {slot, vacant};
      if (may_be(held, tag) && source.raw(held ^ tag).equals(site)) {
        return {slot,
                (held < (tag | number) ? held : lower_word(slots + slot, tag | number)) ^ tag};
      }
    }
  }

  // Once all are in. Returns -1 if it is not.
  template <class Source>
  VICINO_INLINE int find(const Source& source, const Site& site) const {
    for (auto [slot, tag] = first_probe(site);; slot = after(slot)) {
      const u32 held = slots[slot];
      if (held == vacant) return -1;
      if (may_be(held, tag) && source.raw(held ^ tag).equals(site))
        return static_cast<int>(held ^ tag);
    }
  }
};

}  // namespace vicino::kernels
