#include "analysis/triage/triage.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "analysis/triage/diagnostics.h"
#include "analysis/triage/message_normalisation.h"
#include "analysis/triage/record_migration.h"
#include "support/error_context.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

using namespace diagnostics;
using testing::ElementsAre;
using testing::UnorderedElementsAre;

ModelResult make_failing_result(const NodeKind& node, FailureKind kind = FailureKind::wrong_result,
                                const std::string& message = "") {
  return {.failures = {{.kind = kind, .label = node.op_type, .message = message, .nodes = {node}}}};
}

ModelResult make_passing_result(const NodeKind& node) { return {.passing_nodes = {{node, 1}}}; }

SuiteReport run_triage(std::vector<ModelResult> results, unsigned shuffle_seed = 0) {
  for (size_t index = 0; index < results.size(); ++index) results[index].name = std::to_string(index);
  std::shuffle(results.begin(), results.end(), std::mt19937(shuffle_seed));
  Triage triage;
  for (ModelResult& result : results) triage.add_result(std::move(result));
  return std::move(triage).build_report();
}

Diagnostics get_group_titles(const SuiteReport& report) {
  Diagnostics titles;
  for (const SuiteGroup& group : report.groups) titles.push_back(group.diagnostics.title.front());
  return titles;
}

Diagnostic make_wrong_result_title(const std::string& op_type, const std::string& condition) {
  return kGroupWrongResult({kSubjectOperator(op_type), kSubjectConditions({condition})});
}

NodeKind make_conv_kind(int dilation, int group, int size) {
  return {"Conv",
          {"size=" + std::to_string(size), "dilation=" + std::to_string(dilation), "group=" + std::to_string(group),
           "type=float32"}};
}

TEST(Triage, SeparatesTwoBugsOfOneOperatorInAnyInputOrder) {
  const std::vector<ModelResult> results = {
      make_failing_result(make_conv_kind(2, 1, 3)), make_failing_result(make_conv_kind(3, 1, 5)),
      make_failing_result(make_conv_kind(2, 1, 5)), make_failing_result(make_conv_kind(1, 4, 3)),
      make_failing_result(make_conv_kind(1, 8, 5)), make_passing_result(make_conv_kind(1, 1, 3)),
      make_passing_result(make_conv_kind(1, 1, 5))};
  for (unsigned shuffle_seed = 0; shuffle_seed < 5; ++shuffle_seed) {
    EXPECT_THAT(get_group_titles(run_triage(results, shuffle_seed)),
                ElementsAre(make_wrong_result_title("Conv", "dilation>1"), make_wrong_result_title("Conv", "group>1")));
  }
}

TEST(Triage, GroupsValueDependentFailuresWithoutConditions) {
  std::vector<ModelResult> results;
  for (const int size : {1, 3, 5, 7}) {
    results.insert(results.end(),
                   {make_failing_result(make_conv_kind(1, 1, size)), make_failing_result(make_conv_kind(1, 1, size)),
                    make_passing_result(make_conv_kind(1, 1, size))});
  }
  const SuiteReport report = run_triage(results);
  ASSERT_THAT(get_group_titles(report), ElementsAre(kGroupWrongResult({kSubjectOperator("Conv")})));
  EXPECT_THAT(report.groups[0].diagnostics.evidence,
              ElementsAre(kRuleHasCounterexamples({kPassingOperatorNodes("Conv", 4)}, {})));
}

TEST(Triage, PrefersModeConditionAndListsSizeAsAlternative) {
  const SuiteReport report = run_triage({make_failing_result({"GRU", {"hidden=6", "layout=1", "type=float32"}}),
                                         make_passing_result({"GRU", {"hidden=3", "layout=0", "type=float32"}}),
                                         make_passing_result({"GRU", {"hidden=5", "layout=0", "type=float32"}})});
  ASSERT_THAT(get_group_titles(report), ElementsAre(make_wrong_result_title("GRU", "layout=1")));
  EXPECT_THAT(report.groups[0].diagnostics.evidence,
              ElementsAre(kRuleExcludesPassingNodes({kPassingOperatorNodes("GRU", 2)},
                                                    {kAlternativeConditions({kSubjectConditions({"hidden=6"})})})));
}

