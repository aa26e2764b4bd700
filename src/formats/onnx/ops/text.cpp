#include <algorithm>
#include <map>

#include "formats/onnx/ops/common.h"
#include "formats/onnx/ops/tables.h"
#include "kernels/convert.h"
#include "kernels/tensor_manipulation.h"
#include "support/interrupt.h"

namespace tensorblame::onnx {
namespace {

// Maps each n-gram whose length is in the counted range to its output column.
using NgramColumnMap = std::map<Shape, int64_t>;

NgramColumnMap build_ngram_column_map(OperatorContext& context, const Shape& ngram_indexes, int64_t min_gram_length,
                                      int64_t max_gram_length) {
  const auto pool = context.get_attribute<Shape>("pool_int64s");
  auto starts = context.get_attribute<Shape>("ngram_counts");
  starts.push_back(std::ssize(pool));
  if (starts.front() < 0 || !std::ranges::is_sorted(starts))
    fail("ngram_counts must be ascending offsets into a pool of size {}", pool.size());
  NgramColumnMap columns;
  auto column = ngram_indexes.begin();
  for (int64_t length = 1; length < std::ssize(starts); ++length) {
    for (int64_t start = starts[length - 1]; start + length <= starts[length]; start += length, ++column) {
      if (column == ngram_indexes.end() || *column < 0)
        fail("ngram_indexes must have a non-negative column for each n-gram");
      if (length >= min_gram_length && length <= max_gram_length)
        columns[Shape(&pool[start], &pool[start] + length)] = *column;
    }
  }
  return columns;
}

void count_ngrams(std::span<const int64_t> tokens, const NgramColumnMap& columns, int64_t max_gram_length,
                  int64_t max_skip_count, double* counts) {
  const int64_t token_count = std::ssize(tokens);
  for (int64_t skip_count = 0; skip_count <= std::min(max_skip_count, token_count); ++skip_count) {
    throw_if_interrupted();
    for (int64_t start = 0; start < token_count; ++start) {
      Shape ngram;
      for (int64_t token_index = start; token_index < token_count && std::ssize(ngram) < max_gram_length;
           token_index += skip_count + 1) {
        ngram.push_back(tokens[token_index]);
        const auto column_it = columns.find(ngram);
        // Count a unigram only once, since it is the same for every `skip_count`.
        if (column_it != columns.end() && (ngram.size() > 1 || skip_count == 0)) ++counts[column_it->second];
      }
    }
  }
}

// The specification indexes "weights" by n-gram, but ONNX's reference implementation indexes it by column.
Tensor read_column_weights(OperatorContext& context, const Shape& ngram_indexes) {
  const auto weights = context.get_attribute<std::vector<double>>("weights", {});
  if (weights.empty()) return Tensor::scalar(1);
  if (ngram_indexes != make_axis_range(0, std::ssize(weights)))
    fail<Unsupported>("weights are not supported unless ngram_indexes counts up from 0");
  return Tensor::from_floats(weights, {std::ssize(weights)});
}

void run_tf_idf_vectorizer(OperatorContext& context) {
  const Tensor tokens = as_ints(context.input(0));
  if (tokens.rank() != 1) require_rank(tokens, 2, "the input");
  if (context.find_attribute<std::vector<std::string>>("pool_strings"))
    fail<Unsupported>("the element type string is not supported");
  const auto ngram_indexes = context.get_attribute<Shape>("ngram_indexes");
  const auto max_gram_length = context.get_attribute<int64_t>("max_gram_length");
  const auto max_skip_count = context.get_attribute<int64_t>("max_skip_count");
  const NgramColumnMap columns = build_ngram_column_map(
      context, ngram_indexes, context.get_attribute<int64_t>("min_gram_length"), max_gram_length);
  Shape shape = tokens.shape();
  shape.back() = ngram_indexes.empty() ? 0 : std::min(std::ranges::max(ngram_indexes), kMaxElements) + 1;
  const Tensor counts = copy_tensor(full(shape, 0, DType::f32));
  const int64_t length = tokens.size(-1);
  for (int64_t row = 0; row * length < tokens.count(); ++row) {
    count_ngrams(std::span(tokens.data<int64_t>() + row * length, length), columns, max_gram_length, max_skip_count,
                 counts.mutable_data<double>() + row * shape.back());
  }
  enum class Mode : uint8_t { counts, weights, both };
  const auto mode =
      read_enum_attribute<Mode>(context, "mode", {{"TF", Mode::counts}, {"IDF", Mode::weights}, {"TFIDF", Mode::both}});
  if (mode != Mode::counts)
    return context.set_output((mode == Mode::both ? counts : clamp(counts, 0, 1)) *
                              read_column_weights(context, ngram_indexes));
  context.ignore_attribute("weights", "mode TF does not use weights");
  context.set_output(counts);
}

constexpr OperatorDefinition kTextOperators[] = {
    {9, {"TfIdfVectorizer", run_tf_idf_vectorizer}},
};

}  // namespace

std::span<const OperatorDefinition> get_text_operators() { return kTextOperators; }

}  // namespace tensorblame::onnx
