#include "formats/tflite/options.h"

#include <fmt/format.h>

#include <map>
#include <vector>

namespace tensorblame::tflite {
namespace {

using FieldKind = OptionField::Kind;

constexpr std::string_view kPaddingNames[] = {"SAME", "VALID"};
constexpr std::string_view kActivationNames[] = {"NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT"};
constexpr std::string_view kMirrorModeNames[] = {"REFLECT", "SYMMETRIC"};
constexpr std::string_view kWeightsFormatNames[] = {"DEFAULT", "SHUFFLED4x16INT8"};

std::map<OptionsType, std::vector<OptionField>> make_option_tables() {
  using enum OptionField::Kind;
  const OptionField padding{"padding", enumeration, 0, kPaddingNames};
  const OptionField activation{kActivationAttribute, enumeration, 0, kActivationNames};
  const OptionField stride_w{"stride_w"};
  const OptionField stride_h{"stride_h"};
  const OptionField dilation_w{"dilation_w_factor", int32, 1};
  const OptionField dilation_h{"dilation_h_factor", int32, 1};
  const OptionField bias_type{"quantized_bias_type", verbatim_byte};
  const OptionField asymmetric_inputs{"asymmetric_quantize_inputs", verbatim_byte};
  const OptionField power_of_two_scale{"pot_scale_int16", verbatim_byte, 1};
  const OptionField align_corners{"align_corners", byte};
  const OptionField half_pixel_centers{"half_pixel_centers", byte};
  const OptionField axis{"axis"};
  return {
      {OptionsType::none, {}},
      {OptionsType::conv_2d, {padding, stride_w, stride_h, activation, dilation_w, dilation_h, bias_type}},
      {OptionsType::depthwise_conv_2d,
       {padding, stride_w, stride_h, {"depth_multiplier", verbatim_int32}, activation, dilation_w, dilation_h}},
      {OptionsType::conv_3d,
       {padding,
        {"stride_d"},
        stride_w,
        stride_h,
        activation,
        {"dilation_d_factor", int32, 1},
        dilation_w,
        dilation_h}},
      {OptionsType::transpose_conv, {padding, stride_w, stride_h, activation, bias_type}},
      {OptionsType::pool_2d, {padding, stride_w, stride_h, {"filter_width"}, {"filter_height"}, activation}},
      {OptionsType::fully_connected,
       {activation,
        {"weights_format", enumeration, 0, kWeightsFormatNames},
        {"keep_num_dims", byte},
        asymmetric_inputs,
        bias_type}},
      {OptionsType::batch_matmul, {{"adj_x", byte}, {"adj_y", byte}, asymmetric_inputs}},
      {OptionsType::add, {activation, power_of_two_scale}},
      {OptionsType::sub, {activation, power_of_two_scale}},
      {OptionsType::mul, {activation}},
      {OptionsType::div, {activation}},
      {OptionsType::l2_norm, {activation}},
      {OptionsType::softmax, {{"beta", float32}}},
      {OptionsType::leaky_relu, {{"alpha", float32}}},
      {OptionsType::gelu, {{"approximate", byte}}},
      {OptionsType::local_response_norm, {{"radius"}, {"bias", float32}, {"alpha", float32}, {"beta", float32}}},
      {OptionsType::resize_bilinear,
       {{"new_height", verbatim_int32}, {"new_width", verbatim_int32}, align_corners, half_pixel_centers}},
      {OptionsType::resize_nearest, {align_corners, half_pixel_centers}},
      {OptionsType::reducer, {{"keep_dims", byte}}},
      {OptionsType::cumsum, {{"exclusive", byte}, {"reverse", byte}}},
      {OptionsType::arg_max, {{"output_type", verbatim_byte}}},
      {OptionsType::arg_min, {{"output_type", verbatim_byte}}},
      {OptionsType::shape, {{"out_type", verbatim_byte}}},
      {OptionsType::cast, {{"in_data_type", verbatim_byte}, {"out_data_type", verbatim_byte}}},
      {OptionsType::reshape, {{"new_shape", int_list}}},
      {OptionsType::squeeze, {{"squeeze_dims", int_list}}},
      {OptionsType::concatenation, {axis, activation}},
      {OptionsType::pack, {{"values_count", verbatim_int32}, axis}},
      {OptionsType::unpack, {{"num", verbatim_int32}, axis}},
      {OptionsType::split, {{"num_splits", verbatim_int32}}},
      {OptionsType::split_v, {{"num_splits", verbatim_int32}}},
      {OptionsType::gather, {axis, {"batch_dims"}}},
      {OptionsType::one_hot, {axis}},
      {OptionsType::strided_slice,
       {{"begin_mask"}, {"end_mask"}, {"ellipsis_mask"}, {"new_axis_mask"}, {"shrink_axis_mask"}, {"offset", byte}}},
      {OptionsType::mirror_pad, {{"mode", enumeration, 0, kMirrorModeNames}}},
      {OptionsType::space_to_depth, {{"block_size"}}},
      {OptionsType::depth_to_space, {{"block_size"}}},
      // The shared implementations of control flow determine these names.
      {OptionsType::conditional, {{"then_branch", subgraph}, {"else_branch", subgraph}}},
      {OptionsType::loop, {{"test", subgraph}, {"body", subgraph}}},
  };
}

void read_option(const TableView& table, int index, const OptionField& field, const SubgraphLoader& load_subgraph,
                 Node& node) {
  const std::string name(field.name);
  const auto read_int32 = [&] { return int64_t{table.get_scalar<int32_t>(index, field.default_value)}; };
  const auto read_byte = [&] {
    return int64_t{table.get_scalar<uint8_t>(index, static_cast<uint8_t>(field.default_value))};
  };
  switch (field.kind) {
    case FieldKind::int32:
      return node.attributes.push_back({name, read_int32()});
    case FieldKind::byte:
      return node.attributes.push_back({name, read_byte()});
    case FieldKind::float32:
      return node.attributes.push_back({name, double{table.get_scalar<float>(index)}});
    case FieldKind::int_list:
      return node.attributes.push_back({name, table.get_integers(index)});
    case FieldKind::subgraph:
      return node.attributes.push_back({name, load_subgraph(read_int32())});
    case FieldKind::enumeration: {
      const int64_t value = read_byte();
      const bool is_known = value < std::ssize(field.value_names);
      return node.attributes.push_back(
          {name, is_known ? std::string(field.value_names[value]) : std::to_string(value)});
    }
    case FieldKind::verbatim_int32:
    case FieldKind::verbatim_byte:
      node.verbatim_attributes[name] =
          std::to_string(field.kind == FieldKind::verbatim_byte ? read_byte() : read_int32());
  }
}

}  // namespace

std::span<const OptionField> get_option_fields(OptionsType type) {
  static const std::map<OptionsType, std::vector<OptionField>> tables = make_option_tables();
  return tables.at(type);
}

void read_options(const TableView& table, OptionsType type, const SubgraphLoader& load_subgraph, Node& node) {
  int index = 0;
  for (const OptionField& field : get_option_fields(type)) read_option(table, index++, field, load_subgraph, node);
  while (index < table.field_count() && !table.has_field(index)) ++index;
  if (index < table.field_count()) node.attributes.push_back({fmt::format("field {}", index), int64_t{0}});
}

}  // namespace tensorblame::tflite
