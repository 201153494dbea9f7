// The general operators, but for pointwise expressions, against their definitions.
#include "ops/general.hpp"
#include "ops/residual_norm/gradient.hpp"
#include "ops/residual_norm/residual_norm.hpp"

#include <cmath>
#include <numeric>

#include "compile.hpp"
#include "strided_array.hpp"

namespace vicino::test {
namespace {

using namespace kernels;
using Layout = Array::Layout;

// NaN is the largest.
bool is_below(Number a, Number b) { return a < b || (std::isnan(b) && !std::isnan(a)); }

Number extreme(Number a, Number b, bool largest) {
  return std::isnan(a) || (largest ? a > b : a < b) ? a : b;
}

std::vector<Number> row_at(const Array& x, Shape place, int axis) {
  std::vector<Number> row(x.shape[axis]);
  for (place[axis] = 0; place[axis] < x.shape[axis]; ++place[axis]) row[place[axis]] = x.at(place);
  return row;
}

struct AxesCase {
  Shape shape, axes;
  Layout layout = Layout::dense;
};

class GeneralReduce : public General {};

TEST_P(GeneralReduce, MatchesItsDefinition) {
  static const std::vector<AxesCase> cases{{{2, 16, 70, 70}, {2, 3}, Layout::channels_last},
                                           {{1, 256, 7, 7}, {-1, -2}, Layout::sliced},
                                           {{37, 49}, {1}},
                                           {{5, 2200}, {-1}},
                                           {{2, 9, 16, 24}, {2}},
                                           {{90001}, {0}},
                                           {{30000, 3}, {0}},
                                           {{300, 3}, {1}},
                                           {{4, 3, 5, 2, 6, 3}, {0, 2, 5}, Layout::any},
                                           {{70, 1100}, {0}, Layout::any},
                                           {{3, 0, 2}, {1}},
                                           {{}, {}}};
  for_each_seed([](Random& random) {
    const auto& [shape, axes, layout] = cases[kind()];
    auto how = static_cast<ReduceKind>(random.below(7));
    if (finds_index(how) && axes.size() != 1) how = ReduceKind::mean;
    if (std::ranges::count(shape, 0) > 0 && how != ReduceKind::prod) how = ReduceKind::sum;
    SCOPED_TRACE(literal(how));
    Array x(random, how == ReduceKind::mean ? any_float(random) : any_type(random), shape, layout);
    DType dtype =
        random.below(2) == 0 ? x.dtype : (is_floating(x.dtype) ? DType::float32 : DType::int64);
    if (finds_index(how)) dtype = DType::int64;
    x.fill(random, 20, 10);
    if (how == ReduceKind::prod) {
      for_each_place(shape, [&](const Shape& place) { x.set(place, x.at(place) < 0 ? -1 : 1); });
      if (x.dtype == DType::uint8 || x.dtype == DType::uint16) dtype = x.dtype;
    }
    x.add_specials(random, 4000);

    Shape kept = shape, reduced(shape.size(), 1);
    for (const i64 axis : axes)
      std::swap(kept[(axis + shape.size()) % shape.size()],
                reduced[(axis + shape.size()) % shape.size()]);
    Array out(random, dtype, kept, layout);
    run_into<ops::Reduction>(out, {x.on(device()), axes, how, dtype});
    const bool largest = code_of(how) == Code::maximum, adds = code_of(how) == Code::add;
    out.expect(
        [&](const Shape& first) {
          Number result = how == ReduceKind::prod, count = 0, index = 0;
          Shape place = first;
          for_each_place(reduced, [&](const Shape& step) {
            std::ranges::transform(first, step, place.begin(), std::plus());
            const Number term = x.at(place), before = result;
            if (adds) {
              result += term;
            } else if (how == ReduceKind::prod) {
              result = rounded(result * term, dtype);
            } else {
              result = count == 0 ? term : extreme(result, term, largest);
              if (result != before && !std::isnan(before)) index = count;
            }
            ++count;
          });
          return finds_index(how) ? index : result / (how == ReduceKind::mean ? count : 1);
        },
        adds ? tolerance_of(dtype, 16) : 0, 20);
  });
}

VICINO_ON_EACH_DEVICE(GeneralReduce, 12);

class GeneralRows : public General {
 protected:
  static const AxesCase& rows() {
    static const std::vector<AxesCase> cases{{{3, 11, 49}, {2}},
                                             {{9, 197}, {1}},
                                             {{70, 96}, {1}},
                                             {{3, 4096}, {1}},
                                             {{2, 20011}, {1}},
                                             {{2, 21, 9, 8}, {1}},
                                             {{50, 3, 4}, {0}, Layout::any},
                                             {{2, 0, 4}, {2}}};
    return cases[kind()];
  }
};

TEST_P(GeneralRows, SoftmaxMatchesItsDefinition) {
  for_each_seed([](Random& random) {
    const int axis = static_cast<int>(rows().axes[0]);
    const bool log = random.below(2) == 0;
    Array x(random, any_float(random), rows().shape, rows().layout);
    Array out(random, random.below(3) == 0 ? any_float(random) : x.dtype, x.shape, rows().layout);
    x.fill(random, 4, random.one_of({0, 500})).add_specials(random, 8 * x.shape[axis]);
    run_into<ops::Softmax>(out, {x.on(device()), axis, log, out.dtype});
    Number largest = 0, sum = 0;
    out.expect(
        [&](const Shape& place) {
          if (place[axis] == 0 || axis + 1 < std::ssize(place)) {
            const std::vector row = row_at(x, place, axis);
            largest = *std::ranges::max_element(row, is_below);
            sum = 0;
            for (const Number value : row) sum += std::exp(value - largest);
          }
          return log ? x.at(place) - largest - std::log(sum)
                     : std::exp(x.at(place) - largest) / sum;
        },
        tolerance_of(out.dtype, 16), log ? 1 : 1e-4);
  });
}

TEST_P(GeneralRows, LayerNormMatchesItsDefinition) {
  for_each_seed([](Random& random) {
    const int axis = static_cast<int>(rows().shape.size()) - 1;
    Array x(random, any_float(random), rows().shape, rows().layout);
    Array out(random, random.below(3) == 0 ? any_float(random) : x.dtype, x.shape, rows().layout);
    Array weight(random, any_float(random), {x.shape[axis]}, rows().layout);
    Array bias(random, any_float(random), weight.shape, rows().layout);
    const int centre = random.one_of({0, size_of(x.dtype) == 2 ? 100 : 100000});
    x.fill(random, 4, centre).add_specials(random, 8 * x.shape[axis]);
    const bool scales = random.below(4) > 0, shifts = random.below(4) > 0;
    ops::LayerNormArgs<TensorView> args{.x = x.on(device()), .epsilon = 0.01, .dtype = out.dtype};
    if (scales) args.weight = weight.fill(random, 1).on(device());
    if (shifts) args.bias = bias.fill(random, 1).on(device());
    run_into<ops::LayerNorm>(out, args);
    Number mean = 0, variance = 0;
    out.expect(
        [&](const Shape& place) {
          if (place[axis] == 0) {
            std::vector row = row_at(x, place, axis);
            for (Number& value : row) value -= centre;
            mean = std::accumulate(row.begin(), row.end(), Number{}) / row.size();
            variance = 0;
            for (const Number value : row) variance += (value - mean) * (value - mean) / row.size();
          }
          return (x.at(place) - centre - mean) / std::sqrt(variance + 0.01) *
                     (scales ? weight.at(place) : 1) +
                 (shifts ? bias.at(place) : 0);
        },
        tolerance_of(out.dtype));
  });
}

VICINO_ON_EACH_DEVICE(GeneralRows, 8);

class GeneralImages : public General {
 protected:
  static Layout layout() { return static_cast<Layout>(kind() % 4); }