TEST(Triage, GroupsRuntimeErrorsAcrossOperatorsOnlyWithCommonCondition) {
  const auto make_runtime_error_result = [](const std::string& op_type, const std::string& opset,
                                            const std::string& message) {
    return make_failing_result({op_type, {opset}}, FailureKind::runtime_error, message);
  };
  const SuiteReport report = run_triage({make_runtime_error_result("Add", "opset=26", "/a/model.onnx is too new"),
                                         make_runtime_error_result("Mul", "opset=26", "/b/x.onnx is too new"),
                                         make_runtime_error_result("Det", "opset=17", "no kernel for 'det'"),
                                         make_runtime_error_result("Erf", "opset=17", "no kernel for 'erf'"),
                                         make_passing_result({"Add", {"opset=17"}})});
  EXPECT_THAT(get_group_titles(report),
              UnorderedElementsAre(kGroupRuntimeError({kSubjectAnyOperator(), kSubjectConditions({"opset=26"})}),
                                   kGroupRuntimeError({kSubjectOperator("Det")}),
                                   kGroupRuntimeError({kSubjectOperator("Erf")})));
}

TEST(Triage, GroupsTextOnlyAndTypedRecordsTogetherIgnoringCapturedOutput) {
  FailureRecord text_only{.kind = FailureKind::crash,
                          .message = "it exceeded 64 MiB of memory (--memory); it last printed: loading"};
  migrate_text_only_record(text_only);
  const FailureRecord typed_record{.kind = FailureKind::crash,
                                   .message = "it exceeded 32 MiB of memory (--memory); captured output: compiling",
                                   .reason = "it exceeded 32 MiB of memory (--memory)",
                                   .exceeded_memory_limit = true};
  EXPECT_THAT(get_group_titles(run_triage({{.failures = {text_only}}, {.failures = {typed_record}}})),
              ElementsAre(kGroupOutOfMemory({kSubjectWholeModel()})));
}

TEST(RecordMigration, SplitsLongLoadErrorIntoContextAndReason) {
  const std::string reason = "the input has 3 channels, but the weight of shape [8, 4, 3, 3] has 4";
  FailureRecord record{.kind = FailureKind::load_error, .message = "/a/model.onnx: Conv \"stem\": " + reason};
  migrate_text_only_record(record);
  EXPECT_EQ(record.context, "/a/model.onnx: Conv \"stem\"");
  EXPECT_EQ(record.reason, reason);
  EXPECT_FALSE(record.exceeded_memory_limit);
}

TEST(FailureRecord, KeepsContextAndReasonOfExceptionWithoutModelPath) {
  const ErrorWithContext error("model.onnx: Add \"sum\"", Error("shapes differ: [2] and [3]"));
  const FailureRecord record = make_failure_record(FailureKind::load_error, error, "model.onnx");
  EXPECT_EQ(record.message, "Add \"sum\": shapes differ: [2] and [3]");
  EXPECT_EQ(record.context, "Add \"sum\"");
  EXPECT_EQ(record.reason, "shapes differ: [2] and [3]");
}

TEST(MessageNormalisation, RemovesModelSpecificPartsOfNamesAndMessages) {
  EXPECT_EQ(get_model_family("zoo/fbnetv3_b.ra2_in1k"), "fbnet");
  EXPECT_EQ(get_model_family("model--gpt2_Opset17"), "gpt2");
  EXPECT_EQ(get_model_family("42"), "42");
  EXPECT_EQ(normalise_message("node \"a\" can't take [1, 2] at 0x1f\nmore"),
            normalise_message("node \"b/c\" can't take [3] at 0x20"));
  EXPECT_EQ(normalise_message("illegal: %0 = op(%a) : f"), normalise_message("illegal: %1:4 = op(%a) {mode} -> g"));
  EXPECT_NE(normalise_message("failed on 'torch.aten.pow'"), normalise_message("failed on 'torch.aten.log1p'"));
}

}  // namespace
}  // namespace tensorblame
