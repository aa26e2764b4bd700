#include "analysis/core/unsupported_error.h"

#include "analysis/core/diagnostics.h"
#include "executor/operator_context.h"

namespace tensorblame {

Diagnostic describe_unsupported_error(const Unsupported& error) {
  const auto* attribute_error = dynamic_cast<const UnsupportedAttribute*>(&error);
  if (attribute_error == nullptr) return diagnostics::kUnsupported(error.what());
  return diagnostics::kUnsupportedAttribute(error.what(), attribute_error->op_type(),
                                            attribute_error->attribute_name());
}

}  // namespace tensorblame
