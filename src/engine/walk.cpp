#include "engine/walk.hpp"

#include <algorithm>

namespace vicino::engine {
namespace {

void check_like_graphs(const TensorView& made, const TensorView& needed) {
  if (has_type_and_shape(made, needed)) return;
  fail_value("it gives ", made.dtype, ' ', shape_of(made), ", where the graph has ", needed.dtype,
             ' ', shape_of(needed));
}

// Kernels store 16 bytes at a time.
bool is_aligned(const TensorView& part) {
  const Order order = order_of(part);
  return std::bit_cast<std::uintptr_t>(part.data) % 16 == 0 &&
         std::all_of(order.begin(), order.end() - 1, [&](int axis) {
           return part.shape[axis] == 1 || part.strides[axis] * size_of(part.dtype) % 16 == 0;
         });
}

}  // namespace

const std::string& copying(DType dtype) {
  static const auto& all = *new std::vector<std::string>([] {
    std::vector<std::string> texts;
    for (int type = 0; DType{type} <= DType::boolean; ++type)
      texts.push_back(concat(DType{type}, " operand 0"));
    return texts;
  }());
  return all.at(static_cast<std::size_t>(dtype));
}

Walk::Walk(const Program& program, std::vector<std::int64_t> symbols)
    : program_(program),
      graph_(program.graph),
      symbols_(std::move(symbols)),
      sizes_(evaluate(graph_, symbols_)),
      views_(graph_.values.size()),
      owners_(graph_.values.size()),
      is_placed_(graph_.values.size()) {}

void Walk::visit_all() {
  for (int number = 0; number < std::ssize(graph_.nodes); ++number) {
    const Node& node = graph_.nodes[number];
    const std::size_t first_made = owners_.size();
    const auto refusal = [&](const std::exception& error) {
      return Refusal(
          concat(node.op, node.module.empty() ? "" : " in ", node.module, ": ", error.what()));
    };
    try {
      visit(node);
    } catch (const Refusal&) {
      throw;
    } catch (const Error& error) {
      if (error.kind() == Error::Kind::runtime) throw;
      throw refusal(error);
    } catch (const std::out_of_range& error) {  // a node names an axis that its value lacks
      throw refusal(error);
    }
    std::fill(owners_.begin() + first_made, owners_.end(), nullptr);
    for (const std::vector<Value>& values : {node.reads(), node.outputs}) {
      for (const Value value : values) {
        const std::vector<int>& readers = program_.uses.readers(value);
        if (!program_.uses.is_output(value) && (readers.empty() || readers.back() == number))
          owners_[value.id] = nullptr;
      }
    }
  }
}

void Walk::visit(const Node& node) {
  if (const OperatorEntry* entry = find_operator(node.op)) {
    visit_operator(node, *entry);
  } else if (node.op == "concatenate") {
    visit_concatenation(node);
  } else if (node.op == "count") {
    count_rows(node.outputs.at(0), node.integer("symbol"));
  } else {
    visit_view(node);
  }
}

void Walk::visit_view(const Node& node) {
  Value x = node.value("x");
  const Value out = node.outputs.at(0);
  const TensorView like = layout_of(out);
  if (node.op == "reshape") {
    if (!reshaped(views_[x.id], like)) x = dense_copy(x, row_major(views_[x.id].rank));
    views_[out.id] = reshaped(views_[x.id], like).value_or(like);
  } else if (node.op == "permute") {
    views_[out.id] = permuted(views_[x.id], axes_of(node));
  } else if (node.op == "expand") {
    views_[out.id] = expanded(views_[x.id], like);
  } else if (node.op == "slice") {
    const int axis = node.integer("axis");
    const std::int64_t start = Bindings{sizes_, {}}.integer(node["start"]);
    views_[out.id] = sliced(views_[x.id], axis, start, like.shape.at(axis), node.integer("step"));
  } else if (node.op == "windows") {
    views_[out.id] = permuted(sliced(views_[x.id], 0, 0, like.shape.at(1)), {1, 0});
  } else {
    fail_value("Vicino has no such operator");
  }
  check_like_graphs(views_[out.id], like);
  owners_[out.id] = owners_[x.id];
}

TensorView Walk::part_of(const Node& concatenation, std::size_t number) const {
  const int axis = concatenation.integer("axis");
  std::int64_t start = 0;
  std::int64_t length = 0;
  for (const Argument& part : std::span(concatenation["parts"].items()).first(number + 1)) {
    start += length;
    length = sizes_[graph_.shape(part.as<Value>()).at(axis).id];
  }
  return sliced(views_[concatenation.outputs[0].id], axis, start, length);
}

// Only the parts that were not written in place are copied.
void Walk::visit_concatenation(const Node& node) {
  const Value whole = node.outputs.at(0);
  const std::vector<Value> parts = node.reads();
  if (!is_placed_[whole.id]) {
    const TensorView& first = views_[parts.at(0).id];
    const bool is_image = first.rank == 4 && first.strides[1] == 1 && first.shape[1] > 1;
    place(whole, layout_for_readers(whole).value_or(
                     dense(layout_of(whole), is_image ? channels_last(4) : row_major(first.rank))));
  }
  std::int64_t elements = 0;
  for (const Value part : parts) elements += element_count(views_[part.id]);
  if (elements != element_count(views_[whole.id])) fail_value("its parts do not fill it");
  for (std::size_t number = 0; number < parts.size(); ++number) {
    const TensorView part = part_of(node, number);
    if (views_[parts[number].id].data != part.data) copy(parts[number], add(part));
  }
}

bool Walk::place_in_concatenation(const Node& node) {
  const Value value = node.outputs[0];
  for (const int reader : program_.uses.readers(value)) {
    const Node& joining = graph_.nodes[reader];
    if (joining.op != "concatenate" || !is_known(joining.outputs[0])) continue;
    const Value whole = joining.outputs[0];
    const std::vector<Value> parts = joining.reads();
    const bool is_image = is_convolution(node) || node.op == "pool2d" || node.op == "upsample2d";
    if (!is_placed_[whole.id]) {
      const TensorView like = layout_of(whole);
      place(whole, is_image ? dense(like, channels_last(like.rank))
                            : layout_for_readers(whole).value_or(like));
    }
    const TensorView part = part_of(joining, std::ranges::find(parts, value) - parts.begin());
    const bool has_rows = part.strides.at(is_image ? part.rank - 3 : part.rank - 1) == 1;
    if (node.op != "pointwise" && !(has_rows && is_aligned(part))) continue;
    views_[value.id] = part;
    owners_[value.id] = owners_[whole.id];
    return true;
  }
  return false;
}

// The strides with which a convolution that reads it, through any views, finds its channels last.
std::optional<TensorView> Walk::layout_for_readers(Value value) const {
  for (const int reader : program_.uses.readers(value)) {
    const Node& node = graph_.nodes[reader];
    if (is_convolution(node) && (node.value("x") == value || node.value("weight") == value)) {
      const TensorView like = layout_of(value);
      return dense(like, channels_last(like.rank));
    }
    if (node.op != "reshape" && node.op != "permute") continue;
    const std::optional<TensorView> after = layout_for_readers(node.outputs[0]);
    if (!after) continue;
    if (node.op == "reshape") return reshaped(*after, layout_of(value));
    return permuted(*after, inverse_of(axes_of(node)));
  }
  return std::nullopt;
}

// A GPU's layers would pack a weight in another layout themselves. As a call of its own, that copy
// runs beside the layers before.
const Node& Walk::with_fit_inputs(const Node& node, const OperatorEntry& entry) {
  Node* changed = nullptr;
  const auto require = [&](const char* name, Order (*order_for)(int)) {
    const Value* value = node[name].find<Value>();
    if (value == nullptr) return;
    const Order order = order_for(views_[value->id].rank);
    if (is_dense(views_[value->id], order)) return;
    const Value fit = dense_copy(*value, order);
    if (changed == nullptr) changed = &made_.emplace_back(node);
    changed->arguments[name] = fit;
  };
  for (const char* name : entry.info->contiguous) {
    if (name != nullptr) require(name, row_major);
  }
  if (program_.device.is_cuda() && entry.has("affine"))
    require("weight", is_convolution(node) ? channels_last : row_major);
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): the graph owns the node
  return changed != nullptr ? *changed : node;
}

