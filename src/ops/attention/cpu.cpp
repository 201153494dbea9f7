// A vector's lanes are queries, so a softmax over the keys needs no sum across lanes, and the
// weights come out in the form that the next product reads.
#include <cmath>

#include "cpu/buffer.hpp"
#include "cpu/packed_matrix.hpp"
#include "cpu/parallel.hpp"
#include "cpu/product_loops.hpp"
#include "ops/attention/attention.hpp"
#include "ops/product_type.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

constexpr int step_keys = 120;     // whose scores stay in the first cache
constexpr int task_queries = 256;  // in the forward pass

// Which row each place has, and which place of each row comes first.
class PlaceTable {
 public:
  static constexpr int none = -1;

  PlaceTable(const AttentionProblem& problem, const AttentionParams& params)
      : runs_(params.runs), grouping_(problem.grouping) {
    if (grouping_ != Attending::ordered) return;
    firsts_.assign(params.queries, none);
    for (int place = runs_.start(0); place < runs_.start(runs_.count); ++place) {
      const i64 row = runs_.order[place];
      if (row < 0 || row >= params.queries)
        fail_value("order holds ", row, "; an entry must be a row of qkv, which has ",
                   params.queries);
      if (firsts_[row] == none) firsts_[row] = place;
    }
  }

  int row(int place) const {
    return grouping_ == Attending::ordered ? static_cast<int>(runs_.order[place]) : place;
  }
  int first_place(int row) const {
    if (grouping_ == Attending::ordered) return firsts_[row];
    return grouping_ == Attending::dense || runs_.covers(row) ? row : none;
  }
  bool is_first(int place) const { return first_place(row(place)) == place; }

 private:
  const Runs& runs_;
  Attending grouping_;
  std::vector<int> firsts_;
};

struct Task {
  Run queries, keys;  // places
};

using Panel = std::array<float, ProductLoops::widest_panel>;

// One thread's work, on float32 copies of one head of one run. Only `widen_` and `narrow_` know the
// stored type.
class Attender {
 public:
  Attender(const AttentionProblem& problem, const AttentionParams& params, const PlaceTable& places,
           const ConvLoops& loops)
      : problem_(problem), params_(params), places_(places), loops_(loops) {
    ops::with_product_type(problem.type, [&]<class T>(T) {
      widen_ = widen_row<T>;
      narrow_ = narrow_row<T>;
    });
    if (problem.mask_type)
      ops::with_product_type(*problem.mask_type, [&]<class T>(T) { widen_mask_ = widen_row<T>; });
  }

  void forward(const Task& task, u32 batch) {
    start(task, batch);
    for (int first = task.queries.begin; first < task.queries.end; first += panel_) {
      check_interrupt();
      const int count = std::min(panel_, task.queries.end - first);
      pack_queries(first, count);
      Panel maxima{};
      Panel totals{};
      maxima.fill(lowest_float);
      results_.assign(i64{width_} * panel_, 0);
      for (int key = 0; key < key_count_; key += step_keys) {
        const int keys = multiply_step(keys_, queries_, key, scores_);
        if (problem_.mask_type) add_mask(first, count, key, keys);
        products_.softmax_step(
            {keys, width_, scores_.data(), maxima.data(), totals.data(), results_.data()});
        scores_.add_product({&values_[i64{key} * width_], 1, width_}, width_, results_.data(),
                            panel_);
      }
      for (int i = 0; i < count; ++i) {
        if (params_.log_sums != nullptr) log_sum(first + i) = maxima[i] + std::log(totals[i]);
        store_column(params_.out, first + i, i, totals[i] == 0 ? 0 : 1 / totals[i]);
      }
    }
  }

  // Leaves the gradients of each place's key and value in `by_place`, as [head][place][2][width].
  void backward(const Task& task, u32 batch, float* by_place) {
    start(task, batch);
    const int pitch = round_up(width_, panel_);
    of_keys_.assign(i64{key_count_} * pitch, 0);
    of_values_.assign(of_keys_.size(), 0);
    for (int first = task.queries.begin; first < task.queries.end; first += panel_) {
      check_interrupt();
      const int count = std::min(panel_, task.queries.end - first);
      pack_queries(first, count);
      query_rows_.pack(count, width_,
                       [&](int i, int c) { return rows_[i * width_ + c] * params_.scale; });
      const auto [log_sums, mean_slopes] = pack_gradients(first, count);
      results_.assign(i64{width_} * panel_, 0);
      for (int key = 0; key < key_count_; key += step_keys) {
        const int keys = multiply_step(keys_, queries_, key, scores_);
        multiply_step(values_, gradients_, key, slopes_);
        products_.softmax_slopes(
            {keys, scores_.data(), slopes_.data(), log_sums.data(), mean_slopes.data()});
        slopes_.add_product({&keys_[i64{key} * width_], 1, width_}, width_, results_.data(),
                            panel_);
        query_rows_.add_product({slopes_.data(), panel_, 1}, keys, &of_keys_[i64{key} * pitch],
                                pitch);
        gradient_rows_.add_product({scores_.data(), panel_, 1}, keys, &of_values_[i64{key} * pitch],
                                   pitch);
      }
      for (int i = 0; i < count; ++i) store_column(params_.of_q, first + i, i, params_.scale);
    }
    float* to = by_place + (i64{batch} * params_.runs.places + task.keys.begin) * 2 * width_;
    for (i64 key = 0; key < key_count_; ++key) {
      to = std::copy_n(&of_keys_[key * pitch], width_, to);
      to = std::copy_n(&of_values_[key * pitch], width_, to);
    }
  }

