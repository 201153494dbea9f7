// Pointwise expressions: each code against its definition, and each kind of layout.
#include "ops/pointwise/pointwise.hpp"

#include <cmath>
#include <map>

#include "compile.hpp"
#include "strided_array.hpp"

namespace vicino::test {
namespace {

using Layout = Array::Layout;
using Definition = Number (*)(Number, Number);
using Definitions = std::map<std::string, Definition>;

#define VICINO_DEFINE(code, result) \
  {#code, []([[maybe_unused]] Number a, [[maybe_unused]] Number b) -> Number { return result; }}

Number python_remainder(Number a, Number b) {
  const Number rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

std::int64_t whole(Number a) { return static_cast<std::int64_t>(a); }

Definitions definitions_for(DType type) {
  Definitions all{VICINO_DEFINE(add, a + b),
                  VICINO_DEFINE(mul, a * b),
                  VICINO_DEFINE(maximum, a != a || a > b ? a : b),
                  VICINO_DEFINE(minimum, a != a || a < b ? a : b),
                  VICINO_DEFINE(equal, a == b),
                  VICINO_DEFINE(not_equal, a != b),
                  VICINO_DEFINE(less, a < b),
                  VICINO_DEFINE(less_equal, a <= b)};
  if (!is_floating(type)) {
    all.insert({VICINO_DEFINE(bit_and, whole(a) & whole(b)),
                VICINO_DEFINE(bit_or, whole(a) | whole(b)),
                VICINO_DEFINE(bit_xor, whole(a) ^ whole(b)), VICINO_DEFINE(logical_not, a == 0)});
  }
  if (type == DType::boolean) {
    all.insert(VICINO_DEFINE(bit_not, a == 0));
    return all;
  }
  all.insert({VICINO_DEFINE(sub, a - b), VICINO_DEFINE(neg, -a), VICINO_DEFINE(abs, std::abs(a)),
              VICINO_DEFINE(sign, (a > 0) - (a < 0)), VICINO_DEFINE(relu, a < 0 ? 0 : a),
              VICINO_DEFINE(floor, std::floor(a)), VICINO_DEFINE(ceil, std::ceil(a)),
              VICINO_DEFINE(round, std::rint(a)), VICINO_DEFINE(trunc, std::trunc(a))});
  if (!is_floating(type)) {
    all.insert({VICINO_DEFINE(bit_not, ~whole(a)),
                VICINO_DEFINE(floor_div, b == 0 ? 0 : std::floor(a / b)),
                VICINO_DEFINE(trunc_div, b == 0 ? 0 : std::trunc(a / b)),
                VICINO_DEFINE(remainder, b == 0 ? 0 : python_remainder(a, b)),
                VICINO_DEFINE(fmod, b == 0 ? 0 : std::fmod(a, b)),
                VICINO_DEFINE(pow, a == 0 && b < 0 ? 0 : std::trunc(std::pow(a, b))),
                VICINO_DEFINE(shift_left, b < 0 || b > 63 ? 0 : a * std::exp2(b)),
                VICINO_DEFINE(shift_right, std::floor(a / std::exp2(b < 0 ? 63 : b)))});
    return all;
  }
  all.insert(
      {VICINO_DEFINE(div, a / b),
       VICINO_DEFINE(trunc_div, std::trunc(a / b)),
       VICINO_DEFINE(
           floor_div,
           b == 0 ? a / b : std::rint((a - std::fmod(a, b)) / b) - (std::fmod(a, b) * b < 0)),
       VICINO_DEFINE(remainder, python_remainder(a, b)),
       VICINO_DEFINE(fmod, std::fmod(a, b)),
       VICINO_DEFINE(pow, std::pow(a, b)),
       VICINO_DEFINE(atan2, std::atan2(a, b)),
       VICINO_DEFINE(sqrt, std::sqrt(a)),
       VICINO_DEFINE(rsqrt, 1 / std::sqrt(a)),
       VICINO_DEFINE(exp, std::exp(a)),
       VICINO_DEFINE(expm1, std::expm1(a)),
       VICINO_DEFINE(log, std::log(a)),
       VICINO_DEFINE(log1p, std::log1p(a)),
       VICINO_DEFINE(log2, std::log2(a)),
       VICINO_DEFINE(sin, std::sin(a)),
       VICINO_DEFINE(cos, std::cos(a)),
       VICINO_DEFINE(tanh, std::tanh(a)),
       VICINO_DEFINE(erf, std::erf(a)),
       VICINO_DEFINE(sigmoid, 1 / (1 + std::exp(-a))),
       VICINO_DEFINE(silu, a / (1 + std::exp(-a))),
       VICINO_DEFINE(gelu, a / 2 * (1 + std::erf(a / std::sqrt(2.L)))),
       VICINO_DEFINE(gelu_tanh,
                     a / 2 * (1 + std::tanh(std::sqrt(2 / M_PIl) * (a + 0.044715L * a * a * a)))),
       VICINO_DEFINE(hardswish, a * std::clamp<Number>(a + 3, 0, 6) / 6),
       VICINO_DEFINE(hardsigmoid, std::clamp<Number>(a + 3, 0, 6) / 6)});
  return all;
}

// "TYPE CODE 0 1", or as many inputs as the code has, with the type that it gives.
std::string instruction_for(const std::string& code, DType type) {
  for (const DType result : {type, DType::boolean}) {
    for (const char* inputs : {" 0 1", " 0"}) {
      const std::string text = concat(result, ' ', code, inputs);
      try {
        ops::parse_expression(concat(type, " operand 0; ", type, " operand 1; ", text));
        return text;
      } catch (const Error&) {
        continue;
      }
    }
  }
  return code;
}

// Each expression computes several codes, and the row of the output selects one. So a GPU compiles
// few kernels.
std::string selecting(const std::vector<std::string>& codes, DType type) {
  std::string text = concat(type, " operand 0; ", type, " operand 1; int32 index 0");
  for (int row = 0, next = 3; row < std::ssize(codes); ++row, next += 5) {
    text += concat("; ", instruction_for(codes[row], type), "; ", type, " cast ", next,
                   "; int32 number ", row, "; bool equal 2 ", next + 2, "; ", type, " where ",
                   next + 3, ' ', next + 1, ' ', next - 1 - int{row == 0});
  }
  return text;
}

class PointwiseCodes : public General {};

TEST_P(PointwiseCodes, MatchTheirDefinitions) {
  const auto type = static_cast<DType>(kind());
  const bool is_unsigned = type == DType::uint8 || type == DType::uint16;
  constexpr int columns = 1003;
  Random random(kind());
  Array a(random, type, {columns}, Layout::dense), b(random, type, {columns}, Layout::dense);
  a.fill(random, is_unsigned ? 5 : 10, is_unsigned ? 5 : 0);
  b.fill(random, 4, is_unsigned ? 4 : 0);
  if (is_floating(type)) {
    for (int i = 0; i < 600; ++i)
      a.set({i}, i < 50 ? (i - 25) / 2. : a.at({i}) * std::exp2(random.below(28) - 16));
    for (int i = 0; i < 600; ++i) b.set({i}, std::round(b.at({i})) / 2);
    a.add_specials(random, 10);
    b.add_specials(random, 10);
  }
  const Definitions definitions = definitions_for(type);
  for (auto next = definitions.begin(); next != definitions.end();) {
    std::vector<std::string> codes;
    for (; next != definitions.end() && codes.size() < 12; ++next) codes.push_back(next->first);
    SCOPED_TRACE(testing::PrintToString(codes));
    Array out(random, type, {std::ssize(codes), columns}, Layout::any);
    run_into<ops::Pointwise>(out,
                             {{a.on(device()), b.on(device())}, selecting(codes, type), out.shape});
    // A result may be off by a few units in the last place. Some are differences of terms near 1.
    out.expect(
        [&](const Shape& place) {
          return definitions.at(codes[place[0]])(a.at(place), b.at(place));
        },
        is_floating(type) ? ulp_of(type) * (size_of(type) == 2 ? 1 : 4) : 0);
  }
}

VICINO_ON_EACH_DEVICE(PointwiseCodes, 10);

// The CPU has its own functions for float32.
TEST(Pointwise, FunctionsKeepTheirRelativeAccuracyOverAllFloats) {
  Random random(0);
  Array x(random, DType::float32, {20000}, Layout::dense);
  for_each_place(x.shape, [&](const Shape& place) {
    x.set(place, random.uniform() *
                     std::exp2(place[0] % 2 == 0 ? random.below(277) - 149 : random.below(10) - 2));
  });
  const Definitions definitions = definitions_for(DType::float32);
  for (const char* code : {"exp", "expm1", "log", "log1p", "log2", "tanh", "erf", "sqrt", "round",
                           "floor", "sin", "cos"}) {
    SCOPED_TRACE(code);
    Array out(random, DType::float32, x.shape, Layout::dense);
    run(ops::Pointwise({{x.on({})},
                        concat("float32 operand 0; float32 ", code, " 0"),
                        x.shape,
                        {},
                        {out.on({})}}),
        {});
    out.expect([&](const Shape& place) { return definitions.at(code)(x.at(place), 0); },
               4 * 0x1p-23, 0x1p-126);
  }
}

struct LayoutCase {
  Shape shape, other;
  Layout x, out;
};

const std::vector<LayoutCase>& layout_cases() {
  static const std::vector<LayoutCase> cases{
      {{4099}, {}, Layout::dense, Layout::dense},
      {{2, 24, 9, 7}, {2, 24, 1, 1}, Layout::channels_last, Layout::sliced},
      {{2, 5, 7, 7}, {2, 5, 1, 1}, Layout::dense, Layout::dense},
      {{1001, 3}, {3}, Layout::dense, Layout::dense},
      {{2, 40, 9, 5}, {9, 1}, Layout::dense, Layout::channels_last},
      {{2, 19, 7, 7}, {19, 7, 7}, Layout::channels_last, Layout::dense},
      {{3, 2, 4, 3, 5, 4}, {2, 1, 3, 1, 4}, Layout::any, Layout::any},
      {{70, 1100}, {70, 1}, Layout::any, Layout::any},
      {{}, {}, Layout::dense, Layout::dense},
      {{3, 0, 2}, {2}, Layout::any, Layout::dense}};
  return cases;
}

class PointwiseLayouts : public General {};

// A cast, a broadcast operand, a coordinate and a size.
TEST_P(PointwiseLayouts, ReachEachElement) {
  for_each_seed([](Random& random) {
    const LayoutCase& test = layout_cases()[kind()];
    const DType from = any_type(random), to = any_type(random);
    Array x(random, from, test.shape, test.x), other(random, to, test.other, test.x);
    Array out(random, to, test.shape, test.out);
    x.fill(random, 60, 60);
    other.fill(random, 60, 60);
    const int axis = random.below(std::max<int>(1, test.shape.size()));
    const std::string text =
        concat(from, " operand 0; ", to, " cast 0; ", to, " operand 1; int64 ",
               test.shape.empty() ? "number " : "index ", axis,
               "; int64 size 1; int64 remainder 3 4; bool cast 5; ", to, " where 6 1 2");
    SCOPED_TRACE(text);
    run_into<ops::Pointwise>(out, {{x.on(device()), other.on(device())}, text, test.shape, {0, 3}});
    out.expect([&](const Shape& place) {
      return !place.empty() && place[axis] % 3 != 0 ? x.at(place) : other.at(place);
    });
  });
}

VICINO_ON_EACH_DEVICE(PointwiseLayouts, 10);

class PointwiseRounding : public General {};

TEST_P(PointwiseRounding, HappensOnlyInCasts) {
  Random random(0);
  const auto expect = [&](const std::string& text, DType type, Number value) {
    Array out(random, type, {9}, Layout::dense);
    run_into<ops::Pointwise>(out, {{}, text, out.shape});
    out.expect([&](const Shape&) { return value; });
  };
  expect("float16 number 2049; float16 cast 0; float16 sub 0 1", DType::float16, 1);
  expect("uint8 number 200; uint8 add 0 0; int32 cast 1", DType::int32, 144);
  expect("int64 number -9223372036854775808; int64 number -1; int64 floor_div 0 1", DType::int64,
         -0x1p63L);
}

VICINO_ON_EACH_DEVICE(PointwiseRounding, 1);

TEST(Pointwise, TextRoundTrips) {
  const std::string text =
      "float64 number 0.1; float64 number -inf; float64 number nan; float64 number 5e-324; "
      "int64 index 2; int64 size 7; bool less 4 5; float64 operand 3; float64 where 6 0 7";
  EXPECT_EQ(ops::text_of(ops::parse_expression(text)), text);
}

TEST(Pointwise, RefusesBadExpressions) {
  for (const auto& [text, message] :
       {std::pair{"", "0 instructions"},
        {"float32 fast 0", "fast is not a code"},
        {"float32 neg 0", "must be at least 0, and below 0"},
        {"int32 number 1; int32 div 0 0", "not defined for int32"},
        {"int32 number 1; int64 number 1; int64 add 0 1", "need a cast"},
        {"int32 number 1; int32 less 0 0", "its result is bool"},
        {"int32 size 0", "the number of sizes"},
        {"int32 index 1", "axis of the expression's index"},
        {"int32 operand 0", "the expression's operand"}}) {
    EXPECT_TRUE(fails_with(Error::Kind::value, message, [text = text] {
      ops::Pointwise({{}, text, {2}});
    })) << text;
  }
  EXPECT_TRUE(fails_with(Error::Kind::value, "does not broadcast",
                         [] { ops::Pointwise({{described({3})}, "float32 operand 0", {2}}); }));
}

TEST(Pointwise, KeepsTheMemoryOrderOfItsLargestOperand) {
  TensorView image = described({2, 8, 3, 5});
  image.strides = {240, 1, 80, 16};
  const ops::Pointwise call({{described({8, 1, 1}), image}, "float32 operand 1", {2, 8, 3, 5}});
  EXPECT_EQ(call.outputs[0].strides, (ops::Strides{120, 1, 40, 8}));
}

TEST(Pointwise, SplitsWhatA32BitOffsetCannotReach) {
  const ops::Pointwise call({{described({5, 1 << 30})}, "float32 operand 0", {5, 1 << 30}});
  const Prepared plan = call.plan(limits_of(90));
  std::int64_t next = 0;
  for (const Launch* launch : plan.launches()) {
    Launch::Params bytes;
    launch->write_params({}, {}, bytes);
    const auto& params = *reinterpret_cast<const kernels::PointwiseParams*>(&bytes);
    EXPECT_EQ(params.starts[0], 4 * next);
    next += params.count;
  }
  EXPECT_EQ(next, std::int64_t{5} << 30);
}

TEST_P(Compile, Pointwise) {
  const auto [arch, type] = GetParam();
  const TensorView x = described({64}, type);
  expect_compiles(ops::Pointwise({{x, x}, selecting({"gelu", "maximum", "silu"}, type), {3, 64}})
                      .plan(limits_of(arch)));
}

}  // namespace
}  // namespace vicino::test
