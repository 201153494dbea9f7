// safetensors (https://github.com/huggingface/safetensors), with the graph in its metadata.
#include "network/file.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/checksum.hpp"
#include "cpu/buffer.hpp"

namespace vicino::network {
namespace {

using namespace engine;
using Json = nlohmann::json;

constexpr std::string_view format_name = "vicino network ";
constexpr int format = 1;
constexpr std::uint64_t longest_header = 100'000'000;  // safetensors' own limit

// In the order of DType, and of Formula::Kind.
constexpr std::array stored_types{"F16", "BF16", "F32", "F64", "I32",
                                  "I64", "I8",   "U16", "U8",  "BOOL"};
constexpr std::array formula_names{"number",    "symbol", "add", "mul",
                                   "floor_div", "mod",    "max", "min"};

template <class Enum>
Enum named(const auto& names, const Json& name) {
  const auto* found = std::ranges::find(names, name.get<std::string>());
  if (found == names.end()) fail_value("it has no meaning for ", name.dump());
  return static_cast<Enum>(found - names.begin());
}

// JSON has no infinity and no NaN.
Json to_json(const Argument& argument) {
  const auto convert = []<class T>(const T& item) -> Json {
    if constexpr (std::is_same_v<T, std::monostate>) {
      return nullptr;
    } else if constexpr (std::is_same_v<T, Size> || std::is_same_v<T, Value>) {
      return {{std::is_same_v<T, Size> ? "size" : "value", item.id}};
    } else if constexpr (std::is_same_v<T, std::vector<Argument>>) {
      Json items = Json::array();
      for (const Argument& one : item) items.push_back(to_json(one));
      return items;
    } else if constexpr (std::is_same_v<T, double>) {
      return std::isfinite(item) ? Json(item) : Json{{"real", concat(item)}};
    } else {
      return item;
    }
  };
  return std::visit(convert, static_cast<const Argument::variant&>(argument));
}

Argument argument_from(const Json& json, bool is_item = false) {
  if (json.is_null()) return {};
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_integer()) return json.get<std::int64_t>();
  if (json.is_number()) return json.get<double>();
  if (json.is_string()) return json.get<std::string>();
  if (json.contains("size")) return Size{json["size"].get<int>()};
  if (json.contains("value")) return Value{json["value"].get<int>()};
  if (json.contains("real")) return std::stod(json["real"].get<std::string>());
  if (is_item || !json.is_array()) Argument::wrong_kind();
  std::vector<Argument> items;
  for (const Json& item : json) items.push_back(argument_from(item, true));
  return items;
}

template <class Id>
Json ids_of(const std::vector<Id>& all) {
  Json ids = Json::array();
  for (const Id one : all) ids.push_back(one.id);
  return ids;
}

template <class Id>
std::vector<Id> from_ids(const Json& json) {
  std::vector<Id> all;
  for (const int id : json.get<std::vector<int>>()) all.push_back({id});
  return all;
}

Json describe(const Contents& contents) {
  const Graph& graph = contents.graph;
  Json json{{"structure", contents.structure}, {"max_rows", contents.max_rows}};
  for (const char* list : {"sizes", "symbols", "values", "inputs", "nodes", "outputs"})
    json[list] = Json::array();
  for (const auto& [kind, number, left, right] : graph.formulas) {
    const Json operands = kind <= Formula::Kind::symbol ? Json(number) : Json{left.id, right.id};
    json["sizes"].push_back({{formula_names.at(static_cast<int>(kind)), operands}});
  }
  for (std::size_t i = 0; i < graph.symbols.size(); ++i) {
    const auto& [padded, least, most, may_be_one] = graph.symbols[i];
    json["symbols"].push_back({{"row_set", padded},
                               {"least", least},
                               {"most", most},
                               {"may_be_one", may_be_one},
                               {"example", contents.example_sizes.at(i)},
                               {"sample", contents.sample_sizes.at(i)}});
  }
  for (const auto& [margin, text] : contents.conditions)
    json["conditions"].push_back({{"not_negative", margin.id}, {"text", text}});
  for (const auto& [dtype, shape] : graph.values)
    json["values"].push_back({{"type", concat(dtype)}, {"shape", shape ? ids_of(*shape) : Json()}});
  for (const auto& [value, is_weight, name] : graph.inputs)
    json["inputs"].push_back({{"value", value.id}, {"weight", is_weight}, {"name", name}});
  for (const Node& node : graph.nodes) {
    Json arguments = Json::object();
    for (const auto& [name, argument] : node.arguments) arguments[name] = to_json(argument);
    json["nodes"].push_back({{"operator", node.op},
                             {"arguments", arguments},
                             {"outputs", ids_of(node.outputs)},
                             {"module", node.module}});
    if (node.finds) json["nodes"].back()["finds"] = *node.finds;
  }
  for (std::size_t i = 0; i < graph.outputs.size(); ++i) {
    const auto& [shape, tolerance, hangs_on_choice] = contents.expected.at(i);
    json["outputs"].push_back({{"value", graph.outputs[i].value.id},
                               {"name", contents.output_names.at(i)},
                               {"sample_shape", shape},
                               {"tolerance", tolerance},
                               {"hangs_on_choice", hangs_on_choice}});
  }
  return json;
}

Contents contents_from(const Json& json) {
  Contents contents{
      .graph = {}, .structure = json.at("structure"), .max_rows = json.at("max_rows")};
  Graph& graph = contents.graph;
  for (const Json& size : json.at("sizes")) {
    if (!size.is_object() || size.size() != 1) fail_value("a size is no formula");
    Formula& formula = graph.formulas.emplace_back();
    formula.kind = named<Formula::Kind>(formula_names, size.begin().key());
    if (formula.kind <= Formula::Kind::symbol) {
      formula.number = size.front();
    } else {
      formula.left = {size.front().at(0).get<int>()};
      formula.right = {size.front().at(1).get<int>()};
    }
  }
  for (const Json& symbol : json.at("symbols")) {
    graph.symbols.push_back({symbol.at("row_set"), symbol.at("least"), symbol.at("most"),
                             symbol.value("may_be_one", true)});
    contents.example_sizes.push_back(symbol.at("example"));
    contents.sample_sizes.push_back(symbol.at("sample"));
  }
  for (const Json& condition : json.value("conditions", Json::array()))
    contents.conditions.push_back(
        {{condition.at("not_negative").get<int>()}, condition.at("text")});
  for (const Json& value : json.at("values")) {
    const Json& shape = value.at("shape");
    graph.add_value(dtype_named(value.at("type").get<std::string>()),
                    shape.is_null() ? std::nullopt : std::optional(from_ids<Size>(shape)));
  }
  for (const Json& input : json.at("inputs"))
    graph.inputs.push_back({{input.at("value").get<int>()}, input.at("weight"), input.at("name")});
  for (const Json& stored : json.at("nodes")) {
    Node& node =
        graph.nodes.emplace_back(Node{.op = stored.at("operator"), .module = stored.at("module")});
    node.outputs = from_ids<Value>(stored.at("outputs"));
    for (const auto& [name, argument] : stored.at("arguments").items())
      node.arguments[name] = argument_from(argument);
    if (stored.contains("finds")) node.finds = stored["finds"].get<int>();
  }
  for (const Json& output : json.at("outputs")) {
    graph.outputs.push_back({{output.at("value").get<int>()}, {}});
    contents.output_names.push_back(output.at("name"));
    contents.expected.push_back(
        {output.at("sample_shape"), output.at("tolerance"), output.at("hangs_on_choice")});
  }
  return contents;
}

// Of all that the file says: the graph, the table of tensors, and their bytes.
std::string checksum_of(const std::string& graph,
                        const std::map<std::string, TensorView>& tensors) {
  std::string sums = checksum(graph);
  for (const auto& [name, tensor] : tensors) {
    const auto bytes = static_cast<std::size_t>(element_count(tensor) * size_of(tensor.dtype));
    sums += concat(name, tensor.dtype, shape_of(tensor),
                   checksum({static_cast<const char*>(tensor.data), bytes}));
  }
  return checksum(sums);
}

class CutShort : public std::exception {};

TensorView tensor_from(const Json& entry, const char* data, std::uint64_t data_bytes) {
  const auto dtype = named<DType>(stored_types, entry.at("dtype"));
  const std::vector<std::int64_t> shape = entry.at("shape");
  const std::array<std::uint64_t, 2> ends = entry.at("data_offsets");
  std::uint64_t bytes = size_of(dtype);
  for (const std::int64_t size : shape) {
    if (size < 0 || size > INT32_MAX * 4LL || __builtin_mul_overflow(bytes, size, &bytes))
      fail_value("a tensor has an impossible shape");
  }
  if (ends[0] > ends[1] || ends[1] - ends[0] != bytes || ends[0] % size_of(dtype) != 0)
    fail_value("a tensor's offsets do not fit its shape");
  if (ends[1] > data_bytes) throw CutShort();
  return {data + ends[0], dtype, shape};
}

}  // namespace