  static Array image(Random& random, bool is_float) {
    // In kinds 8 and 9, a row holds whole vectors, and a pixel does not.
    const Shape shape = kind() >= 8 ? Shape{2, 21, 9, 8}
                                    : Shape{2, random.one_of({3, 16, 24}), 5 + random.below(9),
                                            5 + random.below(9)};
    Array x(random, is_float ? any_float(random) : any_type(random), shape, layout());
    x.fill(random, 50).add_specials(random, 100);
    return x;
  }
};

TEST_P(GeneralImages, PoolMatchesItsDefinition) {
  for_each_seed([](Random& random) {
    const bool is_mean = kind() >= 4;
    Array x = image(random, is_mean);
    ops::Pool2dArgs<TensorView> args{.x = x.on(device()),
                                     .kind = is_mean ? PoolKind::mean : PoolKind::max,
                                     .adaptive = random.below(4) == 0,
                                     .count_padding = random.below(2) == 0};
    if (random.below(5) == 0) args.divisor = 3;
    for (const int i : {0, 1}) {
      args.size[i] = 1 + random.below(6);
      args.stride[i] = 1 + random.below(3);
      args.dilation[i] = is_mean ? 1 : 1 + random.below(2);
      args.padding[i] = random.below(args.size[i] / 2 + 1);
      const i64 starts = x.shape[2 + i] + args.padding[i];
      args.output_size[i] = args.adaptive ? 1 + random.below(9)
                                          : ceil_div<i64>(starts - random.below(3), args.stride[i]);
    }
    Array out(random, x.dtype, {2, x.shape[1], args.output_size[0], args.output_size[1]}, layout());
    run_into<ops::Pool2d>(out, args);
    out.expect(
        [&](const Shape& place) {
          Shape starts(2), sizes(2);
          for (const int i : {0, 1}) {
            const double step = 1.0 * x.shape[2 + i], at = place[2 + i],
                         count = args.output_size[i];
            starts[i] = args.adaptive ? std::floor(at * step / count)
                                      : at * args.stride[i] - args.padding[i];
            sizes[i] =
                args.adaptive ? std::ceil((at + 1) * step / count) - starts[i] : args.size[i];
          }
          Number result = is_mean ? 0 : -INFINITY, taps = 0;
          for_each_place(sizes, [&](const Shape& tap) {
            Shape from = place;
            bool is_inside = true, is_padded = true;
            for (const int i : {0, 1}) {
              from[2 + i] = starts[i] + tap[i] * (args.adaptive ? 1 : args.dilation[i]);
              is_inside &= from[2 + i] >= 0 && from[2 + i] < x.shape[2 + i];
              is_padded &= from[2 + i] < x.shape[2 + i] + args.padding[i];
            }
            taps += args.count_padding ? is_padded : is_inside;
            if (is_inside)
              result = is_mean ? result + x.at(from) : extreme(result, x.at(from), true);
          });
          return is_mean ? result / args.divisor.value_or(taps) : result;
        },
        is_mean ? tolerance_of(x.dtype) : 0, 50);
  });
}

TEST_P(GeneralImages, UpsampleMatchesItsDefinition) {
  for_each_seed([](Random& random) {
    const bool blends = kind() >= 4, aligns = blends && random.below(2) == 0;
    const auto how = static_cast<UpsampleKind>(blends ? 2 : random.below(2));
    Array x = image(random, blends);
    const std::array scales =
        kind() >= 8 ? std::array{3.3, 4.0}
                    : std::array{random.one_of({0.6, 2.0, 3.3}), random.one_of({0.5, 1.7, 4.0})};
    const std::array<std::int64_t, 2> size{static_cast<int>(x.shape[2] * scales[0]),
                                           static_cast<int>(x.shape[3] * scales[1])};
    const bool has_scales = random.below(2) == 0;
    Array out(random, x.dtype, {2, x.shape[1], size[0], size[1]}, layout());
    run_into<ops::Upsample2d>(out, {x.on(device()), how, size, aligns,
                                    has_scales ? std::optional(scales) : std::nullopt});
    const DType exact = blends && x.dtype == DType::float64 ? x.dtype : DType::float32;
    out.expect(
        [&](const Shape& place) {
          Shape low = place, high = place;
          Number weights[2];
          for (const int i : {0, 1}) {
            const i64 input = x.shape[2 + i];
            const double ratio =
                has_scales && !aligns ? 1 / scales[i] : 1.0 * (input - aligns) / (size[i] - aligns);
            const Number centre = aligns || how == UpsampleKind::nearest ? 0 : 0.5;
            Number source = rounded(rounded(ratio, exact) * (place[2 + i] + centre), exact);
            if (blends) source = std::max<Number>(source - centre, 0);
            low[2 + i] = std::min<i64>(source, input - 1);
            high[2 + i] = std::min<i64>(low[2 + i] + 1, input - 1);
            weights[i] = source - low[2 + i];
          }
          const auto along_row = [&](Shape from, i64 row) {
            from[2] = row;
            const Number left = x.at(from);
            from[3] = high[3];
            return (1 - weights[1]) * left + weights[1] * x.at(from);
          };
          return blends ? (1 - weights[0]) * along_row(low, low[2]) +
                              weights[0] * along_row(low, high[2])
                        : x.at(low);
        },
        blends ? tolerance_of(x.dtype) : 0, 50);
  });
}

VICINO_ON_EACH_DEVICE(GeneralImages, 10);

class GeneralTopK : public General {};

TEST_P(GeneralTopK, IsAStableSort) {
  // The second entry of the axes is k.
  static const std::vector<AxesCase> cases{
      {{2, 20000}, {1, 500}}, {{300, 10}, {1, 3}}, {{5, 1000}, {1, 20}},
      {{2, 9001}, {1, 9001}}, {{5000}, {0, 2100}}, {{3, 70, 4}, {1, 70}, Layout::any},
      {{7, 1}, {1, 1}},       {{4, 5}, {0, 0}},    {{40000}, {0, 2048}}};
  for_each_seed([](Random& random) {
    const auto& [shape, axes, layout] = cases[kind()];
    const int axis = static_cast<int>(axes[0]);
    const bool largest = random.below(2) == 0;
    Array x(random, any_type(random), shape, layout);
    x.fill(random, 100).add_specials(random, 300);
    const ops::TopK call({x.on(device()), axes[1], axis, largest});

    // Outputs in the operator's own layout, read back through copies.
    Shape kept = shape;
    kept[axis] = axes[1];
    Array values(random, x.dtype, kept, Layout::dense),
        indices(random, DType::int64, kept, Layout::dense);
    Array raw_values(random, x.dtype, kept, Layout::dense),
        raw_indices(random, DType::int64, kept, Layout::dense);
    std::vector results = call.outputs;
    results[0].data = raw_values.on(device()).data;
    results[1].data = raw_indices.on(device()).data;
    run_plan(prepare(call), {.outputs = {results[0].data, results[1].data}});
    run(ops::copy_into(values.on(device()), results[0]), {});
    run(ops::copy_into(indices.on(device()), results[1]), {});

    std::vector<int> order(shape[axis]);
    indices.expect([&](const Shape& place) {
      if (place[axis] == 0 || axis + 1 < std::ssize(place)) {
        const std::vector row = row_at(x, place, axis);
        std::iota(order.begin(), order.end(), 0);
        std::ranges::stable_sort(order, [&](int a, int b) {
          return is_below(row[largest ? b : a], row[largest ? a : b]);
        });
      }
      return order[place[axis]];
    });
    values.expect([&](Shape place) {
      place[axis] = static_cast<i64>(indices.at(place));
      return x.at(place);
    });
  });
}

VICINO_ON_EACH_DEVICE(GeneralTopK, 9);

// Random indices into x.
struct Indexed {
  struct Case {
    Shape x, positions;
    std::vector<ops::Maybe<Shape>> indices;
    Layout layout = Layout::dense;
  };

