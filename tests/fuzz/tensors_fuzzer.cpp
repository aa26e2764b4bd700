// Fuzzes the readers of all tensor file formats.
#include "harness.h"
#include "io/containers.h"
#include "io/npy.h"

namespace tensorblame::fuzz {
namespace {

void read_all_boundary_elements(const StoredSample& tensors) {
  for (const StoredTensor& stored_tensor : tensors) {
    if (stored_tensor.tensor) read_boundary_elements(stored_tensor.tensor);
  }
}

void read_file(const std::string& name, std::string_view bytes) {
  for (const StoredSample& sample : load_samples(write_scratch_file(name, bytes), TensorRole::inputs))
    read_all_boundary_elements(sample);
}

void read_array(std::string_view bytes) {
  read_all_boundary_elements({read_npy(copy_to_buffer(bytes))});
  read_all_boundary_elements(
      read_npz(copy_to_buffer(create_zip_archive({{"x.npy", std::string(bytes)}}, bytes.size() % 2 == 0))));
}

// The index may refer to one shard, which contains the tensor "x".
void read_sharded_checkpoint(std::string_view index_text) {
  const std::string shard = create_zip_archive({{"x.npy", format_npy_header(DType::u8, {1}) + '\1'}});
  write_scratch_file("model-00001-of-00002.npz", shard);
  read_file("model.index.json", index_text);
}

// Prepends the length of `header` and appends tensor data.
void read_safetensors_header(std::string_view header) {
  const uint64_t length = header.size();
  const std::string length_prefix(reinterpret_cast<const char*>(&length), sizeof(length));
  read_all_boundary_elements(
      read_safetensors(copy_to_buffer(length_prefix + std::string(header) + std::string(256, '\1'))));
}

// The first three bytes encode the dtype and two dimensions.
void read_raw_tensor(std::string_view bytes) {
  if (bytes.size() < 3) return;
  const auto get_byte = [&](size_t index) { return static_cast<uint8_t>(bytes[index]); };
  StoredTensor stored_tensor =
      load_samples(write_scratch_file("x.bin", bytes.substr(3)), TensorRole::inputs).front().front();
  const auto type = static_cast<DType>(get_byte(0) % (static_cast<int>(DType::boolean) + 1));
  interpret_raw_bytes(stored_tensor, type, {get_byte(1) - 1, get_byte(2)}, "a fuzzer");
  read_boundary_elements(stored_tensor.tensor);
}

}  // namespace

std::map<char, Parser> get_parsers() {
  return {
      {'n', {Syntax::text, read_array}},
      {'z',
       {Syntax::bytes, [](std::string_view bytes) { read_all_boundary_elements(read_npz(copy_to_buffer(bytes))); }}},
      {'s',
       {Syntax::bytes,
        [](std::string_view bytes) { read_all_boundary_elements(read_safetensors(copy_to_buffer(bytes))); }}},
      {'h', {Syntax::text, read_safetensors_header}},
      {'j', {Syntax::text, [](std::string_view text) { read_file("x.json", text); }}},
      {'i', {Syntax::text, read_sharded_checkpoint}},
      {'p', {Syntax::protobuf, [](std::string_view bytes) { read_file("x.pb", bytes); }}},
      {'r', {Syntax::bytes, read_raw_tensor}}};
}

}  // namespace tensorblame::fuzz