std::string bytes_of(const Contents& contents) {
  const std::string graph = describe(contents).dump();
  Json header{{"__metadata__",
               {{"format", concat(format_name, format)},
                {"graph", graph},
                {"checksum", checksum_of(graph, contents.tensors)}}}};
  std::string data;
  // The format allows no gaps, so the widest types come first, and all stay aligned.
  for (const int width : {8, 4, 2, 1}) {
    for (const auto& [name, tensor] : contents.tensors) {
      if (size_of(tensor.dtype) != width) continue;
      const std::size_t start = data.size();
      data.append(static_cast<const char*>(tensor.data), element_count(tensor) * width);
      header[name] = {
          {"dtype", stored_types.at(static_cast<int>(tensor.dtype))},
          {"shape", std::vector(tensor.shape.begin(), tensor.shape.begin() + tensor.rank)},
          {"data_offsets", {start, data.size()}}};
    }
  }
  std::string text = header.dump();
  text.resize(kernels::round_up<std::size_t>(text.size(), 8), ' ');
  const auto length = std::bit_cast<std::array<char, 8>>(std::uint64_t{text.size()});
  return std::string(length.data(), length.size()) + text + data;
}

Contents read(const std::filesystem::path& file) {
  std::error_code problem;
  const std::uint64_t size = std::filesystem::file_size(file, problem);
  std::ifstream stream(file, std::ios::binary);
  if (problem || !stream)
    fail_value(file, " cannot be opened", problem ? ": " + problem.message() : "");
  const auto cut_short = [&] {
    fail_value(file, " is cut short, at ", size, " bytes; copy it again");
  };
  std::uint64_t length = 0;
  if (!stream.read(reinterpret_cast<char*>(&length), sizeof(length)) || size == sizeof(length))
    cut_short();
  if (stream.peek() != '{' || length > longest_header)
    fail_value(file, " is not a network from `vicino.export`");
  if (length > size - sizeof(length)) cut_short();
  std::string text(length, '\0');
  stream.read(text.data(), std::ssize(text));
  const Json header = Json::parse(text, nullptr, false);
  if (!header.is_object()) fail_value(file, " is damaged: its header is not JSON");
  const Json::json_pointer place("/__metadata__/format");
  const std::string found =
      header.contains(place) && header[place].is_string() ? header[place] : "";
  if (!found.starts_with(format_name))
    fail_value(file, " is a safetensors file, but not a network from `vicino.export`");
  if (found != concat(format_name, format)) {
    fail_value(file, " has the format \"", found, "\", and this Vicino reads \"", format_name,
               format, "\"; upgrade Vicino");
  }

  const std::uint64_t data_bytes = size - sizeof(length) - length;
  const std::shared_ptr<void> memory = cpu::take_block(data_bytes + 1);
  if (!stream.read(static_cast<char*>(memory.get()), static_cast<std::streamsize>(data_bytes)))
    cut_short();
  try {
    std::map<std::string, TensorView> tensors;
    for (const auto& [name, entry] : header.items()) {
      if (name != "__metadata__")
        tensors[name] = tensor_from(entry, static_cast<const char*>(memory.get()), data_bytes);
    }
    const Json& metadata = header["__metadata__"];
    const std::string graph = metadata.at("graph");
    if (metadata.at("checksum") != checksum_of(graph, tensors)) fail_value("its checksum is wrong");
    Contents contents = contents_from(Json::parse(graph));
    contents.tensors = std::move(tensors);
    contents.memory = memory;
    check(contents);
    return contents;
  } catch (const CutShort&) {
    cut_short();
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    fail_value(file, " is damaged: ", error.what());
  }
}

}  // namespace vicino::network
