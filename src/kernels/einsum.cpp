#include "kernels/einsum.h"

#include <algorithm>
#include <string>
#include <vector>

#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/reduce.h"
#include "kernels/tensor_manipulation.h"
#include "support/fail.h"

namespace tensorblame {
namespace {

// One label per axis. Ellipsis axes have small integer codes, numbered from the last axis so that they broadcast.
struct Term {
  Tensor tensor;
  std::string labels;
};

bool contains_label(std::string_view labels, char label) { return labels.find(label) != std::string_view::npos; }

bool is_letter(char label) { return (label >= 'a' && label <= 'z') || (label >= 'A' && label <= 'Z'); }

std::string make_ellipsis_labels(int count) {
  std::string labels;
  for (int code = count; code > 0; --code) labels += static_cast<char>(code);
  return labels;
}

std::string expand_ellipsis(std::string_view text, int ellipsis_axes) {
  std::string letters(text);
  const size_t ellipsis_position = letters.find("...");
  if (ellipsis_position != std::string::npos) letters.erase(ellipsis_position, 3);
  if (!std::ranges::all_of(letters, is_letter)) fail("\"{}\" is not a valid einsum term", text);
  return ellipsis_position == std::string::npos
             ? letters
             : letters.insert(ellipsis_position, make_ellipsis_labels(ellipsis_axes));
}

// A repeated label takes the diagonal.
Term merge_repeated_labels(const Tensor& x, std::string_view labels) {
  std::string unique_labels;
  Shape shape;
  Shape strides;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const size_t previous_index = unique_labels.find(labels[axis]);
    if (previous_index == std::string::npos) {
      unique_labels += labels[axis];
      shape.push_back(x.size(axis));
      strides.push_back(x.strides()[axis]);
    } else if (shape[previous_index] == x.size(axis)) {
      strides[previous_index] += x.strides()[axis];
    } else {
      fail("the axes labelled {} differ in size in {}", labels[axis], to_string(x.shape()));
    }
  }
  return {x.as_strided(shape, strides, x.offset()), unique_labels};
}

Term parse_einsum_term(std::string_view text, const Tensor& x) {
  const int ellipsis_rank = x.rank() - static_cast<int>(std::ranges::count_if(text, is_letter));
  const std::string labels = expand_ellipsis(text, ellipsis_rank);
  if (std::ssize(labels) != x.rank())
    fail("einsum term \"{}\" does not match the rank of shape {}", text, to_string(x.shape()));
  return merge_repeated_labels(x, labels);
}

std::string filter_labels(std::string labels, std::string_view other_labels, bool select_shared) {
  std::erase_if(labels, [&](char label) { return contains_label(other_labels, label) != select_shared; });
  return labels;
}

Shape get_label_axes(const Term& term, std::string_view labels) {
  Shape axes;
  for (const char label : labels) axes.push_back(static_cast<int64_t>(term.labels.find(label)));
  return axes;
}

Shape get_label_sizes(const Term& term, std::string_view labels) {
  Shape sizes = get_label_axes(term, labels);
  for (int64_t& size : sizes) size = term.tensor.size(size);
  return sizes;
}

Shape concatenate_shapes(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Term sum_unused_labels(const Term& term, std::string_view required_labels) {
  const Shape axes = get_label_axes(term, filter_labels(term.labels, required_labels, false));
  if (axes.empty()) return term;
  return {squeeze(reduce(Reduction::sum, term.tensor, axes), axes), filter_labels(term.labels, required_labels, true)};
}

// Precondition: every label that occurs in only one of `a` and `b` is in `required_labels`.
Term contract_terms(const Term& a, const Term& b, std::string_view required_labels, Accumulator accumulator) {
  const std::string shared_labels = filter_labels(a.labels, b.labels, true);
  const std::string batch = filter_labels(shared_labels, required_labels, true);
  const std::string contracted_labels = filter_labels(shared_labels, required_labels, false);
  const std::string rows = filter_labels(a.labels, shared_labels, false);
  const std::string columns = filter_labels(b.labels, shared_labels, false);
  const Shape depth = broadcast_shapes(get_label_sizes(a, contracted_labels), get_label_sizes(b, contracted_labels));
  const auto as_matrices = [&](const Term& term, const std::string& free_labels) {
    const Tensor permuted_tensor = term.tensor.permute(get_label_axes(term, batch + free_labels + contracted_labels));
    const Shape matrix{get_element_count(get_label_sizes(term, free_labels)), get_element_count(depth)};
    return reshape(permuted_tensor.broadcast_to(concatenate_shapes(get_label_sizes(term, batch + free_labels), depth)),
                   concatenate_shapes(get_label_sizes(term, batch), matrix));
  };
  const Tensor lhs = as_matrices(a, rows);
  const Tensor rhs = as_matrices(b, columns).swap_axes(-1, -2);
  const Tensor product = contracted_labels.empty() ? lhs * rhs : matmul(lhs, rhs, accumulator);
  const Shape batches(product.shape().begin(), product.shape().end() - 2);
  return {reshape(product, concatenate_shapes(concatenate_shapes(batches, get_label_sizes(a, rows)),
                                              get_label_sizes(b, columns))),
          batch + rows + columns};
}

std::vector<Term> parse_einsum_terms(std::string_view text, std::span<const Tensor> operands) {
  if (std::ranges::count(text, ',') + 1 != std::ssize(operands)) {
    fail("einsum inputs \"{}\" must have one term per operand (operand count {})", text, operands.size());
  }
  std::vector<Term> terms;
  for (const Tensor& operand : operands) {
    const std::string_view term = text.substr(0, text.find(','));
    terms.push_back(parse_einsum_term(term, operand));
    text.remove_prefix(std::min(term.size() + 1, text.size()));
  }
  return terms;
}

// Returns the output of an equation without "->": the ellipsis, then the labels that occur once, sorted.
std::string infer_output_labels(std::string_view inputs) {
  std::string output_labels;
  for (char label = 'A'; label <= 'z'; ++label) {
    if (std::ranges::count(inputs, label) == 1) output_labels += label;
  }
  return "..." + output_labels;
}

}  // namespace

Tensor einsum(std::string_view equation, std::span<const Tensor> operands, Accumulator accumulator) {
  std::string text(equation);
  std::erase(text, ' ');
  const size_t arrow_position = text.find("->");
  const std::vector<Term> terms = parse_einsum_terms(text.substr(0, arrow_position), operands);

  // `suffix_labels[i]` contains the labels of terms [i, end).
  std::vector<std::string> suffix_labels(terms.size() + 1);
  for (size_t index = terms.size(); index-- > 0;) {
    suffix_labels[index] =
        suffix_labels[index + 1] + filter_labels(terms[index].labels, suffix_labels[index + 1], false);
  }
  const auto ellipsis_axes =
      static_cast<int>(std::ssize(suffix_labels[0]) - std::ranges::count_if(suffix_labels[0], is_letter));
  const std::string output = expand_ellipsis(
      arrow_position == std::string::npos ? infer_output_labels(text) : text.substr(arrow_position + 2), ellipsis_axes);
  if (filter_labels(suffix_labels[0], output, true).size() != output.size()) {
    fail("the output of einsum equation \"{}\" has a duplicate label or a label that is in no operand", equation);
  }

  Term result = sum_unused_labels(terms[0], output + suffix_labels[1]);
  for (size_t index = 1; index < terms.size(); ++index) {
    const std::string required_labels = output + suffix_labels[index + 1];
    result = contract_terms(result, sum_unused_labels(terms[index], required_labels + result.labels), required_labels,
                            accumulator);
  }
  return result.tensor.permute(get_label_axes(result, output));
}

}  // namespace tensorblame
