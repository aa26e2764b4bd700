#include "harness.h"

#include <zip.h>

#include <algorithm>

#include "analysis/inputs/shape_resolution.h"
#include "analysis/pipelines/inspect.h"
#include "kernels/convert.h"
#include "kernels/deferred.h"
#include "kernels/parallel.h"
#include "report/terminal.h"
#include "support/file_writer.h"
#include "support/temporary_directory.h"
#include "tensorblame/error.h"

namespace tensorblame::fuzz {
namespace {

namespace fs = std::filesystem;

const Parser* find_parser(std::string_view input) {
  static const std::map<char, Parser> parser_table = get_parsers();
  const auto it = input.empty() ? parser_table.end() : parser_table.find(input.front());
  return it == parser_table.end() ? nullptr : &it->second;
}

}  // namespace

std::shared_ptr<Buffer> copy_to_buffer(std::string_view bytes) {
  std::shared_ptr<Buffer> buffer = Buffer::allocate(bytes.size());
  bytes.copy(reinterpret_cast<char*>(buffer->data()), bytes.size());
  return buffer;
}

const fs::path& get_scratch_directory() {
  static const TemporaryDirectory directory(fs::temp_directory_path() / "tensorblame-");
  return directory.path();
}

fs::path write_scratch_file(const fs::path& name, std::string_view bytes) {
  fs::path path = get_scratch_directory() / name;
  fs::create_directories(path.parent_path());
  fs::remove(path);  // some file systems flush a file to disk when it is truncated
  write_file(path, bytes);
  return path;
}

std::string create_zip_archive(const std::map<std::string, std::string>& members, bool use_deflate) {
  zip_source_t* output = zip_source_buffer_create(nullptr, 0, 0, nullptr);
  zip_source_keep(output);
  zip_t* archive = zip_open_from_source(output, ZIP_TRUNCATE, nullptr);
  for (const auto& [name, bytes] : members) {
    zip_source_t* member = zip_source_buffer(archive, bytes.data(), bytes.size(), 0);
    const zip_int64_t index = zip_file_add(archive, name.c_str(), member, 0);
    if (index < 0) zip_source_free(member);
    zip_set_file_compression(archive, index, use_deflate ? ZIP_CM_DEFLATE : ZIP_CM_STORE, 0);
  }
  zip_close(archive);
  zip_stat_t status{};
  zip_source_stat(output, &status);
  std::string bytes(status.size, '\0');
  zip_source_open(output);
  zip_source_read(output, bytes.data(), bytes.size());
  zip_source_free(output);
  return bytes;
}

void read_boundary_elements(const Tensor& tensor) {
  if (!tensor || tensor.count() == 0 || is_unexpanded(tensor)) return;
  double element = 0;
  for (const int64_t index : {int64_t{0}, tensor.count() - 1}) read_elements(tensor, index, {&element, 1});
}

void analyse_model(const Graph& model) {
  for (const ValueInfo& value : model.values) read_boundary_elements(value.constant);
  render_text(inspect(model));
  const Graph* const models[] = {&model};
  const std::vector<inputs::InputSlot> slots = inputs::create_input_slots(models, {}, {});
  using enum inputs::SampleVariant;
  for (const auto variant : {standard, edge_case, odd_image_size})
    inputs::resolve_input_shapes(models, slots, {}, variant);
}

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  set_thread_count(1);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  try {
    if (const Parser* parser = find_parser({data, size})) parser->parse({data + 1, size - 1});
  } catch (const Error&) {
    // Error is the expected result for most inputs.
  }
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t max_size, unsigned seed) {
  std::minstd_rand random(seed);
  const Parser* parser = find_parser({data, size});
  if (parser == nullptr) return mutate_bytes({data, size}, max_size).copy(data, max_size);
  std::string file(data + 1, size - 1);
  if (parser->syntax == Syntax::bytes || random() % 4 == 0) {
    file = mutate_bytes(std::move(file), max_size);
  } else {
    file = parser->syntax == Syntax::text ? mutate_text(std::move(file), random) : mutate_message(file, random);
  }
  return 1 + file.copy(data + 1, max_size - 1);
}
// NOLINTEND(readability-identifier-naming)

}  // namespace tensorblame::fuzz
