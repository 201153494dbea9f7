#include "ops/pointwise/formula.hpp"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "base/fail.hpp"
#include "base/tensor.hpp"

namespace vicino::ops {
namespace {

using namespace kernels;

u64 bits_of(double number, DType type) {
  u64 bits = 0;
  const auto keep = [&](auto value) { std::memcpy(&bits, &value, sizeof(value)); };
  // int64's largest value has no double, and arrives as 2^63.
  i64 whole = extreme_value<i64>(number > 0);
  if (std::abs(number) < 0x1p63) whole = static_cast<i64>(number);
  switch (computed_type(kernel_type(type))) {
    case Type::float32: keep(static_cast<float>(number)); break;
    case Type::float64: keep(number); break;
    case Type::int64: keep(whole); break;
    default: keep(type == DType::boolean ? int{number != 0} : static_cast<int>(whole));
  }
  return bits;
}

int track_of(const Instruction& leaf, std::vector<Instruction>& leaves) {
  const auto found = std::ranges::find_if(leaves, [&](const Instruction& other) {
    return other.code == leaf.code && other.which == leaf.which;
  });
  const int track = 1 + static_cast<int>(found - leaves.begin());
  if (found == leaves.end()) {
    leaves.push_back(leaf);
  } else if (leaf.code == Code::operand && found->type != leaf.type) {
    fail_type("expression reads operand ", leaf.which, " as both ", found->type, " and ",
              leaf.type);
  }
  return track;
}

Formula translate(const Expression& expression) {
  Formula formula;
  for (const Instruction& instruction : expression) {
    Step step{instruction.code, kernel_type(instruction.type), {}};
    std::copy_n(instruction.inputs.begin(), input_count(step.code), step.inputs);
    if (step.code == Code::operand || step.code == Code::index) {
      step.inputs[0] = track_of(instruction, formula.leaves);
    } else if (step.code == Code::number) {
      step.inputs[0] = static_cast<int>(formula.numbers.size());
      formula.numbers.push_back(bits_of(instruction.number, instruction.type));
    } else if (step.code == Code::size) {
      step.inputs[0] = instruction.which;
      formula.sizes = std::max(formula.sizes, instruction.which + 1);
    } else if (step.code == Code::bit_not && step.type == Type::boolean) {
      step.code = Code::logical_not;
    }
    formula.steps.push_back(step);
  }
  return formula;
}

}  // namespace

std::shared_ptr<const Formula> formula_of(const std::string& text) {
  constexpr std::size_t most_kept = 4096;  // a text's numbers may differ in every call
  static std::mutex mutex;
  static auto& known = *new std::unordered_map<std::string, std::shared_ptr<const Formula>>;
  const std::lock_guard lock(mutex);
  if (const auto found = known.find(text); found != known.end()) return found->second;
  auto formula = std::make_shared<const Formula>(translate(parse_expression(text)));
  if (known.size() == most_kept) known.clear();
  return known[text] = formula;
}

}  // namespace vicino::ops
