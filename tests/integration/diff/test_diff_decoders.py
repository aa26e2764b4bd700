"""Exported decoders: their caches in one call, and unrolled for a prompt and decode steps."""

import json
import subprocess
import sys

import numpy as np
import pytest
from support.assertions import Containing, assert_has_diagnostic, assert_no_diagnostic, get_single_defect
from support.checks import make_runtime_options
from support.coreml_files import write_compiled_model
from support.decoders import build_decoder, build_encoder, build_grouped_decoder, merge_decoders
from support.harness import run_diff, run_for_report, run_model, run_tensorblame, save_model
from support.pt2_archives import TensorName, make_archive_entries, make_node, make_tensor_meta, write_archive

TWO_STEPS = ("--decode-steps", 2)
PASSING_VERDICTS = ("identical", "rounding")
# The options of `build_decoder`, and the number of tokens in each step of a prompt of 8 and two decode steps.
INTERFACES = {
    "growing cache": ({}, [8, 1, 1]),
    "indexed cache": ({"layout": "scatter"}, [8, 1, 1]),
    "indexed cache, one token": ({"layout": "scatter", "token_count": 1}, [1] * 10),
    "shifted cache": ({"layout": "shift", "token_count": 1}, [1] * 10),
    "no cache": ({"layout": None}, [10]),
    "no cache, fixed length": ({"layout": None, "token_count": 12}, [12]),
    "last logits": ({"is_last_only": True}, [8, 1, 1]),
    "last logits, undeclared": ({"is_last_only": True, "logits_axes": [1, "kept", 40]}, [8, 1, 1]),
    "last logits, two axes": ({"is_last_only": True, "logits_axes": ["batch", 40]}, [8, 1, 1]),
    "all logits, two axes": ({"logits_axes": ["tokens", 40]}, [8, 1, 1]),
    "all logits, two undeclared axes": ({"logits_axes": [None, 40]}, [8, 1, 1]),
}


def list_step_lengths(report):
    return [entry["shape"][1] for entry in report["samples"][0]["inputs"]]


def list_blamed_nodes(finding):
    return [location["nodes"][0] for location in (finding, *finding.get("repeats", []))]


def write_export(directory, **models):
    directory.mkdir()
    (directory / "config.json").write_text("{}")
    for stem, model in models.items():
        save_model(directory, f"{stem}.onnx", model)
    return directory


def write_encoder_decoder(directory, is_merged, fault=None):
    decoders = {
        "decoder_model": build_decoder("prompt", cross="compute"),
        "decoder_with_past_model": build_decoder(cross="read", fault=fault),
    }
    if is_merged:
        decoders = {"decoder_model_merged": merge_decoders(*decoders.values())}
    return write_export(directory, encoder_model=build_encoder(), **decoders)


@pytest.mark.parametrize("interface", INTERFACES)
def test_equivalent_interface_passes(tmp_path, interface):
    options, step_lengths = INTERFACES[interface]
    report = run_diff(tmp_path, build_decoder(), build_decoder(**options), None, *TWO_STEPS)
    assert report["verdict"] in PASSING_VERDICTS, report["text"]
    assert list_step_lengths(report) == step_lengths
    assert len(report["outputs"]) == len(step_lengths)


@pytest.mark.parametrize("interface", INTERFACES)
def test_fault_in_every_layer_and_step_is_one_finding(tmp_path, interface):
    candidate = build_decoder(**INTERFACES[interface][0], fault="scale")
    finding = get_single_defect(run_diff(tmp_path, build_decoder(), candidate, None, *TWO_STEPS))
    for layer, location in enumerate([finding, *finding["repeats"]]):
        assert f"scale{layer}" in location["nodes"]
    assert len(finding["repeats"]) == 1


def test_unrolled_steps_equal_one_call_on_whole_sequence(tmp_path):
    np.savez(tmp_path / "ids.npz", input_ids=[[5, 9, 7]])
    path = save_model(tmp_path, "decoder.onnx", build_decoder("scatter"))
    process = run_tensorblame("run", path, "--inputs", tmp_path / "ids.npz", *TWO_STEPS, "-o", tmp_path / "steps.npz")
    assert process.returncode == 0, process.stderr
    inputs = {
        "input_ids": [[5, 9, 7, 5, 9]],
        "position_ids": [np.arange(5)],
        "causal_mask": np.triu(np.full((1, 5, 5), -np.inf, np.float32), 1),
    }
    expected = run_model(tmp_path, build_decoder(None), inputs)["logits"]
    with np.load(tmp_path / "steps.npz") as steps:
        actual = np.concatenate([steps["logits"], steps["logits@step1"], steps["logits@step2"]], axis=1)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_wrong_cache_write_is_blamed_where_it_is_written(tmp_path):
    finding = get_single_defect(run_diff(tmp_path, build_decoder(), build_decoder(fault="halved"), None, *TWO_STEPS))
    assert list_blamed_nodes(finding) == ["write.0.value", "write.1.value"]


