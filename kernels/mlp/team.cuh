// A team's way through its tiles: it gathers each, and computes the inputs of the pass's layer.
#pragma once

#include "mlp/operands.cuh"
#include "ptx/launch.cuh"
#include "ptx/tma.cuh"

namespace vicino::kernels {

template <MlpPass pass>
class Team {
 public:
  static constexpr MlpShape shape = pass.shape;
  static constexpr PassLayout layout = pass.layout;
  static constexpr Tile tile = pass.tile();
  using T = Stored<tile.type>;
  using Unit = UnitSums<tile>;

  // The first squares of the last two stages, in the ring.
  struct Stages {
    int before, inputs;
  };

  const MlpParams& params;
  const int in_block = warp_id() / (4 * layout.groups);
  const int group = warp_id() / 4 % layout.groups;
  // Few tiles go to different multiprocessors.
  const int number = in_block * gridDim.x + blockIdx.x;

  VICINO_DEVICE explicit Team(const MlpParams& params) : params(params) {
    follow_previous_kernel();
    rows_ = *params.list.size;
    next_row_ = listed(number);
    load_resident_weights();
  }

  // Calls `visit()` for each tile, once its first stage is whole. `visit` must call `stages` and
  // then, once it will take no further stage, `prefetch`.
  template <class Visit>
  VICINO_DEVICE void for_each_tile(Visit visit) {
    if constexpr (layout.prefetches) start_gather(number);
    for (tile_ = number; tile_ * unit_size < rows_; tile_ += teams()) {
      if constexpr (!layout.prefetches) {
        sync();
        start_gather(tile_);
      }
      finish_gather();
      visit();
    }
  }

  VICINO_DEVICE void prefetch() {
    if constexpr (layout.prefetches) start_gather(tile_ + teams());
  }

  VICINO_DEVICE int tile_number() const { return tile_; }
  VICINO_DEVICE const RowTable& table() const { return table_at(parity_); }

  // Computes the layers before `layer`.
  template <int layer>
  VICINO_DEVICE Stages stages() {
    if constexpr (layer == 0) {
      return {0, gathered_};
    } else {
      const int inputs = stages<layer - 1>().inputs;
      const int outputs = take<pass.squares(layer)>();
      for_each_unit<pass.squares(layer)>([&](int, int unit) {
        const Norm norms[] = {norm<layer - 1>(unit, 0), norm<layer - 1>(unit, 1)};
        Unit values = sums<layer - 1>(unit, inputs);
        values.for_each([&](int half, int, int, float& sum) {
          sum = activated<layer - 1>(normed(norms[half], sum));
        });
        store<layer - 1>(values, outputs, unit);
      });
      sync();
      return {inputs, outputs};
    }
  }

  // One unit of a layer's sums, from the stage of its inputs.
  template <int layer>
  VICINO_DEVICE Unit sums(int unit, int inputs) const {
    constexpr i64 first = shape.first_byte(layer);
    constexpr i64 streamed = shape.first_byte(layout.first_resident);
    const char* matrix = params.weights + first;
    if constexpr (first >= streamed) matrix = &shared_at<char>(dynamic_shared() + first - streamed);
    return weights_times<pass, shape.slices_for(shape.places(layer))>(
        matrix, unit, [&](int step) { return along_channels<layer>(inputs, step); });
  }

  // One step of a layer's inputs, as an operand whose k is their channels. A product takes all the
  // steps, in order.
  template <int layer>
  VICINO_DEVICE auto along_channels(int stage, u32 step) const {
    constexpr bool along_lines = layer == 0 || OwnSquare::turned;
    constexpr u32 squares = pass.squares(layer);
    const u32 i = step / OwnSquare::steps, within = step % OwnSquare::steps;
    if constexpr (has_staging) {
      const Staging<pass> staging{group};
      if (step == 0) {
        staging.sync();
        staging.start(0, square(stage, 0));
      }
      if (within == 0) staging.finish();
      if (within == 0 && i + 1 < squares) staging.start((i + 1) % 2, square(stage, i + 1));
    }
    return readable(stage, i, i % 2).template operand<along_lines>(within);
  }

