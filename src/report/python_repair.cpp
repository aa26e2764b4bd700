#include <fmt/core.h>

#include "report/repair_renderers.h"

namespace tensorblame {
namespace {

constexpr std::string_view kCoreMlUsage =
    R"("""The operators to keep in float32, from `tensorblame fix`. Import this module, and convert again with

    ct.convert(..., compute_precision=ct.transform.FP16ComputePrecision(op_selector=op_selector))
"""

import re

)";

constexpr std::string_view kCoreMlCode = R"py(

def _normalise_name(name):
    """coremltools calls op_selector before it sanitises names and adds the float16 suffixes."""
    name = re.sub(r"(_cast_fp16|_workaround)(_\d+)?$", "", re.sub(r"\W", "_", name, flags=re.ASCII))
    return re.sub(r"^var_?(?=[\d_])", "", name).lstrip("_")


_NORMALISED_KEEP = {_normalise_name(name) for name in KEEP}


def op_selector(op):
    """Whether to convert this operator to float16."""
    return not (op.outputs and _normalise_name(op.outputs[0].name) in _NORMALISED_KEEP)
)py";

constexpr std::string_view kTorchUsage =
    R"("""The nodes to keep in float32, from `tensorblame fix`. Import this module, and call

    module = convert(torch.export.load("model.pt2"))

KEEP has the names of torch.fx nodes, for a compiler that takes such a list.
"""

import operator

import torch

)";

constexpr std::string_view kTorchCode = R"(

def convert(program):
    """Returns a module that computes in LOW, except for the nodes in KEEP. Input and output dtypes are unchanged."""
    module = program.module()
    graph, types, casts = module.graph, {}, {}

    def has_original_dtype(node):
        return getattr(node.meta.get("val"), "dtype", None) == ORIGINAL

    def get_alias_info(node):
        schema = getattr(node.target, "_schema", None)
        return schema.arguments[0].alias_info if schema and schema.arguments and node.all_input_nodes else None

    # An in-place write to a cast copy would be lost, so mutated views retain the dtype of their base tensor.
    shared = set()
    for node in reversed(graph.nodes):
        alias = get_alias_info(node)
        if alias is not None and alias.is_write:
            target = node.all_input_nodes[0]
            is_view = target.target is operator.getitem or (get_alias_info(target) and not get_alias_info(target).is_write)
            if is_view or len(target.users) > 1:
                shared.add(node)
        if node in shared and (alias is not None or node.target is operator.getitem):
            shared.add(node.all_input_nodes[0])

    for node in list(graph.nodes):
        if node.target is operator.getitem:
            types[node] = types.get(node.args[0], ORIGINAL)
            continue
        has_dtype_argument = any(isinstance(arg, torch.dtype) for arg in (*node.args, *node.kwargs.values()))
        is_fixed = has_dtype_argument or not isinstance(node.target, torch._ops.OpOverload)
        dtype = ORIGINAL if is_fixed else torch.float32 if node.name in KEEP else LOW
        alias = get_alias_info(node)
        if node in shared and alias is not None:
            dtype = types.get(node.all_input_nodes[0], ORIGINAL)
            if alias.is_write:
                casts.clear()
        for source in filter(has_original_dtype, node.all_input_nodes):
            types[node] = dtype
            if types.get(source, ORIGINAL) == dtype:
                continue
            if (source, dtype) not in casts:
                with graph.inserting_before(node):
                    casts[source, dtype] = graph.call_function(torch.ops.aten.to.dtype, (source, dtype))
            node.replace_input_with(source, casts[source, dtype])
    module.recompile()
    return module
)";

// Returns `text` as a Python string literal. Node names are untrusted, so escaping must prevent code injection.
std::string to_python_literal(std::string_view text) {
  std::string quoted_text = "\"";
  for (const char byte : text) {
    const bool is_printable_ascii = byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\';
    quoted_text +=
        is_printable_ascii ? std::string(1, byte) : fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
  }
  return quoted_text + '"';
}

}  // namespace

std::string render_python(const FixReport& fix_report, ScriptTarget target) {
  std::string keep_list = "KEEP = [\n";
  const auto append_nodes = [&](const std::vector<NodeLabel>& nodes) {
    for (const NodeLabel& node : nodes) {
      keep_list += fmt::format("    {},{}\n", to_python_literal(node.name),
                               node.scope.empty() ? "" : "  # in " + to_python_literal(node.scope));
    }
  };
  for (const HighPrecisionRegion& region : fix_report.regions) append_nodes(region.nodes);
  for (const ExcludedNodes& excluded_group : fix_report.excluded_nodes) append_nodes(excluded_group.nodes);
  keep_list += "]\n";
  if (target == ScriptTarget::coremltools) return fmt::format("{}{}{}", kCoreMlUsage, keep_list, kCoreMlCode);
  return fmt::format("{}ORIGINAL = torch.{}\nLOW = torch.{}\n{}{}", kTorchUsage,
                     fix_report.reference ? fix_report.precision : "float32", fix_report.precision, keep_list,
                     kTorchCode);
}

}  // namespace tensorblame
