// The CPU's traversal: finds each query's ball, and hands it to a collector.
#pragma once

#include <optional>
#include <span>

#include "cpu/vector_loops.hpp"
#include "index/sort_params.hpp"
#include "points/cpu_grid.hpp"
#include "points/cpu_wide_balls.hpp"
#include "points/kd_tree.hpp"
#include "points/search.hpp"

namespace vicino::cpu {

struct Ball {
  int query_row;
  kernels::Cloud cloud;
  std::span<int> indices;  // of the points kept, in no order; the collector may rearrange them
};

// Several threads call one collector at once.
class Collector {
 public:
  // A chance to prefetch, a little before `collect` gets the same ball.
  virtual void prefetch(const Ball& /*ball*/, int /*thread*/) {}
  virtual void collect(const Ball& ball, int thread) = 0;

 protected:
  ~Collector() = default;
};

// The grid that suits a search, or none if scanning is cheaper.
std::optional<kernels::GridShape> choose_grid(const SearchProblem& problem);

class BallSearch {
 public:
  explicit BallSearch(const SearchProblem& problem) : BallSearch(problem, problem.grid<Grid>()) {}

  // Searches `index`, or if that is null, the problem's trees or else a grid of its own. Wide
  // points have no grid: they get trees of their own, or else WideBalls.
  BallSearch(const SearchProblem& problem, const Grid* index,
             const VectorLoops& loops = *supported_loops().front());

  const SearchProblem& problem;
  const VectorLoops& loops;

  int queries() const { return problem.params.queries.batch.rows; }
  int threads() const;

  // Queries are served in an order of their own, which does not depend on the threads.
  int row_at(int turn) const;
  void run(Collector& collector, int first_turn, int end_turn) const;
  void run(Collector& collector) const { run(collector, 0, queries()); }

 private:
  // One of the first three is searched.
  template <class Scalar>
  struct State {
    const GridOf<Scalar>* grid;
    const KdTree<Scalar>* trees;  // by cloud
    std::vector<std::optional<WideBalls<Scalar>>> wide;
    Buffer<kernels::Record<Scalar>> queries;
  };

  template <class Scalar>
  void prepare(State<Scalar>& state, const Grid* index);

  template <class Scalar>
  const KdTree<Scalar>* trees_of_wide_points();

  std::optional<Grid> built_grid_;
  std::shared_ptr<KeptTrees> trees_ = problem.trees;
  std::variant<State<float>, State<double>> state_;
};

}  // namespace vicino::cpu
