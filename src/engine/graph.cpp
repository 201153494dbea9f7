#include "engine/graph.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace vicino::engine {
namespace {

template <class Visit>
void for_each_value(const Argument& argument, const Visit& visit) {
  if (const auto* value = argument.find<Value>()) visit(*value);
  if (const auto* items = argument.find<std::vector<Argument>>()) {
    for (const Argument& item : *items) for_each_value(item, visit);
  }
}

// Division rounds down, as in Python.
std::int64_t apply(Formula::Kind kind, std::int64_t a, std::int64_t b) {
  using enum Formula::Kind;
  if (a == unknown || b == unknown) return unknown;
  if (kind == max) return std::max(a, b);
  if (kind == min) return std::min(a, b);
  std::int64_t result = 0;
  if (kind == add || kind == mul) {
    if (kind == add ? __builtin_add_overflow(a, b, &result) : __builtin_mul_overflow(a, b, &result))
      fail_value("a size of the graph overflows, for ", a, " and ", b);
    return result;
  }
  if (b == 0) fail_value("a size of the graph is divided by 0");
  result = a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
  return kind == floor_div ? result : a - result * b;
}

}  // namespace

void Argument::wrong_kind() { fail_type("an argument of a node is missing, or of the wrong kind"); }

const Argument& Node::operator[](std::string_view name) const {
  static const Argument none;
  const auto found = arguments.find(name);
  return found == arguments.end() ? none : found->second;
}

int Node::integer(std::string_view name) const {
  return static_cast<int>((*this)[name].as<std::int64_t>());
}

std::vector<Value> Node::reads() const {
  std::vector<Value> found;
  for (const auto& [name, argument] : arguments)
    for_each_value(argument, [&](Value value) { found.push_back(value); });
  return found;
}

void Node::replace(Value old, Value by) {
  for (auto& [name, argument] : arguments) {
    for_each_value(argument, [&](const Value& value) {
      if (value == old) const_cast<Value&>(value) = by;
    });
  }
}

Size Graph::size(const Formula& formula) {
  const auto found = std::ranges::find(formulas, formula);
  const Size size{static_cast<int>(found - formulas.begin())};
  if (found == formulas.end()) formulas.push_back(formula);
  return size;
}

Value Graph::add_value(DType dtype, std::optional<Shape> shape) {
  if (shape && shape->size() > TensorView::max_rank)
    fail_value("a value has ", shape->size(), " axes; the limit is ", TensorView::max_rank);
  values.push_back({dtype, std::move(shape)});
  return {static_cast<int>(values.size()) - 1};
}

Value Graph::add(Node node, DType dtype, Shape shape) {
  node.outputs = {add_value(dtype, std::move(shape))};
  return nodes.emplace_back(std::move(node)).outputs[0];
}

const Shape& Graph::shape(Value value) const {
  const std::optional<Shape>& found = values.at(value.id).shape;
  if (!found) fail_value("a kernel map is used as a plain tensor");
  return *found;
}

std::optional<std::int64_t> Graph::constant(Size size) const {
  const Formula& formula = formulas.at(size.id);
  return formula.kind == Formula::Kind::number ? std::optional(formula.number) : std::nullopt;
}

std::optional<int> Graph::symbol(Size size) const {
  const Formula& formula = formulas.at(size.id);
  if (formula.kind != Formula::Kind::symbol) return std::nullopt;
  return static_cast<int>(formula.number);
}

std::optional<int> Graph::row_set(Value value) const {
  const std::optional<Shape>& sizes = values.at(value.id).shape;
  if (!sizes || sizes->empty()) return std::nullopt;
  const std::optional<int> found = symbol(sizes->front());
  return found && symbols.at(*found).padded ? found : std::nullopt;
}

DType dtype_named(std::string_view name) {
  static const auto names = [] {
    std::array<std::string, static_cast<int>(DType::boolean) + 1> all;
    for (int number = 0; std::string& one : all) one = concat(DType{number++});
    return all;
  }();
  const auto* found = std::ranges::find(names, name);
  if (found == names.end()) fail_type("Vicino has no type ", name);
  return static_cast<DType>(found - names.begin());
}

std::vector<std::int64_t> evaluate(const Graph& graph, std::span<const std::int64_t> symbols) {
  std::vector<std::int64_t> sizes;
  sizes.reserve(graph.formulas.size());
  for (const auto& [kind, number, left, right] : graph.formulas) {
    if (kind == Formula::Kind::number || kind == Formula::Kind::symbol) {
      sizes.push_back(kind == Formula::Kind::number ? number : symbols[number]);
    } else {
      sizes.push_back(apply(kind, sizes.at(left.id), sizes.at(right.id)));
    }
  }
  return sizes;
}

}  // namespace vicino::engine
