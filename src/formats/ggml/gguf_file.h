#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/ggml/element_types.h"
#include "tensor/tensor.h"

// Reads GGUF files. docs/gguf.md states the limits.
namespace tensorblame::ggml {

inline constexpr std::string_view kGgufMagic = "GGUF";

struct MetadataValue {
  std::string text;              // for display; a long array has only its length
  std::optional<double> number;  // for a scalar
};

struct GgufTensor {
  uint32_t type_id = 0;
  const ElementType* type = nullptr;  // null if `type_id` is unknown
  Shape shape;                        // slowest axis first
  std::shared_ptr<Buffer> data;       // a range of the mapped file; null if `type` is
};

struct GgufModel {
  std::vector<std::string> paths;  // one for each part of a split model
  uint32_t version = 0;
  std::map<std::string, MetadataValue> metadata;
  std::map<std::string, GgufTensor> tensors;

  // Returns "" if there is no such key.
  std::string get_text(const std::string& key) const;
};

// Parses one file. Error messages omit the file name.
GgufModel parse_gguf_file(const std::shared_ptr<Buffer>& file);

// Reads `path` and, if it is the first part of a split model, the other parts.
GgufModel read_gguf_model(const std::filesystem::path& path);

// Returns a description such as "GGUF version 3, llama architecture".
std::string describe_gguf_model(const GgufModel& model);

}  // namespace tensorblame::ggml
