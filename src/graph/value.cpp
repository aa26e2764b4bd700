#include "graph/value.h"

#include "kernels/convert.h"

namespace tensorblame {

Value::Value(std::vector<Tensor> items) : list(std::make_shared<const std::vector<Tensor>>(std::move(items))) {}

Tensor flatten_value(const Value& value) {
  if (value.tensor) return value.tensor;
  const std::vector<Tensor> empty_list;
  const std::vector<Tensor>& items = value.list ? *value.list : empty_list;
  int64_t count = 0;
  for (const Tensor& item : items) count += item.count();
  Tensor result = Tensor::allocate(items.empty() ? DType::f32 : items.front().type(), {count});
  int64_t offset = 0;
  for (const Tensor& item : items) {
    copy_into(result.slice(0, offset, item.count()), reshape(item, {item.count()}));
    offset += item.count();
  }
  return result;
}

}  // namespace tensorblame
