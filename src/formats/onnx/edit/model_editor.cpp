#include "formats/onnx/edit/model_editor.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <optional>

#include "formats/onnx/edit/tags.h"
#include "formats/onnx/proto.h"
#include "io/element_stream.h"
#include "io/input_file.h"
#include "io/onnx_element_type.h"
#include "io/protobuf_wire.h"
#include "kernels/convert.h"
#include "kernels/rounding.h"
#include "support/fail.h"

namespace tensorblame::onnx {
namespace {

constexpr int kMaxSubgraphDepth = 100;
constexpr size_t kMinExternalTensorSize = 4096;  // shape inference reads only inline constants

bool is_external(const Message& tensor) { return tensor.get_integer(tag::tensor::kDataLocation) == 1; }

// Writes the external data file of a model.
class ExternalDataWriter {
 public:
  explicit ExternalDataWriter(std::filesystem::path path) : path_(std::move(path)) {}

  size_t append(const Message::Stream& bytes) {
    constexpr size_t kPageSize = 4096;  // page alignment lets a runtime mmap the tensor
    if (!writer_) writer_.emplace(path_);
    const size_t alignment = bytes.size >= 16 * kPageSize ? kPageSize : 64;
    writer_->write(std::string((alignment - writer_->position() % alignment) % alignment, '\0'));
    const size_t offset = writer_->position();
    bytes.write(*writer_);
    return offset;
  }

  void set_external_reference(Message& tensor, size_t offset, size_t size) const {
    std::vector<Message*> entries = tensor.get_children(tag::tensor::kExternalData);
    std::erase_if(entries, [](const Message* entry) {
      const std::string key = entry->get_string(tag::entry::kKey);
      return key == "location" || key == "offset" || key == "length" || key == "checksum";
    });
    for (const auto& [key, value] :
         {std::pair("location", path_.filename().string()), std::pair("offset", std::to_string(offset)),
          std::pair("length", std::to_string(size))}) {
      entries.push_back(&tensor.add_child(tag::tensor::kExternalData));
      entries.back()->set_field(tag::entry::kKey, key);
      entries.back()->set_field(tag::entry::kValue, value);
    }
    tensor.reorder_children(tag::tensor::kExternalData, entries);
    tensor.erase_field(tag::tensor::kRawData);
    tensor.set_field(tag::tensor::kDataLocation, 1);
  }

  void close() {
    if (writer_) writer_->close();
  }