def test_wrong_index_of_fixed_cache_is_blamed_on_write(tmp_path):
    candidate = build_decoder("scatter", fault="offset")
    finding = get_single_defect(run_diff(tmp_path, build_decoder("scatter"), candidate, None, *TWO_STEPS))
    assert list_blamed_nodes(finding) in (["write.0.value", "write.1.value"], ["offset.0.value", "offset.1.value"])


def test_fused_attention_with_wrong_table_is_one_finding(tmp_path):
    report = run_diff(tmp_path, build_grouped_decoder(), build_grouped_decoder(rotary_base=1e3), None, *TWO_STEPS)
    assert list_blamed_nodes(get_single_defect(report)) == ["attention0", "attention1"]


def test_wrong_key_cache_is_not_matched_with_values(tmp_path):
    reference = build_grouped_decoder(is_fused=False)
    healthy, faulty = (
        run_diff(tmp_path, reference, build_grouped_decoder(rotary_base=base), None, *TWO_STEPS) for base in (1e4, 1e3)
    )
    assert healthy["verdict"] in PASSING_VERDICTS, healthy["text"]
    # Two layers write keys in the two steps that another follows, and an Identity copies each.
    assert faulty["paired_tensors"] == healthy["paired_tensors"] - 8
    output_error = max(output["output_error"] for output in faulty["outputs"])
    assert get_single_defect(faulty)["damage"] == pytest.approx(output_error, rel=1e-3)


@pytest.mark.parametrize("fault", [None, "scale"])
def test_merged_export_is_compared_with_split_export(tmp_path, fault):
    reference = write_encoder_decoder(tmp_path / "split", is_merged=False)
    candidate = write_encoder_decoder(tmp_path / "merged", is_merged=True, fault=fault)
    report = run_for_report(tmp_path, "diff", reference, candidate, *TWO_STEPS)
    if fault is None:
        assert report["verdict"] == "identical", report["text"]
        return
    finding = get_single_defect(report)
    assert list_blamed_nodes(finding) == ["scale0", "scale1"]
    assert_has_diagnostic(finding["diagnostics"], "first_decode_step", step=1)


def test_runtime_runs_each_file_of_export(tmp_path):
    export = write_encoder_decoder(tmp_path / "split", is_merged=False)
    report = run_for_report(tmp_path, "check", export, *TWO_STEPS, *make_runtime_options())
    assert (report["verdict"], report["unchecked_nodes"]) == ("rounding", 0), report["text"]
    assert [output["name"] for output in report["outputs"]] == ["logits", "logits@step1", "logits@step2"]


def test_reproducer_of_decode_step_fails(tmp_path):
    reference = write_encoder_decoder(tmp_path / "split", is_merged=False)
    candidate = write_encoder_decoder(tmp_path / "merged", is_merged=True, fault="scale")
    get_single_defect(run_for_report(tmp_path, "diff", reference, candidate, *TWO_STEPS, "--repro", tmp_path / "repro"))
    process = subprocess.run(
        [sys.executable, "reproduce.py"], cwd=tmp_path / "repro/finding-1", capture_output=True, text=True, check=False
    )
    assert (process.returncode, process.stderr) == (1, "")


@pytest.mark.parametrize(("file_name", "status"), [("decoder.onnx", 0), ("../outside.onnx", 2)])
def test_genai_configuration_selects_decoder_inside_its_directory(tmp_path, file_name, status):
    export = write_export(tmp_path / "export", decoder=build_grouped_decoder(), other=build_encoder())
    save_model(tmp_path, "outside.onnx", build_grouped_decoder())
    config = {"model": {"decoder": {"filename": file_name}}, "limits": [-np.inf, np.inf, np.nan]}
    (export / "genai_config.json").write_text(json.dumps(config))
    process = run_tensorblame("check", export, *TWO_STEPS)
    assert process.returncode == status, process.stderr
    assert ("genai_config.json" in process.stderr) == (status == 2)


