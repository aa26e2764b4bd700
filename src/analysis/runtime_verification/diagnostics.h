#pragma once

#include "support/diagnostic_spec.h"

namespace tensorblame::diagnostics {

// Findings about incorrect or imprecise results.
inline constexpr DiagnosticSpec<Diagnostics, Text> kIncorrectKernel{"incorrect_kernel", "device", "op_type"};
inline constexpr DiagnosticSpec<Diagnostics, Integer> kIncorrectRegion{"incorrect_region", "device", "node_count"};
inline constexpr DiagnosticSpec<Diagnostics, Integer> kUnlocalisedRuntimeFault{"unlocalised_runtime_fault", "device",
                                                                               "node_count"};
inline constexpr DiagnosticSpec<Diagnostics, Text> kIncorrectDistribution{"incorrect_distribution", "device",
                                                                          "op_type"};
inline constexpr DiagnosticSpec<> kFaultMaskedByCapture{"fault_masked_by_capture"};
inline constexpr DiagnosticSpec<Integer> kFusionFault{"fusion_fault", "node_count"};
inline constexpr DiagnosticSpec<Diagnostics> kInsufficientRuntimePrecision{"insufficient_runtime_precision", "device"};

// Runtime failures. A crash or timeout is a finding with kRuntimeMessage as its evidence; an error is an unchecked
// item.
inline constexpr DiagnosticSpec<Diagnostics, Text> kRuntimeCrash{"runtime_crash", "scope", "message"};
inline constexpr DiagnosticSpec<Diagnostics, Text> kRuntimeTimeout{"runtime_timeout", "scope", "message"};
inline constexpr DiagnosticSpec<Diagnostics, Text> kRuntimeError{"runtime_error", "scope", "message"};
inline constexpr DiagnosticSpec<Text> kRuntimeMessage{"runtime_message", "message"};
inline constexpr DiagnosticSpec<Text, Text> kNodeScope{"node_scope", "op_type", "node"};
inline constexpr DiagnosticSpec<Text, Text, Integer> kSubgraphScope{"subgraph_scope", "op_type", "node", "node_count"};
inline constexpr DiagnosticSpec<> kFullModelScope{"full_model_scope"};

// Evidence.
inline constexpr DiagnosticSpec<Number> kEstimatedKernelError{"estimated_kernel_error", "relative_error"};
inline constexpr DiagnosticSpec<Number, Integers, Number, Number> kKernelError{"kernel_error", "relative_error",
                                                                               "index", "value", "expected_value"};
inline constexpr DiagnosticSpec<Integer, Integers, Number, Number> kNonfiniteKernelError{
    "nonfinite_kernel_error", "element_count", "index", "value", "expected_value"};
inline constexpr DiagnosticSpec<Number, Number> kDistributionDistance{"distribution_distance", "distance", "limit"};
inline constexpr DiagnosticSpec<Integer> kRoundingBoundRatio{"rounding_bound_ratio", "ratio"};
inline constexpr DiagnosticSpec<Diagnostics> kErrorExtent{"error_extent", "axes"};
inline constexpr DiagnosticSpec<Integer, Integers> kAxisIndices{"axis_indices", "axis", "indices"};
inline constexpr DiagnosticSpec<Integer, Integer> kAxisIndex{"axis_index", "axis", "index"};
inline constexpr DiagnosticSpec<Integer> kDownstreamFaults{"downstream_faults", "tensor_count"};
inline constexpr DiagnosticSpec<Diagnostics> kUndeclaredFormat{"undeclared_format", "format"};
inline constexpr DiagnosticSpec<Text> kRuntimePrecisionOption{"runtime_precision_option", "option"};

// Evidence: the mistake that reproduces the observed values. `node` is one kSingleNode.
inline constexpr DiagnosticSpec<Diagnostics, Text> kWrappedResult{"wrapped_result", "node", "dtype"};
inline constexpr DiagnosticSpec<Diagnostics, Text> kSaturatedResult{"saturated_result", "node", "dtype"};
inline constexpr DiagnosticSpec<Diagnostics> kFlooredResult{"floored_result", "node"};
inline constexpr DiagnosticSpec<Diagnostics, Text, Text> kIgnoredAttribute{"ignored_attribute", "node", "attribute",
                                                                           "value"};
inline constexpr DiagnosticSpec<Diagnostics, Text, Text, Text> kMisreadAttribute{
    "misread_attribute", "node", "attribute", "value", "effective_value"};
inline constexpr DiagnosticSpec<Diagnostics, Integer, Text> kIgnoredOperand{"ignored_operand", "node", "input_index",
                                                                            "operand"};
inline constexpr DiagnosticSpec<Diagnostics, Text> kLostScale{"lost_scale", "node", "operand"};
inline constexpr DiagnosticSpec<Diagnostics, Text> kLostZeroPoint{"lost_zero_point", "node", "operand"};
inline constexpr DiagnosticSpec<Diagnostics, Text> kLostChannelParameters{"lost_channel_parameters", "node", "operand"};
inline constexpr DiagnosticSpec<Diagnostics, Text> kAssumedBiasScale{"assumed_bias_scale", "node", "operand"};
inline constexpr DiagnosticSpec<Diagnostics> kOmittedNode{"omitted_node", "node"};

// Evidence: the remedy of that mistake.
inline constexpr DiagnosticSpec<> kRemedySaturate{"remedy_saturate"};
inline constexpr DiagnosticSpec<> kRemedyWrap{"remedy_wrap"};
inline constexpr DiagnosticSpec<> kRemedyRoundToNearest{"remedy_round_to_nearest"};
inline constexpr DiagnosticSpec<> kRemedyImplementAttribute{"remedy_implement_attribute"};
inline constexpr DiagnosticSpec<> kRemedyApplyOperand{"remedy_apply_operand"};
inline constexpr DiagnosticSpec<> kRemedyKeepNode{"remedy_keep_node"};

// Notes.
inline constexpr DiagnosticSpec<Text> kRuntimeNote{"runtime_note", "message"};
inline constexpr DiagnosticSpec<Diagnostics, Diagnostics, Diagnostics> kNarrowerFormat{"narrower_format", "device",
                                                                                       "format", "nodes"};
inline constexpr DiagnosticSpec<Diagnostics, Number, Diagnostics> kApproximateKernel{"approximate_kernel", "device",
                                                                                     "relative_error", "nodes"};
inline constexpr DiagnosticSpec<Diagnostics, Diagnostics> kImplementationDefinedResult{"implementation_defined_result",
                                                                                       "device", "nodes"};
inline constexpr DiagnosticSpec<Text, Text, Diagnostics> kNegligibleRuntimeFault{"negligible_runtime_fault", "op_type",
                                                                                 "node", "evidence"};
inline constexpr DiagnosticSpec<Text, Text, Diagnostics> kFaultCausedByCapture{"fault_caused_by_capture", "op_type",
                                                                               "node", "evidence"};
inline constexpr DiagnosticSpec<Text> kReproducerNotFound{"reproducer_not_found", "node"};
inline constexpr DiagnosticSpec<Integer, Text> kUnmatchedTraceTensors{"unmatched_trace_tensors", "tensor_count",
                                                                      "first_tensor"};
inline constexpr DiagnosticSpec<> kReproducedBySimulation{"reproduced_by_simulation"};

// Unchecked items.
inline constexpr DiagnosticSpec<Text> kRuntimeFallback{"runtime_fallback", "message"};
inline constexpr DiagnosticSpec<Integer, Text, Text> kCaptureError{"capture_error", "node_count", "first_node",
                                                                   "message"};
inline constexpr DiagnosticSpec<Text, Text, Text> kNodeSimulationError{"node_simulation_error", "op_type", "node",
                                                                       "message"};
inline constexpr DiagnosticSpec<Integer, Text> kUnobservedNodes{"unobserved_nodes", "node_count", "first_node"};
inline constexpr DiagnosticSpec<Number> kUnexplainedRuntimeError{"unexplained_runtime_error", "output_error"};

// Values of a `device` field.
inline constexpr DiagnosticSpec<> kDeviceRuntime{"device_runtime"};
inline constexpr DiagnosticSpec<> kDeviceFusingRuntime{"device_fusing_runtime"};
inline constexpr DiagnosticSpec<> kDeviceTrace{"device_trace"};
inline constexpr DiagnosticSpec<> kDeviceReferenceTrace{"device_reference_trace"};

// Values of a `format` field.
inline constexpr DiagnosticSpec<> kFormatBfloat16{"format_bfloat16"};
inline constexpr DiagnosticSpec<> kFormatFloat16OrTf32{"format_float16_or_tf32"};
inline constexpr DiagnosticSpec<> kFormatInt8Activations{"format_int8_activations"};
inline constexpr DiagnosticSpec<> kFormatInt8Weights{"format_int8_weights"};
inline constexpr DiagnosticSpec<> kFormatInt16Sums{"format_int16_sums"};
inline constexpr DiagnosticSpec<> kFormatTruncatedIntegers{"format_truncated_integers"};

// Values of a `nodes` field.
inline constexpr DiagnosticSpec<Text, Text> kSingleNode{"single_node", "op_type", "node"};
inline constexpr DiagnosticSpec<Integer, Texts> kNodeGroup{"node_group", "node_count", "op_types"};

// The title of a reproducer.
inline constexpr DiagnosticSpec<Text, Text, Diagnostics, Diagnostics> kFindingReproducerTitle{
    "finding_reproducer_title", "op_type", "node", "summary", "evidence"};

}  // namespace tensorblame::diagnostics
