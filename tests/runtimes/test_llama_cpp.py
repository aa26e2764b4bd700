"""GGUF models on llama.cpp, which tools/test_runtimes.sh puts on PATH."""

import ctypes
import json
import shutil
import struct
import subprocess

import ggml_library
import numpy as np
import pytest
from adapter_support import AdapterError
from ggml_graph import GraphRecorder
from llama_cpp_recorder import Recorder
from support.assertions import Containing, DiagnosticPattern
from support.gguf_files import (
    VOCABULARY_SIZE,
    QuantType,
    generate_decoder_weights,
    interleave_heads,
    interleave_projections,
    write_decoder,
)
from support.harness import run_for_report, run_tensorblame

WEIGHTS = generate_decoder_weights()
INTERLEAVED_WEIGHTS = interleave_projections(WEIGHTS)
EPSILON_KEY = ".attention.layer_norm_rms_epsilon"


def diff_with_original(directory, weights, metadata=None, *options):
    """The original has the other rotary convention, as a checkpoint does. The candidate is in Q4_0."""
    reference = write_decoder(directory / "reference.gguf", WEIGHTS, architecture="qwen2")
    candidate = write_decoder(directory / "candidate.gguf", weights, QuantType.Q4_0, metadata)
    return run_for_report(directory, "diff", reference, candidate, *options)


def quantise_file(source, target, type_name, *options):
    subprocess.run(["llama-quantize", *options, source, target, type_name, "1"], check=True, capture_output=True)
    return target


def get_sources(finding):
    (sources,) = [entry for entry in finding["diagnostics"]["evidence"] if entry["code"] == "gguf_sources"]
    return sources["fields"]["sources"]


def test_quantised_port_has_no_defect_and_ranks_its_tensors(tmp_path):
    report = diff_with_original(tmp_path, INTERLEAVED_WEIGHTS)
    assert report["verdict"] in ("rounding", "precision")
    assert DiagnosticPattern("unmatched_quantised_weights") not in report["diagnostics"]["notes"]
    assert report["layer_shares"][0]["weights"][0] in WEIGHTS
    assert [output["name"] for output in report["outputs"]] == ["logits", "logits@step1", "logits@step2"]


def test_wrong_epsilon_is_named_behind_quantisation_noise_and_from_saved_recordings(tmp_path):
    report = diff_with_original(tmp_path, INTERLEAVED_WEIGHTS, {EPSILON_KEY: 1e-5}, "--repro", tmp_path / "saved")
    (finding,) = [finding for finding in report["findings"] if finding["cause"] != "precision"]
    assert (report["verdict"], finding["nodes"]) == ("defect", ["norm-0"])
    assert finding["diagnostics"]["summary"] == [DiagnosticPattern("attribute_mismatch", attribute="epsilon")]
    assert get_sources(finding) == [f"llama{EPSILON_KEY} = 1e-05"]
    saved_paths = tmp_path / "saved/reference", tmp_path / "saved/candidate"
    saved_report = run_for_report(tmp_path, "diff", *saved_paths, env={"PATH": ""})
    assert saved_report["findings"][0]["summary"] == finding["summary"]


@pytest.mark.parametrize(
    ("name", "weight", "node"),
    [
        ("blk.1.attn_k.weight", interleave_heads(WEIGHTS["blk.1.attn_k.weight"], 8), "Kcur-1"),
        ("blk.1.attn_v.weight", interleave_heads(WEIGHTS["blk.1.attn_v.weight"]), "Vcur-1"),
        ("blk.0.ffn_up.weight", WEIGHTS["blk.0.ffn_up.weight"].T.copy(), "ffn_up-0"),
    ],
    ids=["key interleaved for other heads", "value interleaved", "transposed"],
)
def test_wrong_weight_is_located(name, weight, node, tmp_path):
    report = diff_with_original(tmp_path, INTERLEAVED_WEIGHTS | {name: weight})
    finding = report["findings"][0]
    assert (report["verdict"], finding["cause"], finding["nodes"][0]) == ("defect", "weights", node)
    assert name in get_sources(finding)


def test_wrong_rotary_base_is_located(tmp_path):
    finding = diff_with_original(tmp_path, INTERLEAVED_WEIGHTS, {".rope.freq_base": 1e6})["findings"][0]
    assert (finding["cause"], finding["op_type"]) == ("graph", "ROPE")
    assert "llama.rope.freq_base = 1000000" in get_sources(finding)


