// The field tables of tensorblame/profile.h.
#include <fmt/format.h>

#include <charconv>

#include "graph/layer_labels.h"
#include "serialization/result_types.h"
#include "serialization/scalar_types.h"

namespace tensorblame::serialization {
namespace {

template <int SignificantDigitCount>
void write_rounded_number(const void* value, Json& json) {
  double number = *static_cast<const double*>(value);
  const std::string text = fmt::format("{:.{}g}", number, SignificantDigitCount);
  std::from_chars(text.data(), text.data() + text.size(), number);
  write_number(&number, json);
}

// Profile values are estimates, so few significant digits suffice. A magnitude has more digits, since the value may be
// close to a format's limit.
constexpr std::string_view kNumberReference = R"({"$ref": "#/definitions/number"})";
constexpr Type<double> kErrorEstimate = {
    {.write = write_rounded_number<3>, .read = read_number, .schema = kNumberReference}};
constexpr Type<double> kMagnitudeEstimate = {
    {.write = write_rounded_number<6>, .read = read_number, .schema = kNumberReference}};

std::optional<int64_t> find_point_layer(const ProfilePoint& point) { return find_layer_label(point.scope, point.node); }

constexpr Field kProfilePointFields[] = {
    map_member<&ProfilePoint::node>("node", kString, "The node that computes the activation."),
    map_member<&ProfilePoint::op_type>("op_type", kString, "The node's operator type."),
    map_member<&ProfilePoint::scope>("scope", kString, "The node's module path, or empty."),
    map_getter<find_point_layer>("layer", kOptionalOf<kInt64>, "The layer index in `scope` or `node`, if any.",
                                 kAddedAfterRelease),
    map_member<&ProfilePoint::dtype>("dtype", kString, "The activation's element type."),
    map_member<&ProfilePoint::shape>("shape", kShape, "The activation's shape."),
    map_member<&ProfilePoint::error>("error", kOptionalOf<kErrorEstimate>,
                                     "The relative error: observed if available, otherwise simulated."),
    map_member<&ProfilePoint::inherited>("inherited", kOptionalOf<kErrorEstimate>,
                                         "The maximum error among the node's inputs."),
    map_member<&ProfilePoint::caused>("caused", kOptionalOf<kErrorEstimate>, "The node's error, given exact inputs."),
    map_member<&ProfilePoint::floor>("floor", kOptionalOf<kErrorEstimate>,
                                     "The expected rounding error up to this node."),
    map_member<&ProfilePoint::largest>("largest", kOptionalOf<kMagnitudeEstimate>,
                                       "The maximum magnitude, before rounding."),
};

constexpr Type<std::string> kBinString = {
    {.write = write_string, .read = read_string, .schema = R"({"type": "string", "pattern": "^[0-9!]{1,64}$"})"}};

constexpr Field kErrorMapFields[] = {
    map_member<&ErrorMap::shape>("shape", kShape, "The tensor's shape."),
    map_member<&ErrorMap::largest>("largest", kNumber, "The maximum finite absolute difference."),
    map_member<&ErrorMap::axes>("axes", kArrayOf<kBinString>, "The bins of each axis of size > 1."),
    map_member<&ErrorMap::rows>("rows", kArrayOf<kBinString>,
                                "The bins of the last two such axes; empty if there is only one."),
};

constexpr Field kNearbyNodeFields[] = {
    map_member<&NearbyNode::name>("name", kString, "The node's name."),
    map_member<&NearbyNode::op_type>("op_type", kString, "The node's operator type."),
    map_member<&NearbyNode::attributes>("attributes", kStrings, "Short attributes only, such as axis=-1."),
    map_member<&NearbyNode::inputs>("inputs", kStrings,
                                    "The producer of each input, or the value's name if it has none."),
    map_member<&NearbyNode::constants>("constants", kStrings, "The constant operands, with their values or shapes.",
                                       kAddedAfterRelease),
    map_member<&NearbyNode::is_blamed>("blamed", kBoolean, "Whether the finding lists this node."),
    map_member<&NearbyNode::partner>("partner", kStringOrNull, "For a candidate node: the matching reference node."),
    map_member<&NearbyNode::differs>("differs", kBoolean, "Whether it differs from `partner`, given exact inputs."),
};
constexpr auto kNearbyNode = make_object_type<NearbyNode>(kNearbyNodeFields, "nearby_node");

constexpr Field kNeighbourhoodFields[] = {
    map_member<&Neighbourhood::reference>("reference", kArrayOf<kNearbyNode>, "Reference nodes, in dataflow order."),
    map_member<&Neighbourhood::candidate>("candidate", kArrayOf<kNearbyNode>, "Candidate nodes, in dataflow order."),
};

}  // namespace

constexpr Type<ProfilePoint> kProfilePoint = make_object_type<ProfilePoint>(
    kProfilePointFields, "profile_point", "One activation of the candidate. A value that was not measured is null.");
constexpr Type<ErrorMap> kErrorMap = make_object_type<ErrorMap>(
    kErrorMapFields, "error_map",
    "The maximum difference in each bin: a digit, in ninths of `largest`, or ! if it is not finite.");
constexpr Type<Neighbourhood> kNeighbourhood = make_object_type<Neighbourhood>(kNeighbourhoodFields, "neighbourhood");

}  // namespace tensorblame::serialization