void Walk::visit_operator(const Node& original, const OperatorEntry& entry) {
  const Node& node = with_fit_inputs(original, entry);
  const Value first = node.outputs.at(0);
  Call call{&node, &entry};
  if (entry.has("out") && is_known(first)) {
    const TensorView like = layout_of(first);
    std::optional<TensorView> layout;
    call.has_out = node.op != "to_dense" && place_in_concatenation(node);
    if (is_convolution(node)) layout = dense(like, channels_last(like.rank));
    if (node.op == "pointwise") layout = layout_for_readers(first);
    if (node.op == "to_dense" || node.reads().empty())
      layout = layout_for_readers(first).value_or(like);
    // Its heads are joined next, by a reshape that would otherwise copy.
    if (node.op == "dense_attention" && like.rank >= 4) {
      Order order = row_major(like.rank);
      std::swap(order[like.rank - 3], order[like.rank - 2]);
      layout = dense(like, order);
    }
    if (!call.has_out && layout) {
      place(first, *layout);
      call.has_out = true;
    }
  }
  perform(call);
}

void Walk::place(Value value, const TensorView& layout) {
  owners_[value.id] = allocate(bytes_of(layout));
  views_[value.id] = layout;
  views_[value.id].data = owners_[value.id].get();
  if (value.id < std::ssize(is_placed_)) is_placed_[value.id] = true;
}