@pytest.mark.parametrize("type_name", ["Q2_K", "Q4_K_M", "Q5_1", "IQ4_XS", "IQ3_S"])
def test_output_of_llama_quantize_is_matched_and_verified(type_name, tmp_path):
    original = write_decoder(tmp_path / "original.gguf", generate_decoder_weights(width=256))
    candidate = quantise_file(original, tmp_path / "candidate.gguf", type_name)
    report = run_for_report(tmp_path, "diff", original, candidate, "--decode-steps", 0)
    assert report["verdict"] in ("rounding", "precision")
    assert DiagnosticPattern("unmatched_quantised_weights") not in report["diagnostics"]["notes"]
    assert run_for_report(tmp_path, "check", candidate, "--decode-steps", 0)["verdict"] == "rounding"


@pytest.mark.parametrize(
    ("quant_type", "has_experts", "options"),
    [
        (QuantType.F16, False, ""),
        (QuantType.Q4_0, True, ""),
        (QuantType.Q8_0, False, "flash_attention=off"),
        (QuantType.F32, False, "cache_type_k=q8_0,cache_type_v=q4_0"),
    ],
)
def test_cpu_back_end_passes(quant_type, has_experts, options, tmp_path):
    path = write_decoder(tmp_path / "m.gguf", generate_decoder_weights(has_experts, width=128), quant_type)
    report = run_for_report(tmp_path, "check", path, "--runtime", f"llama.cpp:{options}")
    assert report["unchecked_nodes"] == 0
    # Int8 activations can change which experts are selected.
    assert report["verdict"] in (("rounding", "precision") if has_experts else ("rounding",))


def record_with_scaled_result(directory, model_path, node_name, factor):
    """Records a run in which the callback scales the result of a node before its consumers read it."""

    class FaultyGraphRecorder(GraphRecorder):
        def record_result(self, address):
            if ggml_library.Tensor.from_address(address).name.decode() == node_name:
                data = (np.frombuffer(self.read_tensor(address), np.float32) * np.float32(factor)).tobytes()
                self.library.ggml_backend_tensor_set(
                    ctypes.c_void_p(address), data, *map(ctypes.c_size_t, (0, len(data)))
                )
            super().record_result(address)

    directory.mkdir()
    recorder = Recorder(shutil.copy(model_path, directory), {})
    recorder.graph_recorder_class = FaultyGraphRecorder
    request = {"steps": [list(range(8)), [5]], "is_complete": True, "prompt": "", "records_results": True}
    recorder.handle_request(request | {"output_directory": directory, "weight_names": list(WEIGHTS)})
    return directory


@pytest.mark.parametrize("node", ["ffn_up-1", "ffn_swiglu-0", "__fattn__-1"])
def test_kernel_fault_is_located(node, tmp_path):
    path = write_decoder(tmp_path / "m.gguf", WEIGHTS, QuantType.Q4_0)
    report = run_for_report(tmp_path, "check", record_with_scaled_result(tmp_path / "recording", path, node, 1.02))
    assert report["verdict"] == "defect"
    assert [(finding["cause"], finding["nodes"]) for finding in report["findings"]] == [("runtime", [node])]


def test_overrides_of_fix_meet_budget_in_llama_quantize(tmp_path):
    original = write_decoder(tmp_path / "original.gguf", WEIGHTS)
    candidate = quantise_file(original, tmp_path / "candidate.gguf", "Q4_0")
    options = "--reference", original, "--budget", 0.1, "-o", tmp_path / "types.txt"
    report = run_for_report(tmp_path, "fix", candidate, *options)
    assert report["outcome"] == "repaired"
    assert 0 < len((tmp_path / "types.txt").read_text().split()) < 16
    repaired = quantise_file(original, tmp_path / "repaired.gguf", "Q4_0", "--tensor-type-file", tmp_path / "types.txt")
    errors = [output["output_error"] for output in run_for_report(tmp_path, "diff", original, repaired)["outputs"]]
    assert errors == pytest.approx([output["after"] for output in report["outputs"]], abs=2e-3)


