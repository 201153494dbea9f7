// What attention's three passes share: which rows a block takes, and how they reach shared memory.
#pragma once

#include "attention/params.hpp"
#include "ptx/address.cuh"
#include "ptx/tma.cuh"
#include "tile/multiply.cuh"
#include "tile/rows.cuh"

namespace vicino::kernels {

inline constexpr float log2_of_e = 1.44269504F;

struct Places {
  int first;
  int count;  // may be more than a tile, or less than none
};

struct Task {
  u32 batch;
  Places held, streamed;
};

struct Bounds {
  int start, end;
};

// Of the last run that starts at or before `place`, or the first. The warp searches 32 ways at
// once, and looks first where that run would be if all were equally long.
VICINO_DEVICE Bounds run_at(const Runs& runs, int place) {
  const auto guess = static_cast<int>(place * reciprocal<float>(runs.places) * runs.count);
  const int own = runs.start(clamp(guess - 15 + lane_id(), 0, runs.count));
  if (const int reached = __popc(ballot(own <= place)); reached % 32 != 0)
    return {from_lane(own, reached - 1), from_lane(own, reached)};
  int low = 0;
  for (int count = runs.count; count > 1;) {
    const int stride = ceil_div(count, 32);
    const int probe = (lane_id() + 1) * stride;
    const int passed = stride * __popc(ballot(probe < count && runs.start(low + probe) <= place));
    low += passed;
    count = min(stride, count - passed);
  }
  return {runs.start(low), runs.start(min(low + 1, runs.count))};
}

// The host does not know the runs' lengths. So each multiple of a tile's size among the places has
// a block, which takes the run that holds that place. That leaves at most one tile of each run, for
// a block of that run's own. Those come last, and have nothing to do if the runs are whole tiles.
template <AttentionTiles config>
VICINO_DEVICE Task task_of_block(const AttentionParams& params) {
  constexpr int size = config.held_rows();
  if constexpr (config.grouping == Attending::dense) {
    const u32 tiles = ceil_div(params.queries, size);
    const int first = blockIdx.x % tiles * size;
    return {blockIdx.x / tiles, {first, params.queries - first}, {0, params.keys}};
  } else {
    const Runs& runs = params.runs;
    const int number = blockIdx.x / params.batches[2];
    const int multiples = ceil_div(runs.places, size);
    const int run = number - multiples;
    const auto [start, end] =
        run < 0 ? run_at(runs, number * size) : Bounds{runs.start(run), runs.start(run + 1)};
    const int tile = (number < multiples ? number : ceil_div(end, size)) - ceil_div(start, size);
    const int first = start + tile * size;
    const bool exists = tile >= 0 && (number >= multiples || number * size < end);
    return {
        blockIdx.x % params.batches[2], {first, exists ? end - first : 0}, {start, end - start}};
  }
}

// The row at a place, which may be no valid one. `exists` checks that later, so that this function
// does not wait for its load.
template <AttentionTiles config>
VICINO_DEVICE int row_at(const AttentionParams& params, const Places& places, int i) {
  if (i >= places.count) return -1;
  return config.grouping == Attending::ordered ? params.rows[places.first + i] : places.first + i;
}

template <AttentionTiles config>
VICINO_DEVICE bool exists(const AttentionParams& params, int row) {
  return config.grouping == Attending::ordered ? params.is_row(row) : row >= 0;
}

// A thread's share of the copies of `lines` rows. Finding the rows can come well before copying.
template <AttentionTiles config, int lines>
class RowCopies {
  using T = Stored<config.type>;
  static constexpr u32 chunks = config.row_bytes() / chunk_bytes;
  static constexpr int passes = ceil_div<int>(lines * chunks, config.threads());

 public:
  VICINO_DEVICE void find(const AttentionParams& params, const Places& places) {
    VICINO_UNROLL
    for (int pass = 0; pass < passes; ++pass)
      rows_[pass] = row_at<config>(params, places, number(pass) / chunks);
  }

  // What lies past a row's last chunk, or is no row, becomes zeros. `address_of(line, chunk)` is
  // in shared memory.
  template <class AddressOf>
  VICINO_DEVICE void start(const AttentionParams& params, const Strided& from,
                           AddressOf address_of) const {
    constexpr u32 filled = ceil_div<u32>(config.width * sizeof(T), chunk_bytes);
    VICINO_UNROLL
    for (int pass = 0; pass < passes; ++pass) {
      const u32 line = number(pass) / chunks, chunk = number(pass) % chunks;
      if (lines * chunks % config.threads() != 0 && line >= lines) break;
      const bool is_filled = exists<config>(params, rows_[pass]) && chunk < filled;
      copy_chunk(address_of(line, chunk),
                 global_row(static_cast<const uint4*>(from.data) + chunk, rows_[pass],
                            from.row_stride * sizeof(T)),
                 is_filled);
    }
  }

