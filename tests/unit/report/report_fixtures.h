#pragma once

#include "tensorblame/report.h"

namespace tensorblame {

inline TensorComparison make_example_comparison(const std::string& name, double relative_error) {
  return {.name = name,
          .reference_name = name,
          .statistics = {.expected_dtype = "float32",
                         .actual_dtype = "float16",
                         .shape = {1, 4, 512},
                         .count = 2048,
                         .equal = 3,
                         .matching = 2040,
                         .max_abs_diff = 0.0125,
                         .max_rel_diff = 14.2,
                         .mean_abs_diff = 0.0004,
                         .max_ulps = 25.5,
                         .abs_diff_hist = {{3, 5, 300, 1700, 39, 1}},
                         .rel_diff_hist = {{3, 0, 45, 1800, 180, 15, 3, 1, 1}},
                         .relative_error = relative_error,
                         .sqnr_db = 61.94,
                         .pcc = 0.9999987,
                         .cosine = 0.9999991,
                         .worst_index = {0, 3, 17},
                         .worst_expected = 1.5125,
                         .worst_actual = 1.5},
          .rounding_floor = 0.001};
}

inline Report make_example_report(Verdict verdict, double relative_error) {
  return {.verdict = verdict,
          .reference = {"a.onnx", "ONNX, opset 17", 1300},
          .candidate = {"b.onnx", "ONNX, opset 20", 1228},
          .seed = 7,
          .samples = {{{{"input_ids", "int64", {1, 4}, "token ids below 512"}}}},
          .outputs = {make_example_comparison("hidden", relative_error / 2),
                      make_example_comparison("logits", relative_error)},
          .paired_tensors = 1204,
          .computed_tensors = 1228};
}

inline Finding make_example_finding() {
  return {.cause = Cause::graph,
          .op_type = "Softmax",
          .summary = "The reference adds a mask before this Softmax; the candidate does not.",
          .evidence = "Its input matches the reference. Its output is off by up to 0.999.",
          .place = {{"node_softmax"}, {"/layers.0/self_attn/Add_2"}, "layers.0.self_attn"},
          .repeats = std::vector<Place>(23, {{"node_softmax_1"}, {}, "layers.1.self_attn"}),
          .damage = 0.87};
}

}  // namespace tensorblame