def test_suite_checks_files_and_pairs_and_tracks_libraries(tmp_path):
    (models := tmp_path / "models/pair").mkdir(parents=True)
    write_decoder(models / "reference.gguf", WEIGHTS)
    write_decoder(models / "candidate.gguf", WEIGHTS, metadata={EPSILON_KEY: 1e-2})
    original = write_decoder(tmp_path / "original.gguf", WEIGHTS, QuantType.Q8_0)
    split_command = ["llama-gguf-split", "--split-max-tensors", "12", original, models.parent / "split"]
    subprocess.run(split_command, check=True, capture_output=True)
    record_with_scaled_result(models.parent / "recording", original, "ffn_up-1", 1.02)
    options = "--store", tmp_path / "store", "--jobs", 1

    report = run_for_report(tmp_path, "suite", models.parent, *options)
    verdicts = {model["name"]: model["verdict"] for model in report["models"]}
    assert verdicts == {"pair": "defect", "recording": "defect", "split-00001-of-00002": "rounding"}
    groups = {(group["kind"], group["op_type"]) for group in report["groups"]}
    assert groups >= {("graph", "RMS_NORM"), ("wrong_result", "MUL_MAT")}

    report = run_for_report(tmp_path, "suite", original, "--runtime", "llama.cpp:flash_attention=off", *options)
    assert (report["verdict"], report["runtimes"]) == ("rounding", [Containing("llama.cpp")])
    records = [json.loads(path.read_text()) for path in (tmp_path / "store").rglob("result.json")]
    assert any(str(ggml_library.find_library("")) in record["weight_files"] for record in records)


def make_tokenizer_metadata(first_token):
    tokens = ["<unk>", "<s>", "</s>", "\u2581", *map(chr, range(33, 29 + VOCABULARY_SIZE))]
    return {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.bos_token_id": first_token,
    }


@pytest.mark.parametrize(("first_token", "verdict"), [(1, "identical"), (2, "inconclusive")])
def test_tokenizers_are_compared(first_token, verdict, tmp_path):
    reference = write_decoder(tmp_path / "a.gguf", WEIGHTS, metadata=make_tokenizer_metadata(1))
    candidate = write_decoder(tmp_path / "b.gguf", WEIGHTS, metadata=make_tokenizer_metadata(first_token))
    report = run_for_report(tmp_path, "diff", reference, candidate, "--prompt", "a b")
    assert report["verdict"] == verdict
    expected = DiagnosticPattern(
        "tokenizer_mismatch", token_index=0, tokens=[2, 3, 68, 3], expected_tokens=[1, 3, 68, 3]
    )
    assert report["diagnostics"]["unchecked"] == ([] if first_token == 1 else [expected])


@pytest.mark.parametrize(
    ("runtime", "message"),
    [
        ("llama.cpp:layers=1", "has no option 'layers'"),
        ("llama.cpp:cache_type_k=q3", "must be one of f32"),
        ("llama.cpp:library=missing", "library=missing is neither"),
        ("onnxruntime", "runs only on llama.cpp"),
    ],
)
def test_invalid_runtime_is_rejected(runtime, message, tmp_path):
    process_result = run_tensorblame("check", write_decoder(tmp_path / "m.gguf", WEIGHTS), "--runtime", runtime)
    assert process_result.returncode == 2
    assert message in " ".join(process_result.stderr.split())


def test_load_error_of_llama_cpp_is_reported(tmp_path):
    weights = {name: weight for name, weight in WEIGHTS.items() if name != "blk.1.ffn_up.weight"}
    process_result = run_tensorblame("check", write_decoder(tmp_path / "m.gguf", weights))
    assert process_result.stderr == Containing("m.gguf", "blk.1.ffn_up.weight")


def test_context_fields_are_located_in_later_layout_and_unknown_layout_is_rejected():
    def locate_fields(field_bytes):
        head = struct.pack("14i6fi4x", 512, 2048, 512, 1, 0, 0, 1, 4, 4, 0, *[-1] * 4, 0, 0, *[-1] * 4, 0)
        parameters = ggml_library.OpaqueParameters.from_buffer_copy((head + field_bytes).ljust(512, b"\0"))
        return ggml_library.locate_fields(ggml_library.CONTEXT_LAYOUT, parameters, "llama_context_params")

    assert locate_fields(struct.pack("16x2i", 1, 1))["callback"] == 88
    with pytest.raises(AdapterError, match="unknown layout of llama_context_params"):
        locate_fields(struct.pack("24x2i", 1, 1))