std::array<void*, max_outputs> Walk::place_outputs(const Call& call, const Prepared& prepared) {
  std::array<void*, max_outputs> addresses{};
  for (std::size_t number = 0; number < call.node->outputs.size(); ++number) {
    const Value value = call.node->outputs[number];
    if (number >= prepared.outputs.size()) {
      place(value, {nullptr, graph_.dtype(value), {0}, program_.device});  // it was not asked for
      continue;
    }
    if (value.id < std::ssize(graph_.values) && is_known(value))
      check_like_graphs(prepared.outputs[number], layout_of(value));
    if (number > 0 || !call.has_out) place(value, prepared.outputs[number]);
    addresses.at(number) = views_[value.id].data;
  }
  return addresses;
}

bool Walk::is_known(Value value) const {
  const std::optional<Shape>& shape = graph_.values[value.id].shape;
  return shape &&
         std::ranges::none_of(*shape, [&](Size size) { return sizes_[size.id] == unknown; });
}

TensorView Walk::layout_of(Value value) const {
  TensorView like;
  like.dtype = graph_.dtype(value);
  like.device = program_.device;
  for (const Size size : graph_.shape(value)) {
    if (sizes_[size.id] < 0) fail_value("a size of the graph is negative, or not yet known");
    like.shape.at(like.rank++) = sizes_[size.id];
  }
  return dense(like, row_major(like.rank));
}

Bindings Walk::bindings_for(const Call& call, std::span<const TensorView> views) const {
  Bindings bindings{sizes_, views};
  if (call.has_out) bindings.out = &views[call.node->outputs[0].id];
  if (call.node->finds && program_.device.is_cuda())
    bindings.capacity = symbols_[*call.node->finds];
  return bindings;
}

Value Walk::add(const TensorView& view, std::shared_ptr<void> owner) {
  views_.push_back(view);
  owners_.push_back(std::move(owner));
  return {static_cast<int>(views_.size()) - 1};
}

void Walk::copy(Value from, Value to) {
  const TensorView& view = views_[to.id];
  Node& node = made_.emplace_back(pointwise(copying(view.dtype), {from}, {}));
  node.arguments["shape"] =
      list_of(std::vector(view.shape.begin(), view.shape.begin() + view.rank));
  node.outputs = {to};
  perform({&node, find_operator("pointwise"), true});
}

Value Walk::dense_copy(Value from, const Order& order) {
  const Value to = add({});
  place(to, dense(views_[from.id], order));
  copy(from, to);
  return to;
}

void Walk::set_symbol(int symbol, std::int64_t size) {
  symbols_.at(symbol) = size;
  sizes_ = evaluate(graph_, symbols_);
}

}  // namespace vicino::engine