 private:
  std::filesystem::path path_;
  std::optional<FileWriter> writer_;
};

}  // namespace

ModelEditor::ModelEditor(const std::filesystem::path& path)
    : path_(path), file_(Buffer::map_file(path)), weights_(path, file_) {
  const auto record_names = [&](std::vector<std::string> names) {
    used_names_.insert(std::make_move_iterator(names.begin()), std::make_move_iterator(names.end()));
  };
  run_translating_parse_errors([&] {
    model_ = Message(as_string_view(*file_));
    visit_model({.node =
                     [&](Message& node) {
                       for (const uint32_t name_tag : {tag::node::kInput, tag::node::kOutput, tag::node::kName}) {
                         record_names(node.get_strings(name_tag));
                       }
                     },
                 .graph =
                     [&](Message& graph) {
                       for (const uint32_t info_tag : {tag::graph::kInput, tag::graph::kValueInfo}) {
                         for (const Message* info : graph.get_children(info_tag))
                           record_names(info->get_strings(tag::info::kName));
                       }
                     },
                 .tensor =
                     [&](Message& tensor) {
                       record_names(tensor.get_strings(tag::tensor::kName));
                       had_external_data_ |= is_external(tensor);
                     }});
  });
  file_->release_pages();
}

void ModelEditor::run_translating_parse_errors(const std::function<void()>& edit) const {
  try {
    edit();
  } catch (const ProtobufParseError& parse_error) {
    fail("{}: at byte {}, {}: the file is corrupt; download or export it again", path_.string(),
         parse_error.position - as_string_view(*file_).data(), parse_error.reason);
  }
}

Message& ModelEditor::get_main_graph() {
  Message* graph_message = model_.find_child(tag::model::kGraph);
  if (graph_message == nullptr) fail("{}: has no graph; download or export it again", path_.string());
  return *graph_message;
}

void ModelEditor::visit_model(const Visitor& visitor) {
  visit_graph(get_main_graph(), visitor, 0);
  for (Message* training : model_.get_children(tag::model::kTraining)) {
    for (const uint32_t field_tag : {tag::training::kInitialization, tag::training::kAlgorithm}) {
      for (Message* subgraph : training->get_children(field_tag)) visit_graph(*subgraph, visitor, 0);
    }
  }
  for (Message* function : model_.get_children(tag::model::kFunction)) {
    for (Message* node : function->get_children(tag::function::kNode)) visit_node(*node, visitor, 0);
    for (Message* default_attribute : function->get_children(tag::function::kAttributeDefault))
      visit_attribute(*default_attribute, visitor, 0);
  }
}

void ModelEditor::visit_graph(Message& graph, const Visitor& visitor, int depth) {
  if (depth > kMaxSubgraphDepth)
    fail("{}: subgraphs nest deeper than the limit of {}", path_.string(), kMaxSubgraphDepth);
  if (visitor.graph) visitor.graph(graph);
  for (Message* node : graph.get_children(tag::graph::kNode)) visit_node(*node, visitor, depth);
  for (Message* tensor : graph.get_children(tag::graph::kInitializer)) visitor.tensor(*tensor);
  for (Message* sparse : graph.get_children(tag::graph::kSparse)) {
    for (const uint32_t field_tag : {tag::sparse::kValues, tag::sparse::kIndices}) {
      for (Message* tensor : sparse->get_children(field_tag)) visitor.tensor(*tensor);
    }
  }
}

void ModelEditor::visit_node(Message& node, const Visitor& visitor, int depth) {
  if (visitor.node) visitor.node(node);
  for (Message* attribute : node.get_children(tag::node::kAttribute)) visit_attribute(*attribute, visitor, depth);
}

void ModelEditor::visit_attribute(Message& attribute, const Visitor& visitor, int depth) {
  for (const uint32_t tensor_tag : {tag::attribute::kTensor, tag::attribute::kTensors}) {
    for (Message* tensor : attribute.get_children(tensor_tag)) visitor.tensor(*tensor);
  }
  for (const uint32_t graph_tag : {tag::attribute::kGraph, tag::attribute::kGraphs}) {
    for (Message* subgraph : attribute.get_children(graph_tag)) visit_graph(*subgraph, visitor, depth + 1);
  }
  for (const uint32_t sparse_tag : {tag::attribute::kSparse, tag::attribute::kSparseTensors}) {
    for (Message* sparse : attribute.get_children(sparse_tag)) {
      for (const uint32_t field_tag : {tag::sparse::kValues, tag::sparse::kIndices}) {
        for (Message* tensor : sparse->get_children(field_tag)) visitor.tensor(*tensor);
      }
    }
  }
}

std::string ModelEditor::make_unique_name(const std::string& preferred_name) {
  std::string name = preferred_name;
  while (!used_names_.insert(name).second) name = fmt::format("{}_{}", preferred_name, ++name_suffix_counter_);
  return name;
}

Tensor ModelEditor::read_tensor(const Message& tensor) {
  return weights_.load_dense(parse_tensor_proto(tensor.original_bytes()));
}

Message::Stream ModelEditor::stream_external_data(const Message& tensor) {
  TensorProto proto = parse_tensor_proto(tensor.original_bytes());
  int64_t length = 0;
  const std::string_view length_text = proto.external_data.contains("length") ? proto.external_data.at("length") : "";
  std::from_chars(length_text.data(), length_text.data() + length_text.size(), length);
  if (length > 0) {  // read as bytes, to allow unknown element types
    proto.data_type = encode_onnx_element_type(DType::u8);
    proto.dims = {length};
  }
  const std::shared_ptr<Buffer> bytes = weights_.load_dense(proto).buffer();
  return {bytes->size(), [bytes](FileWriter& file) {
            file.write(as_string_view(*bytes));
            bytes->release_pages();
          }};
}

void ModelEditor::externalise_weights(const std::filesystem::path& data_path, size_t size_limit) {
  std::vector<Message*> tensors;
  visit_model({.tensor = [&](Message& tensor) { tensors.push_back(&tensor); }});
  ExternalDataWriter data_writer(data_path);
  const auto externalise_tensor = [&](Message& tensor) {
    const Message::Stream bytes = tensor.get_stream(tag::tensor::kRawData);
    if (bytes.size >= kMinExternalTensorSize)
      data_writer.set_external_reference(tensor, data_writer.append(bytes), bytes.size);
  };
  std::map<std::vector<std::string>, size_t> offsets;  // tied weights share their bytes
  for (Message* tensor : tensors) {
    if (is_external(*tensor)) {
      const Message::Stream bytes = stream_external_data(*tensor);
      std::vector<std::string> location_key = tensor->get_strings(tag::tensor::kExternalData);
      location_key.push_back(std::to_string(bytes.size));
      if (!offsets.contains(location_key)) offsets[location_key] = data_writer.append(bytes);
      data_writer.set_external_reference(*tensor, offsets[location_key], bytes.size);
    } else if (had_external_data_ && tensor->is_streamed(tag::tensor::kRawData)) {
      externalise_tensor(*tensor);
    }
  }
  if (model_.compute_byte_size() > size_limit) {
    for (Message* tensor : tensors) externalise_tensor(*tensor);
  }
  if (model_.compute_byte_size() > kMaxProtobufSize) {
    fail(
        "{}: the result exceeds protobuf's 2 GB limit even with external raw weights; save the model with external "
        "data",
        path_.string());
  }
  data_writer.close();
}

void ModelEditor::save(const std::filesystem::path& path, size_t size_limit) {
  run_translating_parse_errors([&] { externalise_weights(get_data_file_path(path), size_limit); });
  FileWriter file(path);
  model_.write(file);
  file.close();
  file_->release_pages();
}

void set_elements(Message& tensor, const Tensor& elements, DType type, bool saturate) {
  constexpr int64_t kChunkElementCount = int64_t{1} << 20;
  if (!tensor.has_field(tag::tensor::kDims)) {
    for (const int64_t size : elements.shape()) tensor.append_field(tag::tensor::kDims, size);
  }
  for (const uint32_t element_tag : tag::tensor::kElementLists) tensor.erase_field(element_tag);
  tensor.erase_field(tag::tensor::kExternalData);
  tensor.erase_field(tag::tensor::kDataLocation);
  tensor.set_field(tag::tensor::kType, encode_onnx_element_type(type));
  const auto write_chunks = [=](FileWriter& file) {
    const Tensor flat_elements = reshape(elements, {elements.count()});
    for (int64_t chunk_start = 0; chunk_start < flat_elements.count(); chunk_start += kChunkElementCount) {
      const Tensor chunk =
          flat_elements.slice(0, chunk_start, std::min(kChunkElementCount, flat_elements.count() - chunk_start));
      write_encoded_elements(file, saturate ? round_to(chunk, type, {.saturate = true}) : chunk, type);
    }
    elements.buffer()->release_pages();
  };
  tensor.set_field(tag::tensor::kRawData, Message::Stream{get_encoded_size(elements, type), write_chunks});
}

}  // namespace tensorblame::onnx
