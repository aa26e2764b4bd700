#pragma once

#include <string>
#include <vector>

#include "graph/operator_test_case.h"

// The notation of the `ops` tables for a node's arguments: "Tensor<[2, 7]> self = ?", "int dim = -1". A tensor whose
// type is not `default_dtype` has its type after the question mark.
namespace tensorblame {

// Formats the node's inputs and then its attributes. Inputs beyond `input_names` are named by index.
std::vector<std::string> format_generic_signature(const OperatorTestCase& test_case, DType default_dtype,
                                                  std::vector<std::string> input_names);

// Parts of a signature, for a format with its own argument model.
std::string format_bracketed_list(const std::vector<std::string>& items);
std::string format_python_float(double number);
std::string format_tensor_values(const Tensor& tensor);
// These functions return "" for an empty `tensor`.
std::string format_shape_suffix(const Tensor& tensor);
std::string format_dtype_suffix(const Tensor& tensor, DType default_dtype);

}  // namespace tensorblame
