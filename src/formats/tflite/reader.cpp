#include "formats/tflite/reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "formats/tflite/format.h"
#include "formats/tflite/node_reader.h"
#include "formats/tflite/schema.h"
#include "formats/unique_names.h"
#include "io/input_file.h"
#include "support/fail.h"

namespace tensorblame::tflite {
namespace {

constexpr size_t kMaxSubgraphDepth = 16;
// Counts the nodes and values of a subgraph once for each operator that calls it.
constexpr int64_t kMaxInlinedSize = 4'000'000;
constexpr int64_t kMaxInlinedSizePerFileByte = 16;

class ModelReader {
 public:
  ModelReader(const std::string& path, std::shared_ptr<Buffer> bytes) : file_(path, std::move(bytes)) {
    const std::string_view contents = as_string_view(*file_.bytes());
    if (contents.size() < 8 || contents.substr(4, 4) != kFileIdentifier)
      file_.fail_invalid(fmt::format("it lacks the TFLite identifier \"{}\" at byte 4", kFileIdentifier));
    root_ = file_.get_root();
    if (const auto version = root_.get_scalar<uint32_t>(ModelField::version); version != kSchemaVersion)
      file_.fail_invalid(fmt::format("its schema version is {}, not {}", version, kSchemaVersion));
    operator_codes_ = root_.get_tables(ModelField::operator_codes);
    subgraphs_ = root_.get_tables(ModelField::subgraphs);
    buffers_ = root_.get_tables(ModelField::buffers);
    for (const TableView& signature : root_.get_tables(ModelField::signatures))
      signatures_.emplace(signature.get_string(SignatureField::key), signature);
  }

  ModelMetadata read(const std::string& requested_key) {
    const std::string key = select_signature_key(requested_key);
    const TableView signature = signatures_.empty() ? TableView() : signatures_.at(key);
    ModelMetadata model{read_subgraph(signature.get_scalar<uint32_t>(SignatureField::subgraph), signature)};
    Graph& graph = model.graph;
    graph.has_ordered_outputs = !signature;
    graph.format = "TFLite";
    if (signatures_.size() > 1) {
      graph.format += fmt::format(", signature \"{}\"", key);
      model.notes.push_back(fmt::format("Its signatures are {}. Choose one with MODEL:NAME.", format_signature_keys()));
    }
    if (!requested_key.empty()) {
      graph.weight_files = {graph.source};
      graph.source += ':' + requested_key;
    }
    return model;
  }

 private:
  struct LoadedSubgraph {
    std::shared_ptr<const Graph> graph;
    int64_t inlined_size = 0;
    size_t depth = 0;  // of the deepest chain of calls that starts at this subgraph
  };

  std::string format_signature_keys() const {
    std::vector<std::string_view> keys;
    keys.reserve(signatures_.size());
    for (const auto& entry : signatures_) keys.push_back(entry.first);
    return keys.empty() ? "(none)" : fmt::format("{}", fmt::join(keys, ", "));
  }

  std::string select_signature_key(const std::string& requested_key) const {
    if (requested_key.empty()) {
      const std::string default_key(kDefaultSignatureKey);
      return signatures_.empty() || signatures_.contains(default_key) ? default_key : signatures_.begin()->first;
    }
    if (!signatures_.contains(requested_key)) {
      fail("{0}: has no signature \"{1}\"; give {0}:NAME with one of: {2}", file_.source(), requested_key,
           format_signature_keys());
    }
    return requested_key;
  }

  std::shared_ptr<const Graph> load_subgraph(int64_t caller_index, int64_t index) {
    if (!loaded_subgraphs_[index].graph) {
      auto graph = std::make_shared<const Graph>(read_subgraph(index, {}));
      loaded_subgraphs_[index].graph = std::move(graph);
    }
    const LoadedSubgraph& callee = loaded_subgraphs_[index];
    LoadedSubgraph& caller = loaded_subgraphs_[caller_index];
    caller.inlined_size += callee.inlined_size;
    caller.depth = std::max(caller.depth, callee.depth + 1);
    const int64_t size_limit =
        std::min(kMaxInlinedSize, kMaxInlinedSizePerFileByte * static_cast<int64_t>(file_.bytes()->size()));
    if (caller.inlined_size > size_limit || caller.depth > kMaxSubgraphDepth) {
      file_.fail_invalid(
          fmt::format("the calls in subgraph {} exceed the limit of {} operators and tensors, or {} levels",
                      caller_index, size_limit, kMaxSubgraphDepth));
    }
    return callee.graph;
  }

