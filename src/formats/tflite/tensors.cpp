#include "formats/tflite/tensors.h"

#include <algorithm>

#include "formats/tflite/schema.h"
#include "kernels/convert.h"
#include "kernels/tensor_manipulation.h"
#include "support/fail.h"

namespace tensorblame::tflite {
namespace {

// Operators ignore the parameters of wider integers. Those of a bias follow from the other operands.
constexpr int kMaxQuantisedBits = 16;

class TensorListReader {
 public:
  TensorListReader(const FlatBufferFile& file, const TableView& subgraph, std::span<const TableView> buffers)
      : file_(file), tables_(subgraph.get_tables(SubgraphField::tensors)), buffers_(buffers) {}

  std::vector<TensorEntry> read_all() {
    entries_.resize(tables_.size());
    // Blockwise parameters are other tensors, so they are read in a second pass.
    for (const auto read_part : {&TensorListReader::read_value, &TensorListReader::read_parameters}) {
      for (size_t index = 0; index < tables_.size(); ++index) (this->*read_part)(index);
    }
    return std::move(entries_);
  }

 private:
  void require_valid(bool is_valid, size_t index, std::string_view reason) const {
    if (!is_valid) file_.fail_invalid(fmt::format("tensor \"{}\" {}", entries_[index].value.name, reason));
  }

  Shape read_shape(size_t index) const {
    Shape shape = tables_[index].get_integers(TensorField::shape);
    double count = 1;
    for (const int64_t size : shape) count *= static_cast<double>(std::max<int64_t>(size, 1));
    require_valid(shape.size() <= kMaxRank && count <= kMaxElements, index,
                  fmt::format("exceeds the limit of {} axes or {} elements", kMaxRank, kMaxElements));
    return shape;
  }

  std::span<const std::byte> read_data(size_t index) const {
    const auto buffer_index = tables_[index].get_scalar<uint32_t>(TensorField::buffer);
    if (buffer_index == 0) return {};
    require_valid(buffer_index < buffers_.size(), index,
                  fmt::format("has buffer index {}, but the buffer count is {}", buffer_index, buffers_.size()));
    return buffers_[buffer_index].get_data(kBufferDataFields);
  }

  static std::string find_unsupported_storage(const TableView& table) {
    if (table.get_scalar<uint8_t>(TensorField::is_variable) != 0) return "is a variable";
    if (table.has_field(TensorField::sparsity)) return "is sparse";
    return table.get_scalar<uint32_t>(TensorField::external_buffer) != 0 ? "is stored in another file" : "";
  }

  void read_value(size_t index) {
    const TableView& table = tables_[index];
    auto& [value, quantisation, unsupported_reason] = entries_[index];
    value.name = table.get_string(TensorField::name);
    if (value.name.empty()) value.name = fmt::format("tensor_{}", index);
    const Shape shape = read_shape(index);
    const Shape signature = table.get_integers(TensorField::shape_signature);
    value.shape.emplace();
    for (const int64_t size : signature.size() == shape.size() ? signature : shape)
      value.shape->push_back({std::max<int64_t>(size, -1)});
    const auto type_code = table.get_scalar<uint8_t>(TensorField::type);
    if (type_code < kTensorTypes.size()) value.type = kTensorTypes[type_code];
    unsupported_reason = value.type ? find_unsupported_storage(table) : fmt::format("has the type code {}", type_code);
    value.constant = unsupported_reason.empty() ? read_constant(index, shape) : Tensor::scalar(0, DType::f32);
  }

  Tensor read_constant(size_t index, const Shape& shape) const {
    const std::span<const std::byte> data = read_data(index);
    const DType type = *entries_[index].value.type;
    if (data.empty() && std::ranges::count(shape, 0) == 0) return {};
    require_valid(std::ranges::all_of(shape, [](int64_t size) { return size >= 0; }), index,
                  fmt::format("has data and the shape {}", to_string(shape)));
    if (get_element_count(shape) == 0) return Tensor::allocate(type, shape);
    const int64_t byte_count = (get_element_count(shape) * get_dtype_info(type).bits + 7) / 8;
    require_valid(std::ssize(data) >= byte_count, index,
                  fmt::format("has {} bytes, but {} {} needs {}", data.size(), get_dtype_name(type), to_string(shape),
                              byte_count));
    return {type, shape, Buffer::make_subbuffer(file_.bytes(), data)};
  }