  static const Case& numbered(int kind) {
    static const std::vector<Case> cases{
        {{50, 32}, {7, 300}, {Shape{7, 300}}},
        {{3, 40, 3}, {3, 9, 4}, {{}, Shape{3, 9, 4}}},
        {{4, 30, 16}, {4, 20, 16}, {{}, Shape{4, 20, 1}, {}}},
        {{5, 6, 7, 2}, {8, 9}, {Shape{8, 1}, Shape{9}, Shape{}}, Layout::any},
        {{6, 50}, {4, 70}, {{}, Shape{4, 70}}, Layout::any},
        {{5, 3}, {0}, {Shape{0}}}};
    return cases[kind];
  }

  const Case& test;
  bool wraps;
  Array x;
  Shape shape = test.positions;  // of what Take gives
  std::vector<std::optional<Array>> indices;
  std::vector<ops::Maybe<TensorView>> views;

  Indexed(Random& random, int kind, Device device)
      : test(numbered(kind)),
        wraps(random.below(2) == 0),
        x(random, any_type(random), test.x, test.layout) {
    x.fill(random, 3);
    shape.insert(shape.end(), test.x.begin() + std::ssize(test.indices), test.x.end());
    indices.resize(test.indices.size());
    views.resize(indices.size());
    for (std::size_t axis = 0; axis < indices.size(); ++axis) {
      if (!test.indices[axis]) continue;
      Array& index = indices[axis].emplace(random, random.one_of({DType::int32, DType::int64}),
                                           *test.indices[axis], test.layout);
      const int size = static_cast<int>(test.x[axis]);
      for_each_place(index.shape, [&](const Shape& place) {
        index.set(place, random.below(size) - (wraps ? random.below(2) * size : 0));
      });
      views[axis] = index.on(device);
    }
  }

