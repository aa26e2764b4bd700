#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "io/stored_tensor.h"
#include "io/zip_reader.h"

namespace tensorblame {

// A ZIP file in PyTorch's layout: all entries are under one root directory with an arbitrary name.
class TorchArchive {
 public:
  explicit TorchArchive(std::shared_ptr<Buffer> file);

  // Returns the entry names without the root directory.
  std::vector<std::string> list_entries() const;
  bool has_entry(std::string_view name) const { return indices_.contains(name); }
  // Returns a view of the file, or a copy if the entry is compressed. Repeated calls for `name` return the same buffer.
  std::shared_ptr<Buffer> read_entry(std::string_view name);

 private:
  ZipReader zip_;
  std::map<std::string, size_t, std::less<>> indices_;
  std::map<size_t, std::shared_ptr<Buffer>> entry_cache_;
};

// Returns a strided view of `storage`. Throws Error if the view is out of bounds.
Tensor create_storage_view(std::shared_ptr<Buffer> storage, DType type, const Shape& shape, const Shape& strides,
                           int64_t offset);

// Returns whether `contents` is a ZIP file that starts with data.pkl, as those of `torch.save` do.
bool is_torch_save_file(std::string_view contents);

// Returns the tensors of a `torch.save` file, in depth-first order of its tuples, lists and dicts. A name is the keys
// and indices that lead to the tensor, joined by dots; an element of the outermost list is named arr_N. Only parses the
// pickle and executes none of its callables. Throws Error for any other object that might contain a tensor.
StoredSample parse_saved_tensors(std::shared_ptr<Buffer> file);

}  // namespace tensorblame
