#include "io/tensor_proto.h"

#include "io/protobuf_wire.h"

// The numeric literals are field numbers from onnx.proto.
namespace tensorblame {

TensorProto parse_tensor_proto(std::string_view message) {
  TensorProto tensor;
  for (FieldReader field(message); field.next();) {
    if (field.tag() == 1) field.append_integers(tensor.dims);
    if (field.tag() == 2) tensor.data_type = field.get_integer();
    if (field.tag() == 3) tensor.is_segment = true;
    if (field.tag() == 4) tensor.float_data.push_back(field.get_fixed_width_bytes(sizeof(float)));
    if (field.tag() == 5 || field.tag() == 7 || field.tag() == 11) field.append_integers(tensor.integer_data);
    if (field.tag() == 8) tensor.name = field.get_bytes();
    if (field.tag() == 9) tensor.raw_data = field.get_bytes();
    if (field.tag() == 10) tensor.double_data.push_back(field.get_fixed_width_bytes(sizeof(double)));
    if (field.tag() == 13) tensor.external_data.insert(parse_string_map_entry(field.get_bytes()));
    if (field.tag() == 14) tensor.is_external = field.get_integer() == 1;
  }
  return tensor;
}

SparseTensorProto parse_sparse_tensor_proto(std::string_view message) {
  SparseTensorProto sparse;
  for (FieldReader field(message); field.next();) {
    if (field.tag() == 1) sparse.values = parse_tensor_proto(field.get_bytes());
    if (field.tag() == 2) sparse.indices = parse_tensor_proto(field.get_bytes());
    if (field.tag() == 3) field.append_integers(sparse.dims);
  }
  return sparse;
}

}  // namespace tensorblame
