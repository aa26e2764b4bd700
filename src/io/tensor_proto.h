#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "tensor/tensor.h"

// The tensor messages of onnx.proto, which both models and .pb files contain. Every view points into the parsed bytes.
namespace tensorblame {

struct TensorProto {
  std::string_view name;
  Shape dims;
  int64_t data_type = 0;
  std::optional<std::string_view> raw_data;
  std::vector<std::string_view> float_data;
  std::vector<std::string_view> double_data;
  std::vector<int64_t> integer_data;  // int32_data, int64_data or uint64_data
  bool is_segment = false;
  bool is_external = false;
  std::map<std::string_view, std::string_view> external_data;
};

struct SparseTensorProto {
  TensorProto values;
  TensorProto indices;
  Shape dims;
};

// These functions throw ProtobufParseError.
TensorProto parse_tensor_proto(std::string_view message);
SparseTensorProto parse_sparse_tensor_proto(std::string_view message);

}  // namespace tensorblame
