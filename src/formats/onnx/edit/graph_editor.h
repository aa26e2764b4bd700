#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <optional>
#include <string>
#include <vector>

#include "formats/onnx/edit/model_editor.h"
#include "formats/onnx/proto.h"

namespace tensorblame::onnx {

// Edits one graph or function body, addressing tensors by name. Nodes are NodeProto messages.
class GraphEditor {
 public:
  enum class Kind : uint8_t { graph, function };
  // `outer` is the enclosing graph of a subgraph, whose names are in scope.
  GraphEditor(ModelEditor& model, Message& body, Kind kind = Kind::graph, GraphEditor* outer = nullptr);

  ModelEditor& model() { return model_; }
  std::vector<Message*> get_nodes() const;
  // Returns the node of this graph that produces `name`, or null.
  Message* find_producer(const std::string& name) const;
  // Returns the value of the initializer or Constant `name` in this or an enclosing graph. The result is empty if
  // `name` is neither, or cannot be decoded.
  Tensor find_constant(const std::string& name) const;
  // Returns the element type of `name` if the file declares it.
  std::optional<DType> find_dtype(const std::string& name) const;
  // Returns whether `name` is a graph output or is captured by a subgraph.
  bool is_externally_used(const std::string& name) const { return externally_used_.contains(name); }
  std::optional<int64_t> get_opset_version(const std::string& domain) const;
  void import_domain(const std::string& domain);

  // Inserts a node directly before `insert_before` or, if `insert_before` is null, before the node's first consumer.
  Message& add_node(const std::string& op_type, const std::string& name, const std::vector<std::string>& inputs,
                    const std::string& output, const Message* insert_before = nullptr);
  void set_inputs(Message& node, const std::vector<std::string>& inputs);
  void set_outputs(Message& node, const std::vector<std::string>& outputs);
  void remove_node(Message& node);
  // Creates or replaces the constant `name`.
  void set_constant(const std::string& name, const Tensor& elements, DType type, bool saturate = false);
  // Updates the declared element type of `name`, if the file has a declaration.
  void set_type(const std::string& name, DType type);
  // `finalise_edits` removes the producer of `name` unless the value still has a consumer.
  void mark_for_removal(const std::string& name) { removal_candidates_.push_back(name); }

  // Removes the values that the edits left unused, and sorts the nodes topologically. Must be called last.
  void finalise_edits();

 private:
  struct NodeEntry {
    size_t sort_key;
    bool is_removed = false;
  };

  uint32_t get_node_tag() const;
  void remove_unused_values();
  void remove_declarations();
  void sort_nodes();

  ModelEditor& model_;
  Message& body_;
  Kind kind_;
  GraphEditor* outer_;
  absl::flat_hash_map<const Message*, NodeEntry> node_entries_;
  absl::flat_hash_map<std::string, Message*> producers_;
  absl::flat_hash_map<std::string, Message*> initializers_;
  absl::flat_hash_map<std::string, std::vector<Message*>> value_infos_;
  absl::flat_hash_set<std::string> externally_used_;
  std::vector<std::string> removal_candidates_;
  absl::flat_hash_set<std::string> removed_names_;  // may no longer have a definition
  bool is_changed_ = false;
};

// Returns the attribute `name` of `node`, or null.
Message* find_attribute(Message& node, std::string_view name);
// Creates the attribute `name` if it is absent and sets its `type`. The caller sets the value.
Message& set_attribute(Message& node, std::string_view name, AttributeProto::Type type);
std::vector<Message*> get_subgraphs(Message& node);
// Returns an empty string for ai.onnx.
std::string get_node_domain(const Message& node);

}  // namespace tensorblame::onnx