  // Adds the product of two squares over their rows.
  template <bool gathered>
  VICINO_DEVICE void add_over_rows(Unit& sums, int stage, int i, int inputs, int j) const {
    if constexpr (has_staging) {
      const Staging<pass> staging{group};
      staging.sync();
      staging.start(0, square(stage, i));
      staging.start(1, square(inputs, j));
      staging.finish();
    }
    constexpr bool turned = OwnSquare::turned;
    VICINO_UNROLL
    for (int step = 0; step < OwnSquare::steps; ++step) {
      forget_loads();
      const auto a = readable(stage, i, 0).template operand<!turned>(step);
      const auto b = readable(inputs, j, 1).template operand<(!turned && !gathered)>(step);
      if constexpr (OwnSquare::for_fma) {
        Unit product = product_by_fma<Unit, unit_size>(a, [&](int) { return b; });
        product.for_each(
            [&](int half, int granule, int n, float term) { sums.at(half, granule, n) += term; });
      } else if constexpr (tile.b_in_parts()) {
        multiply_by_tf32x3<tile.slices()>(sums, a, b);
      } else if constexpr (turned && tile.by_groups()) {
        multiply_by_mma<tile.slices()>(sums, a, b);
      } else {
        multiply(sums, a, b);
        wait_for_multiplies<0>(sums);
      }
    }
  }

  template <int layer>
  VICINO_DEVICE Norm norm(int unit, int half) const {
    constexpr i64 first = shape.first_norm(layer);
    return params.norms[first + filter(unit, half)];
  }

  VICINO_DEVICE static int filter(int unit, int half) { return unit * unit_size + Unit::row(half); }

  template <int layer>
  VICINO_DEVICE static bool has_filter(int unit, int half) {
    constexpr int filters = shape.filters[layer];
    return filters % unit_size == 0 || filter(unit, half) < filters;
  }

  template <int layer>
  VICINO_DEVICE float slope() const {
    return (shape.leaky >> layer & 1) != 0 ? params.mlp.slopes[layer] : 0;
  }

  // Room for a stage.
  template <int squares>
  VICINO_DEVICE int take() {
    const int first = head_;
    head_ = wrapped(head_ + squares);
    return first;
  }

  // Lines past the layer's filters get zeros, even where a zero weight has met an infinity.
  template <int layer>
  VICINO_DEVICE void store(Unit& values, int stage, int unit) const {
    using Pair = Pack<T, 2>;
    const auto to = square(stage, unit);
    values.for_each([&](int half, int granule, int i, float value) {
      if (i > 0) return;
      const Pair pair = rounded_pair<pass.kind>(value, values.at(half, granule, 1));
      to.put(Unit::row(half), Unit::column(granule, 0),
             has_filter<layer>(unit, half) ? pair : Pair{});
    });
  }

  // Calls `visit(turn, unit)` for this group's share of `units`.
  template <int units, bool unrolls = false, class Visit>
  VICINO_DEVICE void for_each_unit(Visit visit) const {
    constexpr int turns = ceil_div(units, layout.groups);
    constexpr int unrolled = unrolls ? turns : 1;
#pragma unroll unrolled
    for (int turn = 0; turn < turns; ++turn) {
      const int unit = turn * layout.groups + group;
      if (units % layout.groups == 0 || unit < units) visit(turn, unit);
    }
  }

  // The same for units whose results leave the tile. Where tiles are few, the blocks of one
  // blockIdx.x all compute its stages, and then share these.
  template <int units, bool unrolls = false, class Visit>
  VICINO_DEVICE void for_each_own_unit(Visit visit) const {
    for_each_unit<units, unrolls>([&](int turn, int unit) {
      if (!pass.pools || (turn & (gridDim.y - 1)) == blockIdx.y) visit(turn, unit);
    });
  }

  VICINO_DEVICE void sync() const {
    if constexpr (tile.by_groups()) publish_to_tma();
    sync_team<pass.team_threads()>(in_block);
  }

