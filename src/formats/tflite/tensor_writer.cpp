#include "formats/tflite/tensor_writer.h"

#include <algorithm>

#include "formats/tflite/schema.h"
#include "io/element_stream.h"
#include "io/input_file.h"
#include "kernels/convert.h"
#include "support/fail.h"
#include "support/file_writer.h"

namespace tensorblame::tflite {
namespace {

constexpr size_t kBufferAlignment = 64;
constexpr size_t kInlineBufferAlignment = 16;

size_t align_buffer_offset(size_t offset) {
  return (offset + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
}

// A dynamic axis has the size -1.
Shape get_declared_sizes(const ValueInfo& value) {
  if (value.constant) return value.constant.shape();
  Shape sizes;
  for (const Dimension& axis : value.shape.value_or(std::vector<Dimension>())) sizes.push_back(axis.size);
  return sizes;
}

}  // namespace

// Buffer 0 is empty, for the tensors without data.
BufferListWriter::BufferListWriter(TableBuilder& builder, size_t max_inline_bytes)
    : builder_(builder), remaining_inline_bytes_(max_inline_bytes), tables_{builder.add_table({})} {}

int32_t BufferListWriter::add_buffer(const Tensor& constant) {
  tables_.push_back(add_table_with_data({}, kBufferDataFields, constant));
  return static_cast<int32_t>(tables_.size()) - 1;
}

ObjectOffset BufferListWriter::add_table_with_data(std::vector<TableBuilder::Field> fields, DataFields data_fields,
                                                   const Tensor& data) {
  const size_t size = get_encoded_size(data);
  if (size > remaining_inline_bytes_) {
    fields.push_back({data_fields.offset, uint64_t{0}});
    fields.push_back({data_fields.size, uint64_t{size}});
    appended_data_.push_back({builder_.add_table(fields), data_fields.offset, data});
    return appended_data_.back().table;
  }
  remaining_inline_bytes_ -= size;
  const Tensor encoded = encode_tensor(data, data.type());
  fields.push_back({data_fields.vector,
                    builder_.add_bytes(as_string_view(*encoded.buffer()).substr(0, size), kInlineBufferAlignment)});
  return builder_.add_table(fields);
}

void BufferListWriter::write_file(std::string_view flatbuffer, const std::filesystem::path& path) {
  size_t end = flatbuffer.size();
  for (const auto& [table, offset_field, data] : appended_data_) {
    builder_.update_field(table, offset_field, align_buffer_offset(end));
    end = align_buffer_offset(end) + get_encoded_size(data);
  }
  FileWriter file(path);
  file.write(flatbuffer);
  for (const auto& [table, offset_field, data] : appended_data_) {
    file.write(std::string(align_buffer_offset(file.position()) - file.position(), '\0'));
    write_encoded_elements(file, data, data.type());
  }
  file.write(std::string(kBufferAlignment, '\0'));  // vector kernels may read past the last element
  file.close();
}

bool TensorListWriter::fold_dequantiser(const Node& node) {
  if (node.op != &kDequantiser || !graph_.values[node.inputs[0]].constant) return false;
  const auto get_constant = [&](size_t index) { return graph_.values[node.inputs[index]].constant; };
  const Tensor values = dequantise_levels(get_constant(0), {get_constant(1), get_constant(2)});
  indices_[node.outputs[0]] = add_tensor({.name = graph_.values[node.outputs[0]].name, .constant = values}, {});
  return true;
}

int32_t TensorListWriter::get_index(ValueId id) {
  if (!indices_.contains(id)) indices_.emplace(id, add_tensor(graph_.values[id], find_value_quantisation(graph_, id)));
  return indices_.at(id);
}

ObjectOffset TensorListWriter::add_indices(const std::vector<ValueId>& ids) {
  std::vector<int32_t> indices(ids.size());
  std::ranges::transform(ids, indices.begin(), [&](ValueId id) { return get_index(id); });
  return builder_.add_vector(indices);
}

int32_t TensorListWriter::add_tensor(const ValueInfo& value, const Quantisation& quantisation) {
  const std::optional<DType> type = value.constant ? value.constant.type() : value.type;
  const auto type_code = std::ranges::find(kTensorTypes, type);
  if (!type || type_code == kTensorTypes.end())
    fail<Unsupported>("{}: the type of \"{}\" cannot be written for a runtime", graph_.source, value.name);
  const Shape signature = get_declared_sizes(value);
  Shape shape = signature;
  std::ranges::replace(shape, int64_t{-1}, int64_t{1});
  const ObjectOffset table = builder_.add_table(
      {{TensorField::shape, builder_.add_integers(shape)},
       {TensorField::type, static_cast<uint8_t>(type_code - kTensorTypes.begin())},
       {TensorField::buffer, value.constant.count() > 0 ? buffers_.add_buffer(value.constant) : 0},
       {TensorField::name, builder_.add_string(value.name)},
       {TensorField::quantisation, quantisation ? add_quantisation_table(value, quantisation) : ObjectOffset()},
       {TensorField::shape_signature, shape == signature ? ObjectOffset() : builder_.add_integers(signature)},
       {TensorField::has_rank, static_cast<uint8_t>(value.constant || value.shape ? 1 : 0)}});
  tables_.push_back(table);
  return static_cast<int32_t>(tables_.size()) - 1;
}

// The reader widens affine scales, and keeps blockwise scales in the storage type of their tensor.
ObjectOffset TensorListWriter::add_quantisation_table(const ValueInfo& value, const Quantisation& quantisation) {
  const Tensor& scale = quantisation.scale;
  if (scale.storage() != DType::f64) {
    return builder_.add_table({{QuantisationField::details_type, kBlockwiseDetailsType},
                               {QuantisationField::details, add_blockwise_table(value, quantisation)}});
  }
  const std::vector<double> scales = to_floats(scale);
  const auto axis = std::ranges::max_element(scale.shape()) - scale.shape().begin();
  return builder_.add_table(
      {{QuantisationField::scale, builder_.add_vector(std::vector<float>(scales.begin(), scales.end()))},
       {QuantisationField::zero_point,
        builder_.add_vector(to_ints(quantisation.zero_point.broadcast_to(scale.shape())))},
       {QuantisationField::axis, static_cast<int32_t>(axis)}});
}

ObjectOffset TensorListWriter::add_blockwise_table(const ValueInfo& value, const Quantisation& quantisation) {
  const auto add_parameter = [&](const Tensor& parameter, std::string_view suffix) {
    return add_tensor({.name = value.name + std::string(suffix), .constant = parameter.with_type(parameter.storage())},
                      {});
  };
  Shape block_shape = get_declared_sizes(value);
  for (int axis = 0; axis < std::min<int64_t>(quantisation.scale.rank(), std::ssize(block_shape)); ++axis)
    block_shape[axis] /= quantisation.scale.size(axis);
  const bool has_zero_points = std::ranges::any_of(to_floats(quantisation.zero_point), [](double x) { return x != 0; });
  const int64_t last_size = block_shape.empty() ? 1 : block_shape.back();
  const bool blocks_last_axis_only = get_element_count(block_shape) == last_size;
  return builder_.add_table(
      {{BlockwiseField::scales, add_parameter(quantisation.scale, "/scales")},
       {BlockwiseField::zero_points, has_zero_points ? add_parameter(quantisation.zero_point, "/zero_points") : -1},
       {BlockwiseField::block_size, static_cast<int32_t>(blocks_last_axis_only ? last_size : 0)},
       {BlockwiseField::block_shape, blocks_last_axis_only ? ObjectOffset() : builder_.add_integers(block_shape)}});
}

}  // namespace tensorblame::tflite
