// Fuzzes the PyTorch readers: archives, their JSON and pickle entries, recordings, and operator tables.
#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <cstdlib>

#include "formats/aten/reader.h"
#include "formats/aten/recording.h"
#include "formats/aten/table.h"
#include "harness.h"
#include "io/torch_archive.h"

namespace tensorblame::fuzz {
namespace {

void read_archive(std::string_view bytes) { analyse_model(aten::read_model("model.pt2", copy_to_buffer(bytes))); }

// `text` consists of alternating lines: a member name, then the member's content.
void read_members(std::string_view text) {
  const std::vector<std::string> lines = absl::StrSplit(std::string(text), '\n');
  std::map<std::string, std::string> members;
  for (size_t index = 0; index + 1 < lines.size(); index += 2) members["archive/" + lines[index]] = lines[index + 1];
  read_archive(create_zip_archive(members));
}

void read_pickle(std::string_view bytes) {
  const std::string archive =
      create_zip_archive({{"archive/data.pkl", std::string(bytes)}, {"archive/data/0", std::string(64, '\1')}});
  for (const StoredTensor& saved : parse_saved_tensors(copy_to_buffer(archive))) read_boundary_elements(saved.tensor);
}

// `text` has one line each for the manifest and the program. The weights are those that the seeds refer to.
void read_recording(std::string_view text) {
  const std::vector<std::string> lines = absl::StrSplit(std::string(text), absl::MaxSplits('\n', 1));
  const std::string header = R"({"a":{"dtype":"F16","shape":[9],"data_offsets":[0,18]},)"
                             R"("b":{"dtype":"F16","shape":[3],"data_offsets":[18,24]}})";
  const std::string header_size = static_cast<char>(header.size()) + std::string(7, '\0');
  write_scratch_file("weights.safetensors", header_size + header + std::string(24, '\1'));
  write_scratch_file("constants.bin", std::string(256, '\1'));
  write_scratch_file("pytorch_recording.json", lines.front());
  write_scratch_file("program.json", lines.back());
  analyse_model(aten::read_saved_recording(get_scratch_directory()));
}

// Rows with large tensors are legitimately slow, so they are skipped.
bool is_within_size_limit(const aten::OperatorTableRow& row) {
  constexpr double kMaxElementCount = 1 << 14;
  double product = 1;
  for (const aten::TableArgument& argument : row.arguments) {
    std::string text = argument.type + ' ' + argument.value;
    for (char* cursor = text.data(); *cursor != '\0';) {
      const double number = absl::ascii_isdigit(*cursor) ? std::strtod(cursor, &cursor) : (++cursor, 1);
      if (number > 1 && number <= kMaxElements) product *= number;
    }
  }
  return product <= kMaxElementCount;
}

void read_table(std::string_view text) {
  RandomEngine random;  // NOLINT(cert-msc32-c,cert-msc51-cpp): failures must be reproducible
  for (const aten::OperatorTableRow& row : aten::parse_table(text, "table").rows) {
    if (is_within_size_limit(row)) aten::make_test_case(row, DType::bf16, random);
  }
}

}  // namespace

std::map<char, Parser> get_parsers() {
  return {{'a', {Syntax::bytes, read_archive}},
          {'m', {Syntax::text, read_members}},
          {'p', {Syntax::bytes, read_pickle}},
          {'r', {Syntax::text, read_recording}},
          {'t', {Syntax::text, read_table}}};
}

}  // namespace tensorblame::fuzz