 private:
  static constexpr int ring = pass.ring();
  static constexpr bool has_staging = pass.has_staging();
  static constexpr int lanes = pass.team_threads() / unit_size;  // that gather one row
  static constexpr int chunk = shape.chunk();
  using OwnSquare = Square<tile, layout.spills>;
  using Scalar = Choose<pass.wide_xyz, double, float>;
  using OwnEnds = Ends<Scalar>;

  VICINO_DEVICE static int teams() { return layout.teams * gridDim.x; }
  VICINO_DEVICE static u32 own_row() { return threadIdx.x % pass.team_threads() / lanes; }
  VICINO_DEVICE static bool leads_row() { return threadIdx.x % lanes == 0; }
  VICINO_DEVICE static int wrapped(int square) { return square < ring ? square : square - ring; }

  VICINO_DEVICE OwnSquare square(int stage, int i) const {
    constexpr int bytes = pass.square_bytes();
    if constexpr (layout.spills) {
      const i64 own = (pass.pools ? blockIdx.y * teams() : 0) + number;
      return {params.spilled + (own * ring + wrapped(stage + i)) * bytes};
    } else {
      constexpr u32 first = pass.first_ring();
      return {dynamic_shared() + first + (in_block * ring + wrapped(stage + i)) * bytes};
    }
  }

  // Where a product reads that square: in place, or in this slot of the group's Staging.
  VICINO_DEVICE auto readable(int stage, int i, int slot) const {
    if constexpr (has_staging) {
      return Staging<pass>{group}.slot(slot);
    } else {
      return square(stage, i);
    }
  }

  VICINO_DEVICE RowTable& table_at(int parity) const {
    constexpr u32 first = pass.first_table();
    return shared_at<RowTable>(dynamic_shared() + first +
                               (2 * in_block + parity) * sizeof(RowTable));
  }

  VICINO_DEVICE void load_resident_weights() const {
    constexpr i64 first = shape.first_byte(layout.first_resident);
    constexpr int bytes = pass.resident_bytes();
    constexpr int step = pass.threads() * chunk_bytes;
#pragma unroll 4
    for (int byte = threadIdx.x * chunk_bytes; byte < bytes; byte += step) {
      copy_chunk(dynamic_shared() + byte, params.weights + first + byte);
    }
    ChunkCopy::commit();
    ChunkCopy::wait<0>();
    __syncthreads();
  }

  // The row that this thread gathers. Past the list's end, the last one repeats.
  VICINO_DEVICE GroupedRow listed(int of_tile) const {
    if (of_tile * unit_size >= rows_) return {};
    const int wanted = of_tile * unit_size + own_row();
    const int row = min(wanted, rows_ - 1);
    const RowList& list = params.list;
    return {list.points[row], list.queries[row],
            pass.batch && row == wanted ? list.copies[row] : 0};
  }

  VICINO_DEVICE void start_gather(int of_tile) {
    if (of_tile * unit_size >= rows_) return;
    const GroupedRow row = next_row_;
    gathered_ = take<pass.squares(0)>();
    if (leads_row()) {
      RowTable& next = table_at(parity_ ^ 1);
      next.points[own_row()] = row.point;
      next.queries[own_row()] = row.query;
      next.copies[own_row()] = row.copies;
      if constexpr (shape.positions) ends_ = OwnEnds::of(params.groups, row);
    }
    constexpr int query_place = shape.query_place();
    constexpr int step_place = shape.step_place();
    constexpr int places = shape.places(0);
    if constexpr (shape.relative) {
      subtract<query_place>(row);
    } else {
      if constexpr (pass.blends) {
        interpolate<query_place>(Blend::of<Scalar>(params.nearest, row.query));
      } else {
        gather<0, query_place>(params.features.chunks, row.point);
      }
      gather<query_place, step_place>(params.query_features.chunks, row.query);
    }
    if (places % (2 * chunk) != 0 && leads_row()) gathered_chunk(places) = uint4{};
    ChunkCopy::commit();
    next_row_ = listed(of_tile + teams());
  }

