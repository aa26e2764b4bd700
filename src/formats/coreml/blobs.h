#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "formats/coreml/program.h"

namespace tensorblame::coreml {

// Reads tensors from the weight files of one program.
class BlobReader {
 public:
  // If `needs_values` is false, a blob is only validated (if its file exists), and is replaced by broadcast zeros that
  // allocate no memory.
  BlobReader(std::filesystem::path program_file, bool needs_values);

  Tensor read_tensor(const Type& type, const BlobLocation& location);

  std::vector<std::string> list_files() const;
  // Returns the reason why a weight file could not be opened or read, or an empty string.
  const std::string& load_error() const { return load_error_; }

 private:
  std::shared_ptr<Buffer> open_weight_file(const std::string& path);

  std::filesystem::path program_file_;
  bool needs_values_;
  std::map<std::string, std::shared_ptr<Buffer>> buffers_by_name_;
  std::map<std::filesystem::path, std::shared_ptr<Buffer>> buffers_by_path_;
  std::map<std::tuple<uint64_t, uint64_t, const ElementType*>, Tensor>
      flat_tensor_cache_;  // keyed by file, offset and element type
  std::string load_error_;
};

}  // namespace tensorblame::coreml
