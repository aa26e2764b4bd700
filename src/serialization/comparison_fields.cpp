// The field tables of TensorComparison and tensorblame/statistics.h.
#include <nlohmann/json.hpp>

#include "serialization/result_types.h"
#include "serialization/scalar_types.h"

namespace tensorblame::serialization {
namespace {

using BinCounts = decltype(Histogram::counts);

void write_bin_counts(const void* value, Json& json) { json = *static_cast<const BinCounts*>(value); }

void read_bin_counts(const Json& json, void* value) {
  BinCounts& counts = *static_cast<BinCounts*>(value);
  for (size_t index = 0; index < counts.size(); ++index) read_value(kInt64, json.at(index), &counts[index]);
}

void write_bin_edges(const void* value, Json& json) { json = *static_cast<const decltype(kHistogramEdges)*>(value); }
auto get_bin_edges(const Histogram&) { return kHistogramEdges; }

constexpr Type<BinCounts> kBinCounts = {{.write = write_bin_counts,
                                         .read = read_bin_counts,
                                         .schema = R"({"type": "array", "items": {"type": "integer"}})"}};
constexpr Type<std::remove_const_t<decltype(kHistogramEdges)>> kBinEdges = {
    {.write = write_bin_edges, .schema = R"({"type": "array", "items": {"type": "number"}})"}};

constexpr Field kHistogramFields[] = {
    map_member<&Histogram::counts>("counts", kBinCounts, "The number of differences in [edge i, edge i + 1)."),
    map_getter<get_bin_edges>("edges", kBinEdges, "The bin edges of torch.onnx.verification."),
    map_member<&Histogram::beyond>("beyond", kInt64, "The number of differences that exceed the last edge or are NaN."),
};
constexpr auto kHistogram = make_object_type<Histogram>(kHistogramFields, "histogram");

constexpr Field kScoreAgreementFields[] = {
    map_member<&ScoreAgreement::top1>("top1", kNumber, "The fraction of rows with the same argmax."),
    map_member<&ScoreAgreement::kl_divergence>("kl_divergence", kNumber, "Of the softmaxes; the mean over rows."),
    map_member<&ScoreAgreement::centred_error>("centred_error", kNumber,
                                               "The relative error after subtracting each row's mean."),
};
constexpr auto kScoreAgreement = make_object_type<ScoreAgreement>(kScoreAgreementFields, "scores");

constexpr Field kPositionAgreementFields[] = {
    map_member<&PositionAgreement::expected_token>("expected_token", kInt64, "The argmax of the expected logits."),
    map_member<&PositionAgreement::actual_token>("actual_token", kInt64, "The argmax of the actual logits."),
    map_member<&PositionAgreement::is_near_tie>("near_tie", kBoolean, "Whether the tokens differ and nearly tie."),
    map_member<&PositionAgreement::kl_divergence>("kl_divergence", kNumber, "Of the softmaxes."),
    map_member<&PositionAgreement::centred_error>("centred_error", kNumber,
                                                  "The relative error after subtracting the mean."),
};
constexpr auto kPositionAgreement = make_object_type<PositionAgreement>(kPositionAgreementFields, "position");

constexpr Field kToleranceFields[] = {
    map_member<&Tolerance::rtol>("rtol", kNumber, "The relative tolerance of `matching`."),
    map_member<&Tolerance::atol>("atol", kNumber, "The absolute tolerance of `matching`."),
};

// Maps `key` to a member of TensorComparison::statistics.
template <auto Member, class T>
constexpr Field map_statistic(std::string_view key, const Type<T>& type, std::string_view description) {
  return map_member<&TensorComparison::statistics, Member>(key, type, description);
}

constexpr Field kTensorComparisonFields[] = {
    map_member<&TensorComparison::name>("name", kString, "The tensor's name in the candidate."),
    map_member<&TensorComparison::reference_name>("reference_name", kString, "The tensor's name in the reference."),
    map_member<&TensorComparison::sample>("sample", kInt32, "An index into `samples`."),
    map_statistic<&Statistics::shape>("shape", kShape, "The shape of both tensors."),
    map_statistic<&Statistics::expected_dtype>("expected_dtype", kString,
                                               "The element type of the expected tensor, e."),
    map_statistic<&Statistics::actual_dtype>("actual_dtype", kString, "The element type of the actual tensor, a."),
    map_statistic<&Statistics::relative_error>("relative_error", kNumber, "|e - a| / |e| in the 2-norm."),
    map_member<&TensorComparison::output_error>(
        "output_error", kOptionalNumber,
        "For outputs: the error that decides the verdict, which large elements and a common offset cannot dominate.",
        kAddedAfterRelease),
    map_member<&TensorComparison::rounding_floor>("rounding_floor", kOptionalNumber,
                                                  "For outputs: the expected relative error from rounding alone."),
    map_member<&TensorComparison::needed_tolerance>("needed_tolerance", kOptionalNumber,
                                                    "The minimum rtol = atol at which every element matches."),
    map_statistic<&Statistics::centred_error>("centred_error", kNumber,
                                              "The relative error after subtracting each tensor's mean."),
    map_statistic<&Statistics::max_abs_diff>("max_abs_diff", kNumber, "The maximum of |e - a|."),
    map_statistic<&Statistics::max_rel_diff>("max_rel_diff", kNumber, "The maximum of |e - a| / (|e| + 1e-7)."),
    map_statistic<&Statistics::mean_abs_diff>("mean_abs_diff", kNumber, "The mean of |e - a|."),
    map_statistic<&Statistics::max_ulps>("max_ulps", kNumber, "The maximum difference in ULPs of the coarser type."),
    map_statistic<&Statistics::sqnr_db>("sqnr_db", kNumber, "The signal-to-quantisation-noise ratio in dB."),
    map_statistic<&Statistics::pcc>("pcc", kOptionalNumber, "The Pearson correlation coefficient."),
    map_statistic<&Statistics::cosine>("cosine", kOptionalNumber, "The cosine similarity."),
    map_statistic<&Statistics::count>("count", kInt64, "The number of elements."),
    map_statistic<&Statistics::equal>("equal", kInt64, "The number of bitwise equal elements."),
    map_statistic<&Statistics::matching>("matching", kInt64, "The number of elements within the tolerance."),
    inline_member<&TensorComparison::statistics, &Statistics::tolerance>(kTolerance),
    map_statistic<&Statistics::expected_nans>("expected_nans", kInt64, "The number of NaNs in e."),
    map_statistic<&Statistics::actual_nans>("actual_nans", kInt64, "The number of NaNs in a."),
    map_statistic<&Statistics::expected_infinities>("expected_infinities", kInt64, "The number of infinities in e."),
    map_statistic<&Statistics::actual_infinities>("actual_infinities", kInt64, "The number of infinities in a."),
    map_statistic<&Statistics::unequal_nonfinite>("unequal_nonfinite", kInt64,
                                                  "The number of unequal pairs with a non-finite value."),
    map_statistic<&Statistics::worst_index>("worst_index", kArrayOf<kInt64>, "The index of the maximum difference."),
    map_statistic<&Statistics::worst_expected>("worst_expected", kNumber, "e at `worst_index`."),
    map_statistic<&Statistics::worst_actual>("worst_actual", kNumber, "a at `worst_index`."),
    map_statistic<&Statistics::abs_diff_hist>("abs_diff_hist", kHistogram, "The absolute differences."),
    map_statistic<&Statistics::rel_diff_hist>("rel_diff_hist", kHistogram, "The relative differences."),
    map_member<&TensorComparison::scores>("scores", kOptionalOf<kScoreAgreement>,
                                          "For outputs that hold class scores."),
    map_member<&TensorComparison::positions>("positions", kArrayOf<kPositionAgreement>,
                                             "For logits of shape [1, positions, vocabulary].", kAddedAfterRelease),
    map_member<&TensorComparison::map>("error_map", kOptionalOf<kErrorMap>, "For outputs that differ, with a profile.",
                                       kMayBeMissing),
};

// Statistics::max_mixed_diff has no key, since the value equals `needed_tolerance`.
void restore_max_mixed_diff(const Json&, void* value) {
  auto& comparison = *static_cast<TensorComparison*>(value);
  comparison.statistics.max_mixed_diff = comparison.needed_tolerance.value_or(0);
}

}  // namespace

constexpr Type<Tolerance> kTolerance = make_object_type<Tolerance>(kToleranceFields);
constexpr Type<TensorComparison> kTensorComparison = make_object_type<TensorComparison>(
    kTensorComparisonFields, "comparison", "The difference between two tensors.", nullptr, restore_max_mixed_diff);

}  // namespace tensorblame::serialization