 private:
  VICINO_DEVICE static u32 number(int pass) { return pass * config.threads() + threadIdx.x; }

  int rows_[passes];
};

// A block's pipeline. It holds rows of one or two tensors, and streams rows of two.
template <AttentionTiles config>
class RowStream {
  using InHeld = InShared<config.score_tile(), Order::along_k, config.held_pitch()>;

 public:
  using Held =
      Choose<config.multiplier == Multiplier::mma, KeptFragments<config.score_tile()>, InHeld>;

  // A step of a stage.
  struct Lines {
    static constexpr int pitch = config.by_groups() ? 0 : config.stage_pitch();  // 0 is swizzled

    u32 stage;
    int first;  // line

    // Of tensor 0 or 1, as the B of a product over the channels, and as that of one over the lines.
    VICINO_DEVICE auto rows(int tensor) const {
      constexpr Tile whole_lines{config.type, config.multiplier, 64, config.step, 64, 1, 128};
      return InShared<config.by_groups() ? whole_lines : config.score_tile(), Order::along_k,
                      pitch>{address(tensor)};
    }
    VICINO_DEVICE auto columns(int tensor) const {
      return InShared<config.result_tile(), Order::transposed, pitch>{address(tensor)};
    }
    VICINO_DEVICE u32 address(int tensor) const {
      return stage + constant<config>().tensor_at(tensor) + first * config.stage_pitch();
    }
    VICINO_DEVICE u32 terms(int line) const {
      return stage + config.terms_at() + (first + line) * chunk_bytes;
    }
  };

  struct NoTry {
    VICINO_DEVICE bool operator()(Lines, int) const { return false; }
  };

  // Starts the first copies. `terms` are those of the batch's first place, or null.
  VICINO_DEVICE RowStream(const AttentionParams& params, const Task& task,
                          const Matrices* const (&held)[2], const Matrices* const (&streamed)[2],
                          const QueryTerms* terms = nullptr)
      : params_(params),
        task_(task),
        streamed_{matrix_of<config>(params, *streamed[0], task.batch),
                  matrix_of<config>(params, *streamed[1], task.batch)},
        terms_(terms) {
    RowCopies<config, config.held_rows()> copies;
    copies.find(params, task.held);
    next_.find(params, task.streamed);
    VICINO_UNROLL
    for (int tensor = 0; tensor < (config.gradient ? 2 : 1); ++tensor) {
      copies.start(params, matrix_of<config>(params, *held[tensor], task.batch),
                   [&](u32 line, u32 chunk) {
                     return held_address(tensor) + line * config.held_pitch() + chunk * chunk_bytes;
                   });
    }
    fill(0, 0);
  }

  VICINO_DEVICE static void wait() {
    ChunkCopy::wait<0>();
    if constexpr (config.by_groups()) publish_to_tma();
    __syncthreads();
  }

  // After the first `wait`.
  VICINO_DEVICE static Held held(int tensor) { return Held(InHeld{held_address(tensor)}); }

  // Call it after the first `wait`. Warps that hold any row offer each full stage to
  // `try_stage(lines, done)`. If that returns false, they call `visit(lines, done, left)` for each
  // of its steps. `done` rows came before those lines, and `left` are in them and after them.
  template <class Visit, class TryStage = NoTry>
  VICINO_DEVICE void for_each_step(Visit visit, TryStage try_stage = {}) {
    constexpr int together = config.by_groups() ? 4 : 1;  // warps
    const bool has_rows = warp_id() / together * together * config.warp_rows < task_.held.count;
#pragma unroll 1
    for (int done = 0, current = 0;; done += config.stage_rows, current ^= config.stages - 1) {
      const int left = task_.streamed.count - done;
      const bool is_last = left <= config.stage_rows;
      if (config.stages == 2 && !is_last) fill(done + config.stage_rows, current ^ 1);
      int end = has_rows ? min(left, config.stage_rows) : 0;
      if (end == config.stage_rows && try_stage(Lines{stage_address(current), 0}, done)) end = 0;
#pragma unroll 1
      for (int first = 0; first < end; first += config.step)
        visit(Lines{stage_address(current), first}, done + first, left - first);
      if (is_last) return;
      if constexpr (config.stages == 1) {
        __syncthreads();
        fill(done + config.stage_rows, 0);
      }
      wait();
    }
  }

