#pragma once

#include <absl/container/flat_hash_set.h>

#include <deque>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "formats/onnx/edit/message.h"
#include "io/tensor_proto_loader.h"
#include "tensor/tensor.h"

namespace tensorblame::onnx {

// An editable in-memory view of an ONNX file. The source file is never modified.
class ModelEditor {
 public:
  explicit ModelEditor(const std::filesystem::path& path);

  Message& model() { return model_; }
  Message& get_main_graph();
  TensorProtoLoader& weights() { return weights_; }

  // Runs `edit` and converts protobuf parse errors to Error. Edits parse fields that the model reader skips.
  void run_translating_parse_errors(const std::function<void()>& edit) const;

  // Returns `preferred_name`, with a numeric suffix if a tensor or node of the model already has that name.
  std::string make_unique_name(const std::string& preferred_name);
  // Stores `bytes` for the lifetime of the editor and returns a view of them.
  std::string_view retain_bytes(std::string bytes) { return retained_bytes_.emplace_back(std::move(bytes)); }
  // Returns the constants that edits have set, keyed by name.
  std::map<std::string, Tensor>& new_constants() { return new_constants_; }
  // Decodes the TensorProto `tensor` from its original bytes.
  Tensor read_tensor(const Message& tensor);

  // `save` writes weights to `get_data_file_path(path)` if the original had external data, or if the model would exceed
  // `size_limit`. The editor must not be used afterwards.
  static constexpr size_t kMaxProtobufSize = (size_t{1} << 31) - (size_t{1} << 20);
  void save(const std::filesystem::path& path, size_t size_limit = kMaxProtobufSize);
  static std::filesystem::path get_data_file_path(std::filesystem::path model) { return model += ".data"; }

 private:
  // Callbacks for every node, graph and TensorProto, at any nesting depth.
  struct Visitor {
    std::function<void(Message&)> node;
    std::function<void(Message&)> graph;
    std::function<void(Message&)> tensor;
  };
  void visit_model(const Visitor& visitor);
  void visit_graph(Message& graph, const Visitor& visitor, int depth);
  void visit_node(Message& node, const Visitor& visitor, int depth);
  void visit_attribute(Message& attribute, const Visitor& visitor, int depth);
  Message::Stream stream_external_data(const Message& tensor);
  void externalise_weights(const std::filesystem::path& data_path, size_t size_limit);

  std::filesystem::path path_;
  std::shared_ptr<Buffer> file_;
  Message model_;
  TensorProtoLoader weights_;
  absl::flat_hash_set<std::string> used_names_;
  std::deque<std::string> retained_bytes_;
  std::map<std::string, Tensor> new_constants_;
  int64_t name_suffix_counter_ = 0;
  bool had_external_data_ = false;
};

// Sets the data of the TensorProto `tensor` to `elements`, rounded to `type` on write. Preserves its name and metadata.
void set_elements(Message& tensor, const Tensor& elements, DType type, bool saturate = false);

}  // namespace tensorblame::onnx
