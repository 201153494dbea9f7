#include "ops/pointwise/expression.hpp"

#include <algorithm>
#include <charconv>
#include <memory>

#include "base/fail.hpp"
#include "base/tensor.hpp"

namespace vicino::ops {
namespace {

using kernels::Code;
using Words = std::vector<std::string_view>;

Words split(std::string_view text, std::string_view separators) {
  Words words;
  for (std::size_t end = 0, start = 0;
       (start = text.find_first_not_of(separators, end)) != text.npos;) {
    end = text.find_first_of(separators, start);
    words.push_back(text.substr(start, end - start));
  }
  return words;
}

// Both lists are kept until exit, when other threads may still call.
const Words& code_names() {
  static const auto& names = *new Words(
      with_names(Code{}, [](const char*, const char* list) { return split(list, ", "); }));
  return names;
}

const std::vector<std::string>& type_names() {
  static const auto& names = *[] {
    auto* list = new std::vector<std::string>;
    for (int i = 0; i <= static_cast<int>(DType::boolean); ++i)
      list->push_back(concat(static_cast<DType>(i)));
    return list;
  }();
  return names;
}

// Reads the instruction that follows `earlier`.
struct InstructionParser {
  std::string_view text;
  const Expression& earlier;

  template <class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    fail_value("expression has \"", text.substr(text.starts_with(' ') ? 1 : 0),
               "\" as instruction ", earlier.size(), "; ", parts...);
  }

  template <class Enum>
  Enum named(std::string_view word, const auto& names, const char* what) const {
    const auto found = std::find(names.begin(), names.end(), word);
    if (found == names.end()) fail(word, " is not ", what);
    return static_cast<Enum>(found - names.begin());
  }

  template <class Number>
  Number number(std::string_view word) const {
    Number value{};
    const char* end = std::to_address(word.end());
    const auto [stop, error] = std::from_chars(std::to_address(word.begin()), end, value);
    if (error != std::errc{} || stop != end) fail(word, " is not a number of the kind needed");
    return value;
  }

  int below(std::string_view word, int count) const {
    const int value = number<int>(word);
    if (value < 0 || value >= count) fail(word, " must be at least 0, and below ", count);
    return value;
  }

  void check_types(const Instruction& instruction) const {
    const Code code = instruction.code;
    const auto input = [&](int i) { return earlier[instruction.inputs[i]].type; };
    const int count = input_count(code);
    if (count == 0 || code == Code::cast) return;
    const DType type = input(count - 1);
    if (code == Code::where && input(0) != DType::boolean) fail("its condition must be bool");
    if (count > 1 && input(count - 2) != type)
      fail("its inputs are ", input(count - 2), " and ", type, ", and need a cast to one type");
    if (!accepts(code, kernel_type(type))) fail("it is not defined for ", type);
    if (const DType result = compares(code) ? DType::boolean : type; instruction.type != result)
      fail("its result is ", result);
  }

  Instruction parse() const {
    const Words words = split(text, " ");
    if (words.size() < 2) fail("an instruction is a type, a code and its arguments");
    Instruction result{named<Code>(words[1], code_names(), "a code"),
                       named<DType>(words[0], type_names(), "a type")};
    const int inputs = input_count(result.code);
    if (std::ssize(words) != 2 + std::max(inputs, 1))
      fail("the number of its arguments must be ", std::max(inputs, 1));
    for (int i = 0; i < inputs; ++i)
      result.inputs[i] = below(words[2 + i], static_cast<int>(earlier.size()));
    if (result.code == Code::number) result.number = number<double>(words[2]);
    if (result.code == Code::operand) result.which = below(words[2], max_operands);
    if (result.code == Code::size) result.which = below(words[2], max_sizes);
    if (result.code == Code::index) result.which = below(words[2], TensorView::max_rank);
    check_types(result);
    return result;
  }
};

}  // namespace

Expression parse_expression(std::string_view text) {
  const Words parts = split(text, ";");
  if (parts.empty() || parts.size() > max_instructions) {
    fail_value("expression has ", parts.size(), " instructions; it must have from 1 to ",
               max_instructions);
  }
  Expression expression;
  for (const std::string_view part : parts)
    expression.push_back(InstructionParser{part, expression}.parse());
  const auto numbers = std::ranges::count(expression, Code::number, &Instruction::code);
  if (numbers > max_numbers)
    fail_value("expression has ", numbers, " numbers; the limit is ", max_numbers);
  return expression;
}

std::string text_of(const Expression& expression) {
  std::string text;
  for (const auto& [code, type, inputs, which, number] : expression) {
    text.append(text.empty() ? "" : "; ").append(type_names().at(static_cast<int>(type)));
    text.append(" ").append(code_names().at(static_cast<int>(code)));
    const auto add = [&](auto value) {
      char digits[32];
      text.append(" ").append(digits, std::to_chars(digits, std::end(digits), value).ptr);
    };
    if (code == Code::number) {
      add(number);
    } else if (input_count(code) == 0) {
      add(which);
    }
    for (int i = 0; i < input_count(code); ++i) add(inputs[i]);
  }
  return text;
}

}  // namespace vicino::ops
