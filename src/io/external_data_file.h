#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string_view>
#include <tuple>
#include <utility>

#include "support/file_writer.h"
#include "tensor/tensor.h"

namespace tensorblame {

// Stores the raw weights of all models in one directory. Each weight is written once and shared between models.
class ExternalDataFile {
 public:
  static constexpr std::string_view kFileName = "weights.bin";

  explicit ExternalDataFile(std::filesystem::path directory) : directory_(std::move(directory)) {}

  size_t store_weight(const Tensor& weight);

 private:
  using WeightKey = std::tuple<uint64_t, int64_t, DType, Shape, Shape>;  // buffer, offset, type, shape, strides

  std::filesystem::path directory_;
  std::map<WeightKey, size_t> offsets_;
  std::optional<FileWriter> file_;
};

}  // namespace tensorblame