  Shape place_in_x(const Shape& place) const {
    const auto rest = place.begin() + std::ssize(test.positions);
    Shape found;
    for (std::size_t axis = 0; axis < indices.size(); ++axis) {
      const i64 index =
          indices[axis] ? static_cast<i64>(indices[axis]->at({place.begin(), rest})) : place[axis];
      found.push_back(index < 0 ? index + test.x[axis] : index);
    }
    found.insert(found.end(), rest, place.end());
    return found;
  }
};

class GeneralIndexing : public General {};

TEST_P(GeneralIndexing, TakeMatchesItsDefinition) {
  for_each_seed([](Random& random) {
    Indexed call(random, kind(), device());
    Array out(random, call.x.dtype, call.shape, call.test.layout);
    run_into<ops::Take>(out, {call.x.on(device()), call.views, call.test.positions, call.wraps});
    out.expect([&](const Shape& place) { return call.x.at(call.place_in_x(place)); });
  });
}

TEST_P(GeneralIndexing, PutMatchesItsDefinition) {
  for_each_seed([](Random& random) {
    Indexed call(random, kind(), device());
    const auto how = static_cast<PutKind>((kind() + random.below(3) / 2 * random.below(4)) % 4);
    SCOPED_TRACE(literal(how));
    Array values(random, call.x.dtype, {call.shape.begin() + random.below(2), call.shape.end()},
                 call.test.layout);
    values.fill(random, 3).add_specials(random, 500);
    Array out(random, call.x.dtype, call.x.shape, call.test.layout);
    run_into<ops::Put>(out, {call.x.on(device()), call.views, call.test.positions,
                             values.on(device()), how, call.wraps});

    Array expected(random, DType::float64, call.x.shape, Layout::dense);
    for_each_place(call.x.shape,
                   [&](const Shape& place) { expected.set(place, call.x.at(place)); });
    for_each_place(call.shape, [&](const Shape& place) {
      const Shape to = call.place_in_x(place);
      const Number held = expected.at(to), value = values.at(place);
      if (how == PutKind::replace || how == PutKind::sum)
        return expected.set(to, value + (how == PutKind::sum ? held : 0));
      expected.set(to, extreme(held, value, how == PutKind::max));
    });
    out.expect([&](const Shape& place) { return expected.at(place); },
               how == PutKind::sum ? tolerance_of(out.dtype) : 0, 50);
  });
}

VICINO_ON_EACH_DEVICE(GeneralIndexing, 6);

class GeneralBadIndex : public General {};

TEST_P(GeneralBadIndex, IsAnError) {
  Random random(0);
  Array x(random, DType::float32, {4, 8}, Layout::dense),
      out(random, x.dtype, x.shape, Layout::dense);
  Array index(random, DType::int64, {4}, Layout::dense);
  x.fill(random, 1);
  for (const i64 bad : {i64{4}, i64{-1}, i64{-5}, i64{1} << 32}) {
    index.fill(random, 0).set({2}, bad);
    const TensorView from = x.on(device()), at = index.on(device());
    const auto refuses = [&](const auto& call) {
      return fails_with(Error::Kind::value,
                        concat("indices holds ", bad, ", which is out of range"), [&] {
                          call();
                          synchronize(device());
                        });
    };
    EXPECT_TRUE(refuses([&] { run_into<ops::Take>(out, {from, {at}, {4}, bad != -1}); }));
    EXPECT_TRUE(refuses(
        [&] { run_into<ops::Put>(out, {from, {at}, {4}, from, PutKind::sum, bad != -1}); }));
  }
}

VICINO_ON_EACH_DEVICE(GeneralBadIndex, 1);

TEST(GeneralOperators, RefuseBadArguments) {
  const TensorView x = described({2, 3, 4, 5});
  const auto refuses = [](const char* text, const auto& call) {
    EXPECT_TRUE(fails_with(Error::Kind::value, text, call)) << text;
  };
  refuses("axis 3 twice", [&] { ops::Reduction({x, {3, -1}}); });
  refuses("no maximum", [&] { ops::Reduction({described({0, 3}), {0}, ReduceKind::max}); });
  refuses("the limit is 2147483647", [&] { ops::Reduction({described({2, 1 << 30}), {0}}); });
  refuses("axis is 4", [&] { ops::Softmax({x, 4}); });
  refuses("weight has shape (4,)", [&] { ops::LayerNorm({x, described({4})}); });
  refuses("output_size is 5", [&] { ops::Pool2d({.x = x, .output_size = {5, 5}}); });
  refuses("align_corners", [&] { ops::Upsample2d({x, UpsampleKind::nearest, {8, 8}, true}); });
  refuses("k is 6", [&] { ops::TopK({x, 6}); });
  refuses("index 0 is absent", [&] { ops::Take({x, {std::nullopt}, {3}}); });
  refuses("values has shape", [&] { ops::Put({x, {std::nullopt}, {2}, described({2})}); });
}

TEST_P(Compile, GeneralOperators) {
  const auto [arch, type] = GetParam();
  const auto compiles = [&, arch = arch](const Operator& call) {
    expect_compiles(call.plan(limits_of(arch)));
  };
  const TensorView x = described({2, 8, 8, 64}, type), index = described({2}, DType::int64);
  compiles(ops::Reduction({x, {1}, ReduceKind::max}));
  compiles(ops::LayerNorm({x, described({64})}));
  compiles(ops::ResidualNorm({described({2, 64}, type), described({2, 64}, type)}));
  const TensorView rows = described({2, 64}, type);
  if (type != DType::float64)
    compiles(ops::ResidualNormGradient({rows, rows, rows, described({64}, type)}));
  compiles(ops::Pool2d({.x = x, .size = {2, 2}, .output_size = {4, 4}}));
  compiles(ops::TopK({x, 3}));
  compiles(ops::Put({x, {index}, {2}, x, PutKind::sum}));
}

}  // namespace
}  // namespace vicino::test
