#pragma once

#include <vector>

#include "analysis/pipelines/inspect.h"
#include "serialization/field_table.h"
#include "tensorblame/diagnostic.h"
#include "tensorblame/ops.h"
#include "tensorblame/repair.h"
#include "tensorblame/report.h"
#include "tensorblame/suite.h"

// The field tables that more than one file uses, grouped by the file that defines them.
namespace tensorblame::serialization {

// diagnostic_fields.cpp
extern const Type<Diagnostic> kDiagnostic;
inline constexpr const auto& kDiagnostics = kArrayOf<kDiagnostic>;

// profile_fields.cpp
extern const Type<ProfilePoint> kProfilePoint;
extern const Type<ErrorMap> kErrorMap;
extern const Type<Neighbourhood> kNeighbourhood;

// comparison_fields.cpp
extern const Type<Tolerance> kTolerance;
extern const Type<TensorComparison> kTensorComparison;

// report_fields.cpp
extern const Type<Verdict> kVerdict;
extern const Type<ModelDescription> kModel;
extern const Type<ModelDescription> kModelWithRuntime;
extern const Type<SampleDescription> kSample;
extern const Type<Gate> kGate;
extern const Type<Finding> kFinding;
extern const Type<Report> kReport;

// ops_fields.cpp
extern const Type<OpsReport> kOpsReport;

// repair_fields.cpp
extern const Type<FixReport> kFixReport;
extern const Type<RewriteReport> kRewriteReport;

// suite_fields.cpp
extern const Type<FailureKind> kFailureKind;
extern const Type<ElementMatchCounts> kElementMatchCounts;
extern const Type<SuiteReport> kSuiteReport;

// inspection_fields.cpp
extern const Type<Inspection> kInspection;
extern const Type<std::vector<SupportedOperator>> kOperatorList;

}  // namespace tensorblame::serialization