  // One row of `rows`, to the places from `first` up to `end`.
  template <int first, int end>
  VICINO_DEVICE void gather(const void* rows, int row) const {
    const T* from = static_cast<const T*>(rows) + i64{row} * (end - first);
#pragma unroll 8
    for (int turn = 0; turn < ceil_div(end - first, lanes * chunk); ++turn) {
      const int column = (turn * lanes + threadIdx.x % lanes) * chunk;
      if (column >= end - first) break;
      const u32 place = first + column;
      if constexpr (layout.spills) {
        gathered_chunk(place) = *reinterpret_cast<const uint4*>(from + column);
      } else {
        copy_chunk(square(gathered_, place / unit_size).start +
                       OwnSquare::offset(own_row(), place % unit_size),
                   from + column);
      }
    }
  }

  // The neighbour's features less the query's, and then the query's. Each part has `width` places.
  template <int width>
  VICINO_DEVICE void subtract(const GroupedRow& row) const {
    using Chunk = Pack<Stored<pass.stored>, chunk>;
    const auto* of_point =
        static_cast<const Chunk*>(params.features.chunks) + i64{row.point} * (width / chunk);
    const auto* of_query =
        static_cast<const Chunk*>(params.query_features.chunks) + i64{row.query} * (width / chunk);
#pragma unroll 4
    for (int turn = 0; turn < ceil_div(width, lanes * chunk); ++turn) {
      const int number = turn * lanes + threadIdx.x % lanes;
      if (number * chunk >= width) break;
      const Chunk neighbour = of_point[number], centre = of_query[number];
      gathered_chunk(number * chunk) = rounded_chunk<pass.kind>(
          [&](int i) { return widen(neighbour.at[i]) - widen(centre.at[i]); });
      gathered_chunk(width + number * chunk) =
          rounded_chunk<pass.kind>([&](int i) { return widen(centre.at[i]); });
    }
  }

  // To the places up to `end`.
  template <int end>
  VICINO_DEVICE void interpolate(const Blend& blend) const {
    using Chunk = Pack<T, chunk>;
#pragma unroll 4
    for (int turn = 0; turn < ceil_div(end, lanes * chunk); ++turn) {
      const int column = (turn * lanes + threadIdx.x % lanes) * chunk;
      if (end % (lanes * chunk) != 0 && column >= end) break;
      const T* from = static_cast<const T*>(params.features.chunks) + column;
      uint4 neighbours[Blend::size] = {};
      VICINO_UNROLL
      for (int k = 0; k < Blend::size; ++k) {
        if (blend.points[k] >= 0)
          neighbours[k] = *reinterpret_cast<const uint4*>(from + i64{blend.points[k]} * end);
      }
      gathered_chunk(column) = rounded_chunk<pass.kind>([&](int i) {
        float sum = 0;
        VICINO_UNROLL
        for (int k = 0; k < Blend::size; ++k)
          sum = fmaf(blend.weights[k], widen(bit_cast<Chunk>(neighbours[k]).at[i]), sum);
        return sum;
      });
    }
  }

  VICINO_DEVICE uint4& gathered_chunk(u32 place) const {
    return square(gathered_, place / unit_size).template at<uint4>(own_row(), place % unit_size);
  }

  VICINO_DEVICE void finish_gather() {
    if (shape.positions && leads_row()) {
      constexpr int place = shape.step_place();
      const Point<float> step = ends_.step(params.groups.position_scale);
      const float values[8] = {step.x, step.y, step.z};
      gathered_chunk(place) = rounded_chunk<pass.kind>([&](int i) { return values[i]; });
    }
    parity_ ^= 1;
    ChunkCopy::wait<0>();
    sync();
  }

  template <int layer>
  VICINO_DEVICE float activated(float value) const {
    if constexpr ((shape.leaky >> layer & 1) == 0) return max_or_nan(value, 0.0F);
    return value <= 0 ? value * slope<layer>() : value;
  }

  int rows_;
  int tile_ = 0;
  int head_ = 0;
  int gathered_ = 0;
  int parity_ = 0;
  GroupedRow next_row_;
  OwnEnds ends_{};
};

}  // namespace vicino::kernels