 private:
  VICINO_DEVICE static u32 stage_address(int number) {
    return dynamic_shared() + number * config.stage_bytes();
  }
  VICINO_DEVICE static u32 held_address(int tensor) {
    return dynamic_shared() + config.held_at() + tensor * config.row_bytes();
  }

  VICINO_DEVICE void fill(int done, int number) {
    const Lines lines{stage_address(number), 0};
    const Places places{task_.streamed.first + done, task_.streamed.count - done};
    VICINO_UNROLL
    for (int tensor = 0; tensor < 2; ++tensor) {
      next_.start(params_, streamed_[tensor], [&](u32 line, u32 chunk) {
        return lines.stage + constant<config>().chunk_at(tensor, line, chunk);
      });
    }
    if (config.gradient && terms_ != nullptr) {
      for (int line = threadIdx.x; line < config.stage_rows; line += config.threads())
        copy_chunk(lines.terms(line), terms_ + places.first + line, line < places.count);
    }
    ChunkCopy::commit();
    next_.find(params_, {places.first + config.stage_rows, places.count - config.stage_rows});
  }

  const AttentionParams& params_;
  const Task& task_;
  Strided streamed_[2];
  const QueryTerms* terms_;
  RowCopies<config, config.stage_rows> next_;
};

template <AttentionTiles config>
using Scores = Sums<config.score_tile(), false>;
template <AttentionTiles config>
using Results = Sums<config.result_tile(), false>;

// Starts scores = held rows times a step of streamed ones. `wait_for_multiplies` ends it.
template <AttentionTiles config, class Held, class Rows>
VICINO_DEVICE void start_scores(Scores<config>& scores, const Held& held, const Rows& rows) {
  if constexpr (config.by_groups()) {
    // The fragments are loaded again in each step. Up to CUDA 13.0, ptxas can give the registers of
    // an A that outlives its wgmma to a later wgmma of the same shape, which overwrites them.
    const KeptFragments<config.score_tile()> fragments(held);
    multiply_by_wgmma<config.score_tile().slices()>(scores, fragments, rows, false);
  } else {
    scores = {};
    multiply(scores, held, rows);
  }
}

// Likewise, results += weights times the step's streamed rows.
template <AttentionTiles config, class Columns>
VICINO_DEVICE void start_adding(Results<config>& results, const Rounded<Scores<config>>& weights,
                                const Columns& columns) {
  using Weights = typename Rounded<Scores<config>>::template InRegisters<config.result_tile()>;
  multiply(results, Weights{weights, 0}, columns);
}

// The rows in which a thread has accumulators.
template <AttentionTiles config>
struct HeldRows {
  static constexpr int count = 2 * Scores<config>::down;

  int rows[count];       // -1 for none
  bool is_first[count];  // place of its row

  VICINO_DEVICE HeldRows(const AttentionParams& params, const Task& task) {
    VICINO_UNROLL
    for (int i = 0; i < count; ++i) {
      const int line = Scores<config>::row(i);
      rows[i] = row_at<config>(params, task.held, line);
      if (!exists<config>(params, rows[i])) rows[i] = -1;
      is_first[i] = rows[i] >= 0 && (config.grouping != Attending::ordered ||
                                     params.first_places[rows[i]] == task.held.first + line);
    }
  }
};

// Writes a thread's part of its i-th row, times `factor`.
template <AttentionTiles config>
VICINO_DEVICE void store_row(const Strided& to, int row, const Results<config>& results, int i,
                             float factor) {
  using T = Stored<config.type>;
  T* start = const_cast<T*>(&to.at<T>(row, 0));
  VICINO_UNROLL
  for (int j = 0; j < 2 * Results<config>::across; j += 2) {
    const int column = Results<config>::column(j);
    if (column >= config.width) continue;
    const Pack<T, 2> pair =
        narrow_pair<T>(results.at(i, j) * factor, results.at(i, j + 1) * factor);
    if constexpr (config.stores_pairs) {
      *reinterpret_cast<Pack<T, 2>*>(start + column) = pair;
    } else {
      start[column * to.column_stride] = pair.at[0];
      if (column + 1 < config.width) start[(column + 1) * to.column_stride] = pair.at[1];
    }
  }
}

}  // namespace vicino::kernels