@pytest.mark.parametrize(
    ("options", "step_count", "message"),
    [
        ({"input_names": ["temperature"]}, 2, 'input "temperature" has no known role'),
        ({"layout": "new_entries"}, 2, 'output "present.0.key" is not the whole of the cache'),
        ({"layout": "scatter"}, 6, "too short for 14 tokens"),
        ({"cross": "read"}, 2, 'no output updates the cache "past_key_values.encoder.memory"'),
    ],
)
def test_unknown_interface_is_an_error(tmp_path, options, step_count, message):
    path = save_model(tmp_path, "decoder.onnx", build_decoder(**options))
    process = run_tensorblame("check", path, "--decode-steps", step_count)
    assert (process.returncode, process.stderr) == (2, Containing("decoder.onnx", message))


def test_decode_steps_of_fixed_length_model_are_unchecked(tmp_path):
    report = run_diff(tmp_path, build_decoder(), build_decoder("scatter", token_count=4), None, *TWO_STEPS)
    assert report["verdict"] == "inconclusive", report["text"]
    assert_has_diagnostic(report["diagnostics"]["unchecked"], "decode_steps_unchecked")


def test_generated_inputs_are_valid_for_grouped_attention(tmp_path):
    path = save_model(tmp_path, "decoder.onnx", build_grouped_decoder(head_size="kv_cache_dim"))
    report = run_for_report(tmp_path, "check", path, *make_runtime_options())
    assert report["verdict"] == "rounding", report["text"]
    assert [sample["inputs"][2]["shape"] for sample in report["samples"]] == [[1, 1, 0, 16], [1, 1, 7, 16]]


@pytest.mark.parametrize("model", ["reference", "candidate"])
def test_extra_cache_outputs_are_a_note(tmp_path, model):
    models = [build_grouped_decoder(has_cache_outputs=side == model) for side in ("reference", "candidate")]
    report = run_diff(tmp_path, *models)
    assert report["verdict"] == "identical", report["text"]
    assert_has_diagnostic(report["diagnostics"]["notes"], "extra_cache_outputs", model=model)


def test_one_missing_cache_output_is_unchecked(tmp_path):
    candidate = build_grouped_decoder()
    candidate.graph.output.pop()
    report = run_diff(tmp_path, build_grouped_decoder(), candidate)
    assert_has_diagnostic(report["diagnostics"]["unchecked"], "unmatched_reference_output", output="present.1.value")
    assert_no_diagnostic(report["diagnostics"], "extra_cache_outputs")


def write_buffer_program(path, factor):
    """Returns relu(x), and adds `factor` times x to a buffer unless `factor` is None."""
    x, total = TensorName("x"), TensorName("total")
    nodes = [make_node("aten.relu.default", "y", self=x)]
    nodes += [] if factor is None else [make_node("aten.add_.Tensor", "update", self=total, other=x, alpha=factor)]
    entries = make_archive_entries({"x": make_tensor_meta([3, 4])}, nodes, ["y"], {"total": np.ones((3, 4), "f4")})
    signature = entries["models/model.json"]["graph_module"]["signature"]
    signature["input_specs"][0] = {"buffer": {"buffer_name": "layer.total"}}
    return write_archive(path, entries)


@pytest.mark.parametrize(("factor", "verdict"), [(1, "identical"), (2, "defect"), (None, "inconclusive")])
def test_buffer_update_is_compared(tmp_path, factor, verdict):
    paths = write_buffer_program(tmp_path / "a.pt2", 1), write_buffer_program(tmp_path / "b.pt2", factor)
    report = run_for_report(tmp_path, "diff", *paths)
    assert report["verdict"] == verdict, report["text"]
    assert [finding["nodes"][0] for finding in report["findings"]] == (["update"] if verdict == "defect" else [])


def test_coreml_state_passes_between_steps(tmp_path):
    program = """func main<ios18>(tensor<int32, [1, 1]> input_ids, state<tensor<fp32, [1, 1, 2]>> total) {
        tensor<fp32, [1, 1, 2]> row = gather(x = tensor<fp32, [3, 2]>([[0, 0], [1, 10], [2, 20]]), indices = input_ids);
        tensor<fp32, [1, 1, 2]> previous = read_state(input = total);
        tensor<fp32, [1, 1, 2]> logits = add(x = previous, y = row);
        write_state(data = logits, input = total);
    } -> (logits);"""
    np.savez(tmp_path / "ids.npz", input_ids=[[1, 2]])
    model = write_compiled_model(tmp_path, program)
    process = run_tensorblame("run", model, "--inputs", tmp_path / "ids.npz", *TWO_STEPS, "-o", tmp_path / "out.npz")
    assert process.returncode == 0, process.stderr
    with np.load(tmp_path / "out.npz") as outputs:
        assert [logits[0, 0, 1] for logits in outputs.values()] == [10, 30, 40, 60]
