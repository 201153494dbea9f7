#include <algorithm>
#include <utility>

#include "engine/operators.hpp"
#include "network/file.hpp"

namespace vicino::network {
namespace {

using namespace engine;

constexpr double most_elements = 0x1p36;  // of one value, at the examples' sizes

void check_place(int id, std::size_t count, const char* what) {
  if (id < 0 || std::cmp_greater_equal(id, count))
    fail_value("it names ", what, ' ', id, ", of ", count);
}

void check_sizes_in(const Argument& argument, const Graph& graph) {
  if (const auto* size = argument.find<Size>())
    check_place(size->id, graph.formulas.size(), "size");
  if (const auto* items = argument.find<std::vector<Argument>>()) {
    for (const Argument& item : *items) check_sizes_in(item, graph);
  }
}

void check_sizes(const Contents& contents) {
  const Graph& graph = contents.graph;
  for (std::size_t number = 0; number < graph.formulas.size(); ++number) {
    const auto& [kind, symbol, left, right] = graph.formulas[number];
    if (kind == Formula::Kind::symbol && (symbol < 0 || symbol >= std::ssize(graph.symbols)))
      fail_value("it names symbol ", symbol, ", of ", graph.symbols.size());
    if (kind <= Formula::Kind::symbol) continue;
    for (const Size size : {left, right}) check_place(size.id, number, "size");
  }
  for (const Condition& condition : contents.conditions)
    check_place(condition.margin.id, graph.formulas.size(), "size");
  for (const Symbol& symbol : graph.symbols) {
    if (symbol.least > symbol.most) fail_value("a symbol has an empty range");
  }
  for (const std::vector<std::int64_t>* symbols :
       {&contents.example_sizes, &contents.sample_sizes}) {
    const std::vector<std::int64_t> sizes = evaluate(graph, *symbols);
    for (const ValueType& value : graph.values) {
      double elements = 1;
      for (const Size size : value.shape.value_or(Shape{})) {
        check_place(size.id, sizes.size(), "size");
        elements *= std::max(static_cast<double>(sizes[size.id]), 1.0);
        if (sizes[size.id] < 0 || elements > most_elements)
          fail_value("a value has an impossible shape");
      }
    }
  }
}

const TensorView& tensor_named(const Contents& contents, const std::string& name, DType dtype) {
  const auto found = contents.tensors.find(name);
  if (found == contents.tensors.end() || found->second.dtype != dtype)
    fail_value("it lacks the tensor ", name, ", of ", dtype);
  return found->second;
}

void check_node(const Graph& graph, const Node& node, const std::vector<const Node*>& writers) {
  const OperatorEntry* entry = find_operator(node.op);
  if (entry == nullptr && !is_engines_own(node.op))
    fail_value("this Vicino has no operator \"", node.op, "\"; a later one may have written it");
  if (node.outputs.empty() || std::ssize(node.outputs) > (entry != nullptr ? max_outputs : 1))
    fail_value("a node has ", node.outputs.size(), " outputs");
  for (const auto& [name, argument] : node.arguments) check_sizes_in(argument, graph);
  if (node.op == "count") check_place(node.integer("symbol"), graph.symbols.size(), "symbol");
  if (node.op == "count" &&
      (graph.dtype(node.outputs[0]) != DType::int32 || !graph.shape(node.outputs[0]).empty()))
    fail_value("a count is not one int32");
  if (entry == nullptr && node.op != "count") {
    const std::vector<Value> parts =
        node.op == "concatenate" ? node.reads() : std::vector{node.value("x")};
    const auto is_alike = [&](Value part) {
      return graph.dtype(part) == graph.dtype(node.outputs[0]);
    };
    if (!std::ranges::all_of(parts, is_alike))
      fail_value("a node of the kind ", node.op, " changes a type");
  }
  if (node.finds && (entry == nullptr || !entry->has("capacity") || node.outputs.size() < 2 ||
                     graph.row_set(node.outputs[0]) != node.finds))
    fail_value("a node finds rows that it does not have");
  // Kernels trust the rows that these tables name.
  for (const char* table : {"written", "read"}) {
    const Value* value = node[table].find<Value>();
    if (value != nullptr &&
        (writers[value->id] == nullptr || writers[value->id]->op != "site_pairs"))
      fail_value("a sparse layer has no kernel map");
  }
}

}  // namespace

void check(const Contents& contents) {
  const Graph& graph = contents.graph;
  check_sizes(contents);
  std::vector<bool> is_written(graph.values.size());
  std::vector<const Node*> writers(graph.values.size());
  const auto write = [&](Value value) {
    check_place(value.id, is_written.size(), "value");
    if (is_written[value.id]) fail_value("value ", value.id, " is written twice");
    is_written[value.id] = true;
  };
  const auto read = [&](Value value) {
    check_place(value.id, is_written.size(), "value");
    if (!is_written[value.id]) fail_value("value ", value.id, " is read before it is written");
  };
  std::vector<bool> is_given(graph.symbols.size());
  for (int number = 0; const auto& [value, is_weight, name] : graph.inputs) {
    write(value);
    const Shape& shape = graph.shape(value);
    for (const Size size : shape) {
      if (const auto symbol = graph.symbol(size)) is_given[*symbol] = true;
    }
    const TensorView& tensor =
        tensor_named(contents, is_weight ? name : concat("sample.", number++), graph.dtype(value));
    const auto is_stored = [&](Size size, std::int64_t stored) {
      return graph.constant(size) == stored;
    };
    if (is_weight &&
        !std::ranges::equal(shape, std::span(tensor.shape).first(tensor.rank), is_stored))
      fail_value("the weight ", name, " has another shape than its graph says");
  }
  for (const Node& node : graph.nodes) {
    std::ranges::for_each(node.reads(), read);
    std::ranges::for_each(node.outputs, write);
    check_node(graph, node, writers);
    for (const Value value : node.outputs) writers[value.id] = &node;
    if (node.finds) is_given[*node.finds] = true;
  }
  if (std::ranges::count(is_given, false) > 0)
    fail_value("no input and no node gives one of its sizes");
  for (int number = 0; const Graph::Output& output : graph.outputs) {
    read(output.value);
    (void)graph.shape(output.value);
    tensor_named(contents, concat("result.", number++), DType::float64);
  }
}

}  // namespace vicino::network
