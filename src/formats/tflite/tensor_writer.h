#pragma once

#include <filesystem>
#include <map>
#include <vector>

#include "formats/tflite/quantisation.h"
#include "formats/tflite/table_builder.h"
#include "graph/graph.h"

namespace tensorblame::tflite {

// The buffers of one model.
class BufferListWriter {
 public:
  BufferListWriter(TableBuilder& builder, size_t max_inline_bytes);

  // Returns the index of a buffer with the elements of `constant`, encoded as its type.
  int32_t add_buffer(const Tensor& constant);
  // Writes a table with `fields`, and with the encoded elements of `data` inline or, beyond the limit, appended.
  ObjectOffset add_table_with_data(std::vector<TableBuilder::Field> fields, DataFields data_fields, const Tensor& data);
  const std::vector<ObjectOffset>& tables() const { return tables_; }
  // Writes `flatbuffer`, the builder's result, followed by the buffers that it does not contain.
  void write_file(std::string_view flatbuffer, const std::filesystem::path& path);

 private:
  struct AppendedData {
    ObjectOffset table;
    int offset_field;
    Tensor data;
  };

  TableBuilder& builder_;
  size_t remaining_inline_bytes_;
  std::vector<ObjectOffset> tables_;
  std::vector<AppendedData> appended_data_;
};

// The tensors of one subgraph. A value is written when it is first referred to.
class TensorListWriter {
 public:
  TensorListWriter(const Graph& graph, TableBuilder& builder, BufferListWriter& buffers)
      : graph_(graph), builder_(builder), buffers_(buffers) {}

  // If `node` is a kDequantiser of a constant, makes its result a constant and returns true. LiteRT has no such
  // operator for a bias or for blocks.
  bool fold_dequantiser(const Node& node);
  int32_t get_index(ValueId id);
  // Writes the vector of the tensor indices of `ids`.
  ObjectOffset add_indices(const std::vector<ValueId>& ids);
  const std::vector<ObjectOffset>& tables() const { return tables_; }

 private:
  int32_t add_tensor(const ValueInfo& value, const Quantisation& quantisation);
  ObjectOffset add_quantisation_table(const ValueInfo& value, const Quantisation& quantisation);
  ObjectOffset add_blockwise_table(const ValueInfo& value, const Quantisation& quantisation);

  const Graph& graph_;
  TableBuilder& builder_;
  BufferListWriter& buffers_;
  std::vector<ObjectOffset> tables_;
  std::map<ValueId, int32_t> indices_ = {{kNoValue, -1}};
};

}  // namespace tensorblame::tflite
