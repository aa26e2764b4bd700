#include "formats/ggml/recording.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "io/external_data_path.h"
#include "io/input_file.h"
#include "support/error_context.h"
#include "support/fail.h"
#include "support/plain_text.h"

namespace tensorblame::ggml {
namespace {

using Json = nlohmann::json;

constexpr int64_t kRecordingVersion = 1;
constexpr size_t kMaxSourceCount = 10;
constexpr int64_t kMaxByteOffset = int64_t{1} << 40;
constexpr size_t kMaxRecordedTensorCount = 500'000;
constexpr int64_t kMaxZeroElementCount = int64_t{1} << 31;

int64_t parse_integer(const Json& json, std::string_view field_name, int64_t minimum, int64_t maximum) {
  if (!json.is_number_integer() || json.get<int64_t>() < minimum || json.get<int64_t>() > maximum)
    fail("\"{}\" must contain integers from {} to {}", field_name, minimum, maximum);
  return json.get<int64_t>();
}

int64_t read_integer_field(const Json& object, const char* field_name, int64_t minimum, int64_t maximum) {
  return parse_integer(object.at(field_name), field_name, minimum, maximum);
}

std::vector<int64_t> read_integer_list(const Json& object, const char* field_name, int64_t minimum, int64_t maximum) {
  std::vector<int64_t> values;
  for (const Json& item : object.at(field_name).get_ref<const Json::array_t&>())
    values.push_back(parse_integer(item, field_name, minimum, maximum));
  return values;
}

std::vector<int64_t> read_token_list(const Json& object, const char* field_name) {
  return read_integer_list(object, field_name, 0, std::numeric_limits<int32_t>::max());
}

// The field is absent, or an offset and a size.
std::shared_ptr<Buffer> read_data_range(const Json& object, const char* field_name,
                                        const std::shared_ptr<Buffer>& data) {
  if (!object.contains(field_name)) return nullptr;
  const auto data_size = static_cast<int64_t>(data->size());
  const std::vector<int64_t> range = read_integer_list(object, field_name, 0, data_size);
  if (range.size() != 2 || range[0] + range[1] > data_size)
    fail("\"{}\" must be a range of the {} bytes of {}", field_name, data_size, kRecordingDataFileName);
  return Buffer::make_subbuffer(data, data->bytes().subspan(range[0], range[1]));
}

Shape read_axis_values(const Json& object, const char* field_name) {
  Shape values = read_integer_list(object, field_name, 0, kMaxByteOffset);
  if (values.size() != kRank) fail("\"{}\" must have {} entries, got {}", field_name, kRank, values.size());
  std::ranges::reverse(values);
  return values;
}

RecordedTensor parse_recorded_tensor(const Json& json, const Recording& recording,
                                     const std::shared_ptr<Buffer>& data) {
  const int64_t last_index = std::ssize(recording.tensors) - 1;
  RecordedTensor tensor{.name = json.at("name").get<std::string>(),
                        .op_name = json.at("op").get<std::string>(),
                        .type_name = json.at("type").get<std::string>(),
                        .step = read_integer_field(json, "step", 0, std::ssize(recording.steps) - 1),
                        .shape = read_axis_values(json, "ne"),
                        .byte_strides = read_axis_values(json, "nb"),
                        .view_source = static_cast<int>(read_integer_field(json, "view_src", kNoTensor, last_index)),
                        .view_offset = read_integer_field(json, "view_offs", 0, kMaxByteOffset),
                        .is_weight = json.at("is_weight").get<bool>(),
                        .data = read_data_range(json, "data", data)};
  get_element_count(tensor.shape);
  const std::vector<int64_t> parameters =
      read_integer_list(json, "params", std::numeric_limits<int32_t>::min(), std::numeric_limits<int32_t>::max());
  const std::vector<int64_t> sources = read_integer_list(json, "src", kNoTensor, last_index);
  if (parameters.size() > kParameterCount || sources.size() > kMaxSourceCount)
    fail("there are {} parameters and {} sources, but the limits are {} and {}", parameters.size(), sources.size(),
         kParameterCount, kMaxSourceCount);
  std::ranges::copy(parameters, tensor.parameters.begin());
  tensor.sources.assign(sources.begin(), sources.end());
  if (tensor.view_source != kNoTensor && recording.tensors[tensor.view_source].view_source != kNoTensor)
    fail("\"view_src\" must not refer to a view");
  return tensor;
}

// The size of the data file limits neither ranges that overlap nor leaves of zeros, which it omits.
void validate_total_sizes(const Recording& recording, size_t data_size) {
  size_t byte_count = 0;
  int64_t zero_count = 0;
  for (const RecordedTensor& tensor : recording.tensors) {
    if (tensor.data) {
      byte_count += tensor.data->size();
    } else if (tensor.op_name.empty() && tensor.view_source == kNoTensor && !tensor.is_weight) {
      zero_count += get_element_count(tensor.shape);
    }
    if (byte_count > data_size)
      fail("the \"data\" ranges overlap at the tensor \"{}\"; record the model again", tensor.name);
    if (zero_count > kMaxZeroElementCount) {
      fail("the empty caches up to \"{}\" have {} elements, but the limit is {}; record a shorter prompt", tensor.name,
           zero_count, kMaxZeroElementCount);
    }
  }
}

Recording parse_recording_document(const Json& document, const std::shared_ptr<Buffer>& data) {
  if (document.at("version") != kRecordingVersion)
    fail("only version {} is supported; record the model again", kRecordingVersion);
  Recording recording{.model_file_name = document.at("model").get<std::string>(),
                      .runtime = document.at("runtime").get<std::string>(),
                      .has_results = document.at("has_results").get<bool>()};
  if (document.contains("prompt_tokens")) recording.prompt_tokens = read_token_list(document, "prompt_tokens");
  for (const Json& step : document.at("steps").get_ref<const Json::array_t&>())
    recording.steps.push_back({read_token_list(step, "tokens"), read_data_range(step, "fused_logits", data)});
  if (recording.steps.empty()) fail("\"steps\" is empty");
  const auto& tensors = document.at("tensors").get_ref<const Json::array_t&>();
  if (tensors.size() > kMaxRecordedTensorCount)
    fail("there are {} tensors, but the limit is {}; record fewer decode steps", tensors.size(),
         kMaxRecordedTensorCount);
  for (const Json& tensor : tensors) {
    try {
      recording.tensors.push_back(parse_recorded_tensor(tensor, recording, data));
    } catch (const Error& error) {
      fail("tensor {}: {}", recording.tensors.size(), error.what());
    }
  }
  validate_total_sizes(recording, data->size());
  return recording;
}

}  // namespace

bool is_recording(const std::filesystem::path& path) { return path_exists(path / kRecordingFileName); }

Recording parse_recording(std::string_view json_text, const std::shared_ptr<Buffer>& data) {
  try {
    return parse_recording_document(Json::parse(validate_json_depth(json_text)), data);
  } catch (const Json::exception& error) {
    fail("{}; record the model again", get_json_error_message(error));
  }
}

Recording read_recording(const std::filesystem::path& directory) {
  const std::filesystem::path path = directory / kRecordingFileName;
  const std::shared_ptr<Buffer> file = map_input_file(path);
  try {
    return parse_recording(as_string_view(*file),
                           Buffer::map_file(resolve_external_data_path(path, kRecordingDataFileName)));
  } catch (const Error& error) {
    fail_with_context(path.string(), error.what());
  }
}

}  // namespace tensorblame::ggml