  // Gives the inputs and outputs the names that callers use. A tensor that has several keeps the first.
  std::set<ValueId> apply_signature_names(const TableView& signature, Graph& graph) const {
    std::set<ValueId> renamed_ids;
    for (const int field : {SignatureField::inputs, SignatureField::outputs}) {
      for (const TableView& port : signature.get_tables(field)) {
        const auto index = port.get_scalar<uint32_t>(PortField::tensor);
        if (index >= graph.values.size())
          file_.fail_invalid(fmt::format("a signature has tensor index {} of {}", index, graph.values.size()));
        if (renamed_ids.insert(static_cast<ValueId>(index)).second)
          graph.values[index].name = port.get_string(PortField::name);
      }
    }
    return renamed_ids;
  }

  void assign_unique_names(const TableView& signature, Graph& graph) const {
    const std::set<ValueId> renamed_ids = apply_signature_names(signature, graph);
    std::vector<std::string*> names;
    for (const bool is_renamed : {true, false}) {
      for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
        if (renamed_ids.contains(id) == is_renamed) names.push_back(&graph.values[id].name);
      }
    }
    deduplicate_names(names);
    names.clear();
    for (Node& node : graph.nodes) names.push_back(&node.name);
    deduplicate_names(names);
  }

  // An input or a result may have a buffer, which is only its initial value.
  void move_values(std::vector<TensorEntry>& tensors, Graph& graph) const {
    for (const ValueId id : graph.inputs) tensors[id].value.constant = {};
    for (const Node& node : graph.nodes) {
      for (const ValueId id : node.outputs) tensors[id].value.constant = {};
    }
    for (const ValueId id : graph.outputs) {
      if (!tensors[id].value.constant || tensors[id].unsupported_reason.empty()) continue;
      fail<Unsupported>("{}: the output \"{}\" {}, which is not supported", file_.source(), tensors[id].value.name,
                        tensors[id].unsupported_reason);
    }
    for (TensorEntry& tensor : tensors) graph.values.push_back(std::move(tensor.value));
  }

  Graph read_subgraph(int64_t index, const TableView& signature) {
    if (index < 0 || index >= std::ssize(subgraphs_))
      file_.fail_invalid(fmt::format("subgraph index {} is out of bounds for {} subgraphs", index, subgraphs_.size()));
    if (!open_subgraphs_.insert(index).second || open_subgraphs_.size() > kMaxSubgraphDepth + 1)
      file_.fail_invalid(fmt::format("subgraph {} is recursive, or nested over {} levels", index, kMaxSubgraphDepth));
    const TableView& table = subgraphs_[index];
    std::vector<TensorEntry> tensors = read_tensors(file_, table, buffers_);
    Graph graph{.model_format = &get_model_format(), .source = file_.source()};
    graph.inputs = read_tensor_indices(file_, table, SubgraphField::inputs, tensors, false);
    graph.outputs = read_tensor_indices(file_, table, SubgraphField::outputs, tensors, false);
    const SubgraphLoader load_callee = [&](int64_t callee_index) { return load_subgraph(index, callee_index); };
    const std::string suffix = index == 0 ? "" : fmt::format(" of subgraph {}", index);
    for (const TableView& operator_table : table.get_tables(SubgraphField::operators)) {
      graph.nodes.push_back(read_node(file_, operator_table, operator_codes_, tensors, load_callee,
                                      fmt::format("operator {}{}", graph.nodes.size(), suffix)));
    }
    move_values(tensors, graph);
    assign_unique_names(signature, graph);
    graph.link_nodes();
    loaded_subgraphs_[index].inlined_size += 1 + std::ssize(graph.nodes) + std::ssize(graph.values);
    open_subgraphs_.erase(index);
    return graph;
  }

  FlatBufferFile file_;
  TableView root_;
  std::vector<TableView> operator_codes_;
  std::vector<TableView> subgraphs_;
  std::vector<TableView> buffers_;
  std::map<std::string, TableView> signatures_;
  std::map<int64_t, LoadedSubgraph> loaded_subgraphs_;
  std::set<int64_t> open_subgraphs_;
};

}  // namespace

ModelMetadata read_model(const std::string& path, std::shared_ptr<Buffer> bytes, const std::string& signature_key) {
  return ModelReader(path, std::move(bytes)).read(signature_key);
}

}  // namespace tensorblame::tflite