  void store(const Matrices& tensor, u32 batch, int row, const float* values) const {
    narrow_(matrix(tensor, batch, problem_.type), row, values, width_);
  }

 private:
  Strided matrix(const Matrices& tensor, u32 batch, Type type) const {
    return size_of(type) == 4 ? tensor.of<float>(batch, params_.batches)
                              : tensor.of<u16>(batch, params_.batches);
  }

  float& log_sum(int place) const {
    return params_.log_sums[i64{batch_} * params_.runs.places + place];
  }

  void load(std::vector<float>& to, const Matrices& tensor, int first, int count) const {
    const Strided from = matrix(tensor, batch_, problem_.type);
    to.resize(i64{count} * width_);
    for (int i = 0; i < count; ++i)
      widen_(&to[i64{i} * width_], from, places_.row(first + i), 0, width_);
  }

  void start(const Task& task, u32 batch) {
    batch_ = batch;
    key_count_ = task.keys.end - task.keys.begin;
    load(keys_, params_.k, task.keys.begin, key_count_);
    load(values_, params_.v, task.keys.begin, key_count_);
  }

  void pack_queries(int first, int count) {
    load(rows_, params_.q, first, count);
    queries_.pack(width_, count,
                  [&](int c, int i) { return rows_[i * width_ + c] * params_.scale; });
  }

  // Returns the log sums and the mean slopes. A query whose result is dropped gets no weights.
  std::pair<Panel, Panel> pack_gradients(int first, int count) {
    Panel log_sums{};
    Panel mean_slopes{};
    load(rows_, params_.of_out, first, count);
    load(results_, params_.out, first, count);
    for (int i = 0; i < count; ++i) {
      log_sums[i] = places_.is_first(first + i) ? log_sum(first + i) : INFINITY;
      for (int at = i * width_; at < (i + 1) * width_; ++at)
        mean_slopes[i] += rows_[at] * results_[at];
    }
    gradients_.pack(width_, count, [&](int c, int i) { return rows_[i * width_ + c]; });
    gradient_rows_.pack(count, width_, [&](int i, int c) { return rows_[i * width_ + c]; });
    return {log_sums, mean_slopes};
  }

  // A step of `rows` times a panel, into `to`. Returns its number of keys.
  int multiply_step(const std::vector<float>& rows, PackedMatrix& panel, int key,
                    PackedMatrix& to) const {
    const int keys = std::min(step_keys, key_count_ - key);
    to.reset(keys, panel_);
    panel.add_product({&rows[i64{key} * width_], width_, 1}, keys, to.data(), panel_);
    return keys;
  }

  void add_mask(int first, int count, int key, int keys) {
    const Strided mask = matrix(params_.mask, batch_, problem_.mask_type.value_or(Type::float32));
    std::array<float, step_keys> terms{};
    for (int i = 0; i < count; ++i) {
      widen_mask_(terms.data(), mask, first + i, key, keys);
      for (int j = 0; j < keys; ++j) scores_.data()[j * panel_ + i] += tame_mask(terms[j]);
    }
  }

  // One query's results, if this is its row's first place.
  void store_column(const Matrices& tensor, int place, int column, float factor) {
    if (!places_.is_first(place)) return;
    rows_.resize(std::max<std::size_t>(rows_.size(), width_));
    for (int c = 0; c < width_; ++c) rows_[c] = results_[c * panel_ + column] * factor;
    store(tensor, batch_, places_.row(place), rows_.data());
  }

  const AttentionProblem& problem_;
  const AttentionParams& params_;
  const PlaceTable& places_;
  const ConvLoops& loops_;
  const ProductLoops& products_ = ProductLoops::beside(loops_);
  int width_ = params_.width;
  int panel_ = loops_.panel;
  decltype(&widen_row<float>) widen_ = nullptr;
  decltype(&widen_row<float>) widen_mask_ = nullptr;
  decltype(&narrow_row<float>) narrow_ = nullptr;

  u32 batch_ = 0;
  int key_count_ = 0;
  std::vector<float> keys_, values_, rows_;                  // [row][channel]
  std::vector<float> of_keys_, of_values_;                   // the same, in whole panels
  std::vector<float> results_;                               // [channel][query]
  PackedMatrix queries_{loops_}, gradients_{loops_};         // channels x queries
  PackedMatrix query_rows_{loops_}, gradient_rows_{loops_};  // queries x channels
  PackedMatrix scores_{loops_}, slopes_{loops_};             // keys x queries
};

