#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string_view>

#include <string>
#include <vector>
#include "io/tensor_proto.h"
#include "tensor/tensor.h"

namespace tensorblame {

// Converts the tensor messages of one model to tensors, without reading their elements where possible.
class TensorProtoLoader {
 public:
  TensorProtoLoader(std::filesystem::path model_path, std::shared_ptr<Buffer> model_file);

  // These methods throw Unsupported for an element type that is not implemented.
  Tensor load_dense(const TensorProto& proto);
  Tensor load_sparse(const SparseTensorProto& proto);

  std::vector<std::string> list_external_files() const { return external_files_; }

 private:
  std::shared_ptr<Buffer> get_inline_bytes(const TensorProto& proto, DType type) const;
  std::shared_ptr<Buffer> get_external_bytes(const TensorProto& proto, size_t expected_bytes);
  const std::shared_ptr<Buffer>& map_external_file(std::string_view location);

  std::filesystem::path model_path_;
  std::shared_ptr<Buffer> model_file_;
  std::map<std::string_view, std::shared_ptr<Buffer>> files_by_location_;
  std::map<std::filesystem::path, std::shared_ptr<Buffer>> files_by_path_;
  std::vector<std::string> external_files_;  // one for each location
  int64_t sparse_element_count_ = 0;
};

}  // namespace tensorblame