  void read_parameters(size_t index) {
    TensorEntry& entry = entries_[index];
    const std::optional<DType> type = entry.value.type;
    if (!entry.unsupported_reason.empty() || is_float(*type) || type == DType::boolean ||
        get_dtype_info(*type).bits > kMaxQuantisedBits)
      return;
    const TableView table = tables_[index].get_table(TensorField::quantisation);
    const auto details_type = table.get_scalar<uint8_t>(QuantisationField::details_type);
    if (details_type == 0) {
      entry.quantisation = read_affine_parameters(index, table);
    } else if (details_type == kBlockwiseDetailsType) {
      entry.quantisation = read_blockwise_parameters(index, table.get_table(QuantisationField::details));
    }
    if (details_type != 0 && !entry.quantisation)
      entry.unsupported_reason = "has custom or multi-axis quantisation, or partial blocks";
  }

  Quantisation read_affine_parameters(size_t index, const TableView& table) const {
    const std::vector<float> scales = table.get_numbers<float>(QuantisationField::scale);
    if (scales.empty()) return {};
    Shape zero_points = table.get_numbers<int64_t>(QuantisationField::zero_point);
    require_valid(zero_points.size() <= 1 || zero_points.size() == scales.size(), index,
                  fmt::format("has {} scales and {} zero points", scales.size(), zero_points.size()));
    if (zero_points.empty()) zero_points = {0};
    const bool has_one_zero_point = std::ranges::count(zero_points, zero_points.front()) == std::ssize(zero_points);
    if (has_one_zero_point) zero_points.resize(1);
    Shape parameter_shape;
    if (scales.size() > 1) {
      const Shape shape = read_shape(index);
      // Old converters give a vector the axis of the filter that it belongs to.
      const int64_t axis = shape.size() == 1 ? 0 : table.get_scalar<int32_t>(QuantisationField::axis);
      require_valid(axis >= 0 && axis < std::ssize(shape) && shape[axis] == std::ssize(scales), index,
                    fmt::format("has {} scales for axis {} of shape {}", scales.size(), axis, to_string(shape)));
      parameter_shape.assign(shape.size(), 1);
      parameter_shape[axis] = shape[axis];
    }
    return {
        Tensor::from_floats(std::vector<double>(scales.begin(), scales.end()), parameter_shape, DType::f32),
        Tensor::from_ints(zero_points, has_one_zero_point ? Shape() : parameter_shape, *entries_[index].value.type)};
  }

  Tensor get_block_parameter(size_t index, int64_t parameter_index, const Shape& parameter_shape) const {
    const bool exists = parameter_index >= 0 && parameter_index < std::ssize(entries_);
    const Tensor parameter = exists && entries_[parameter_index].unsupported_reason.empty()
                                 ? entries_[parameter_index].value.constant
                                 : Tensor();
    require_valid(parameter && (parameter.count() == 1 || parameter.count() == get_element_count(parameter_shape)),
                  index,
                  fmt::format("needs a constant of shape {} as its parameter tensor {}", to_string(parameter_shape),
                              parameter_index));
    return reshape(parameter, parameter.count() == 1 ? Shape() : parameter_shape);
  }

  // Returns an empty result unless the blocks divide the tensor.
  Quantisation read_blockwise_parameters(size_t index, const TableView& table) const {
    Shape parameter_shape = read_shape(index);
    Shape block_shape = table.get_integers(BlockwiseField::block_shape);
    if (block_shape.empty() && !parameter_shape.empty()) {
      block_shape.assign(parameter_shape.size(), 1);
      block_shape.back() = table.get_scalar<int32_t>(BlockwiseField::block_size);
    }
    if (block_shape.size() != parameter_shape.size()) return {};
    for (size_t axis = 0; axis < block_shape.size(); ++axis) {
      if (block_shape[axis] < 1 || parameter_shape[axis] < 1 || parameter_shape[axis] % block_shape[axis] != 0)
        return {};
      parameter_shape[axis] /= block_shape[axis];
    }
    const DType type = *entries_[index].value.type;
    const Tensor scale = get_block_parameter(index, table.get_scalar<int32_t>(BlockwiseField::scales), parameter_shape);
    const auto zero_point_index = table.get_scalar<int32_t>(BlockwiseField::zero_points, -1);
    // The writer identifies affine scales by their float64 storage.
    if (!is_float(scale.type()) || scale.type() == DType::f64) return {};
    return {scale.with_type(DType::f32),
            zero_point_index < 0 ? full({}, 0, type)
                                 : get_block_parameter(index, zero_point_index, parameter_shape).with_type(type)};
  }

  const FlatBufferFile& file_;
  std::vector<TableView> tables_;
  std::span<const TableView> buffers_;
  std::vector<TensorEntry> entries_;
};

}  // namespace

std::vector<TensorEntry> read_tensors(const FlatBufferFile& file, const TableView& subgraph,
                                      std::span<const TableView> buffers) {
  return TensorListReader(file, subgraph, buffers).read_all();
}

}  // namespace tensorblame::tflite
