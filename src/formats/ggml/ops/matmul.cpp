#include <map>
#include <vector>

#include "formats/ggml/blocks.h"
#include "formats/ggml/ops/common.h"

// The operators that read weights, which may be quantised.
namespace tensorblame::ggml {
namespace {

PackedWeight read_packed_blocks(OperatorContext& context, int input_index) {
  return describe_packed_weight(context.input(input_index), read_type_attribute(context));
}

// The analysis may have substituted floats for the blocks.
Tensor read_weight(OperatorContext& context, int input_index, const ElementType& type) {
  const Tensor& weight = context.input(input_index);
  return add_leading_unit_axes(weight.storage() == DType::u8 ? decode_blocks(weight, type) : weight);
}

void run_dequantise(OperatorContext& context) {
  set_result(context, read_weight(context, 0, read_type_attribute(context)).with_type(DType::f32));
}

void run_get_rows(OperatorContext& context) {
  const Tensor table = read_weight(context, 0, read_type_attribute(context));
  const Tensor indices = select(get_4d_input(context, 1), 0, 0);
  const Tensor rows = table.size(0) == 1 && table.size(1) == 1
                          ? gather(reshape(table, {table.size(2), table.size(3)}), indices, 0)
                          : gather_slices(table, unsqueeze(indices, 3), 2);
  set_result(context, is_float(rows.type()) ? rows.with_type(DType::f32) : rows);
}

void run_mul_mat(OperatorContext& context) {
  const ElementType& type = read_type_attribute(context);
  const Tensor x = convert_for_product(context, get_4d_input(context, 0), type).with_type(DType::f32);
  set_result(context, multiply_by_transposed(x, read_weight(context, 1, type), context.select_accumulator(x.type())));
}

// Input 0 is [tokens, slots or 1, features], input 1 is [experts, rows, features], and input 2 has the expert of each
// slot of each token.
void run_mul_mat_id(OperatorContext& context) {
  const ElementType& type = read_type_attribute(context);
  const Tensor experts = select(read_weight(context, 1, type), 0, 0);
  const Tensor expert_ids = get_4d_input(context, 2);
  const Tensor x = convert_for_product(context, get_4d_input(context, 0), type).with_type(DType::f32);
  const Shape slot_shape{1, expert_ids.size(2), expert_ids.size(3), x.size(3)};
  const Tensor rows = reshape(tile_to_shape(x, slot_shape).broadcast_to(slot_shape), {expert_ids.count(), x.size(3)});

  std::map<int64_t, std::vector<int64_t>> slots_by_expert;
  for (int64_t slot = 0; const int64_t expert : to_ints(expert_ids)) slots_by_expert[expert].push_back(slot++);
  const Tensor result = Tensor::allocate(DType::f32, {expert_ids.count(), experts.size(1)});
  for (const auto& [expert, slots] : slots_by_expert) {
    if (expert < 0) fail<Unsupported>("the expert index {} is not supported", expert);
    const Tensor products = matmul(gather(rows, make_int_vector(slots), 0), select(experts, 0, expert).swap_axes(0, 1),
                                   context.select_accumulator(x.type()));
    for (int64_t row = 0; row < std::ssize(slots); ++row)
      copy_into(result.slice(0, slots[row], 1), products.slice(0, row, 1));
  }
  set_result(context, reshape(result, {expert_ids.size(2), expert_ids.size(3), experts.size(1)}));
}

void run_add_id(OperatorContext& context) {
  const Tensor biases = flatten(get_4d_input(context, 1), 3);
  set_result(context, get_4d_input(context, 0) + gather(biases, select(get_4d_input(context, 2), 0, 0), 0));
}

// The lowering adds kPackedWeight to a node that reads blocks. The parameter words of a product are precision hints.
constexpr OperatorDefinition kMatmulOperators[] = {
    {{"DEQUANTISE", run_dequantise, kDataMovement, {}, 1 << 0, read_packed_blocks}, 1, "", false, 0},
    {{"GET_ROWS", run_get_rows, kDataMovement | kGather, {}, 1 << 0, read_packed_blocks}, 2, "", false, 0},
    {{"MUL_MAT", run_mul_mat, kContraction | kHasSpecVariants, {}, 1 << 1, read_packed_blocks},
     2,
     "_ _ _ _",
     false,
     0,
     true},
    {{"MUL_MAT_ID", run_mul_mat_id, kContraction | kHasSpecVariants, {}, 1 << 1, read_packed_blocks},
     3,
     "_ _ _ _",
     false,
     0,
     true},
    {{"ADD_ID", run_add_id}, 3},
};

}  // namespace

std::span<const OperatorDefinition> get_matmul_operators() { return kMatmulOperators; }

}  // namespace tensorblame::ggml