// The backward pass takes whole runs, since all their queries add to each key's gradient.
std::vector<Task> tasks_of(const AttentionProblem& problem, const AttentionParams& params) {
  std::vector<Task> tasks;
  const auto add = [&](Run queries, Run keys) {
    const int step = problem.gradient ? queries.end - queries.begin : task_queries;
    for (int first = queries.begin; first < queries.end; first += step)
      tasks.push_back({{first, std::min(first + step, queries.end)}, keys});
  };
  if (problem.grouping == Attending::dense) add({0, params.queries}, {0, params.keys});
  for (int run = 0; run < params.runs.count; ++run) {
    const Run places{params.runs.start(run), params.runs.start(run + 1)};
    add(places, places);
  }
  return tasks;
}

// Adds up each row's places, in their order, and writes the zeros of what is in no run.
void finish_head(const AttentionProblem& problem, const AttentionParams& params,
                 const PlaceTable& places, const Attender& attender, u32 head, float* by_place) {
  const Runs& runs = params.runs;
  const int width = params.width;
  const auto of_place = [&](int place) {
    return by_place + (i64{head} * runs.places + place) * 2 * width;
  };
  for (int place = 0; place < runs.places; ++place) {
    if (!runs.covers(place)) {
      if (!problem.gradient && params.log_sums != nullptr)
        params.log_sums[i64{head} * runs.places + place] = 0;
    } else if (problem.gradient && !places.is_first(place)) {
      float* total = of_place(places.first_place(places.row(place)));
      std::transform(total, total + 2 * width, of_place(place), total, std::plus());
    }
  }
  const std::vector<float> zeros(2 * i64{width});
  for (int row = 0; row < params.queries; ++row) {
    const int first = places.first_place(row);
    if (first == PlaceTable::none)
      attender.store(problem.gradient ? params.of_q : params.out, head, row, zeros.data());
    if (!problem.gradient) continue;
    const float* sums = first == PlaceTable::none ? zeros.data() : of_place(first);
    attender.store(params.of_k, head, row, sums);
    attender.store(params.of_v, head, row, sums + width);
  }
}

// Fills the tables of `patches`, and returns the number of runs.
int cut_patches(const Patches& patches) {
  int size = patches.size;
  for (int cloud = 0; cloud < patches.clouds; ++cloud)
    size = std::min(size, patches.size_allowed_by(cloud));
  int places = 0;
  int runs = 0;
  for (int number = 0; number < patches.clouds; ++number) {
    const CloudPatches cloud = patches.of(number, size);
    for (int i = 0; i < cloud.places(); ++i) patches.write(cloud, places, runs, i);
    places += cloud.places();
    runs += cloud.runs();
  }
  patches.offsets[runs] = places;
  return runs;
}

void attend(const AttentionProblem& problem, const AttentionParams& params,
            const ConvLoops& loops) {
  const PlaceTable places(problem, params);
  const std::vector<Task> tasks = tasks_of(problem, params);
  const auto count = static_cast<int>(tasks.size());
  const auto batches = static_cast<int>(params.batch_count());
  double scores = 0;
  for (const auto& [queries, keys] : tasks)
    scores += 1.0 * (queries.end - queries.begin) * (keys.end - keys.begin);
  const int threads = threads_for(static_cast<i64>(std::min(scores * batches, 1e18)), 1 << 14);
  std::vector attenders(threads, Attender(problem, params, places, loops));
  const Buffer<float> by_place(
      problem.gradient ? 2 * i64{batches} * params.runs.places * params.width : 0);
  parallel_for(count * batches, threads, [&](int number, int thread) {
    // A row's heads are adjacent in memory, so in runs they follow each other.
    const bool is_dense = problem.grouping == Attending::dense;
    const Task& task = tasks[is_dense ? number % count : number / batches];
    const int batch = is_dense ? number / count : number % batches;
    problem.gradient ? attenders[thread].backward(task, batch, by_place.data())
                     : attenders[thread].forward(task, batch);
  });
  if (problem.grouping == Attending::dense) return;
  parallel_for(batches, threads, [&](int head, int thread) {
    finish_head(problem, params, places, attenders[thread], head, by_place.data());
  });
}

}  // namespace

void attention(const AttentionProblem& problem, const AttentionParams& params,
               const ConvLoops& loops) {
  if (!problem.patches) return attend(problem, params, loops);
  const Buffer<int> offsets(params.runs.count + 1);
  const Buffer<int> rows(params.runs.places);
  Patches patches = *problem.patches;
  patches.offsets = offsets.data();
  patches.rows_of_places = rows.data();
  AttentionParams cut = params;
  cut.runs = {{offsets.data(), 1}, {rows.data(), 1}, cut_patches(patches), params.runs.places};
  attend(problem, cut, loops);
}

}  // namespace vicino::cpu
