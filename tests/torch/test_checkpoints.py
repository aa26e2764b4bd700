"""Hugging Face checkpoints as models. Most tests run the recorder in this process, to import transformers only once."""

import json
import shutil
import sys
import wave

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from adapter_support import AdapterError
from checkpoint_loading import RandomStorageTracker, get_storage_key
from checkpoint_recorder import Recorder
from PIL import Image
from safetensors.torch import load_file, save_file
from support.assertions import assert_has_diagnostic, get_single_defect
from support.harness import run_for_report, run_model_file, run_tensorblame
from tensorblame._tracing import list_supported_targets

SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
DECODER_SIZES = SIZES | {"num_key_value_heads": 2, "vocab_size": 40, "initializer_range": 0.2}
PROMPT = torch.tensor([[5, 17, 3, 9, 30, 8]])


def save_checkpoint(directory, model_class, dtype=torch.float32, **attributes):
    torch.manual_seed(0)
    model = model_class(model_class.config_class(**attributes)).eval().to(dtype)
    model.save_pretrained(directory)
    return model_class.from_pretrained(directory, dtype=torch.float32, attn_implementation="eager")


def record_checkpoint(directory, inputs=None, trust_remote_code=False, **fields):
    """Returns the directory of a saved recording."""
    (output_directory := directory / "recording").mkdir(exist_ok=True)
    shutil.copy(directory / "model.safetensors", output_directory)
    if inputs:
        save_file(inputs, directory / "inputs.safetensors")
        fields |= {"inputs_path": str(directory / "inputs.safetensors"), "input_names": list(inputs)}
    request = {"output_directory": str(output_directory), "targets": list_supported_targets(), "decode_step_count": 2}
    recorder = Recorder(str(directory), [str(directory / "model.safetensors")], trust_remote_code, thread_count=0)
    recorder.handle_request(request | {"is_widened": True} | fields)
    return output_directory


def assert_matches_greedy_decoding(outputs, compute_logits, tokens):
    """`compute_logits` runs the whole sequence with no cache."""
    assert list(outputs) == ["logits", "logits@step1", "logits@step2"]
    for actual in outputs.values():
        expected = compute_logits(tokens).detach()
        np.testing.assert_allclose(actual, expected[:, -actual.shape[1] :], atol=1e-4 * float(expected.std()))
        tokens = torch.cat([tokens, expected[:, -1:].argmax(-1)], 1)


@pytest.mark.parametrize(
    ("class_name", "attributes"),
    [
        ("LlamaForCausalLM", {"tie_word_embeddings": True}),
        ("MixtralForCausalLM", {"num_local_experts": 4, "sliding_window": 4}),
        # Its default positions ignore the cache.
        (
            "BambaForCausalLM",
            {"attn_layer_indices": [1], "mamba_n_heads": 4, "mamba_d_state": 8, "mamba_chunk_size": 4},
        ),
    ],
)
def test_decoder_matches_transformers_with_weights_in_their_file(tmp_path, class_name, attributes):
    model = save_checkpoint(tmp_path, getattr(transformers, class_name), torch.bfloat16, **DECODER_SIZES | attributes)
    recording = record_checkpoint(tmp_path, {"input_ids": PROMPT, "attention_mask": torch.ones_like(PROMPT)})
    assert_matches_greedy_decoding(run_model_file(tmp_path, recording), lambda ids: model(ids).logits, PROMPT)
    locations = json.loads((recording / "pytorch_recording.json").read_text())["tensors"]
    assert [name for name, _ in model.named_parameters() if "segments" not in locations[name]] == []


def test_padded_batch_is_one_forward_pass(tmp_path):
    model = save_checkpoint(tmp_path, transformers.LlamaForCausalLM, **DECODER_SIZES)
    inputs = {"input_ids": PROMPT.view(2, 3), "attention_mask": torch.tensor([[1, 1, 1], [1, 1, 0]])}
    ((name, actual),) = run_model_file(tmp_path, record_checkpoint(tmp_path, inputs)).items()
    np.testing.assert_allclose(actual, model(**inputs)[name].detach(), atol=1e-4)
    with pytest.raises(AdapterError, match="--decode-steps needs a language model and one unpadded sequence"):
        record_checkpoint(tmp_path, inputs, has_decode_step_count=True)
    with pytest.raises(AdapterError, match="input_ids must be from 0 to 39, got 45"):
        record_checkpoint(tmp_path, {"input_ids": PROMPT + 40})
    with pytest.raises(AdapterError, match="--prompt needs a tokenizer"):
        record_checkpoint(tmp_path, prompt="text", has_prompt=True)


def test_speech_model_runs_on_a_resampled_wav_file(tmp_path):
    sizes = {"d_model": 24, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
    tokens = {"vocab_size": 40, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 3}
    attributes = sizes | tokens | {"max_source_positions": 50, "init_std": 0.2, "begin_suppress_tokens": None}
    model = save_checkpoint(tmp_path, transformers.WhisperForConditionalGeneration, **attributes)
    (extractor := transformers.WhisperFeatureExtractor(chunk_length=1)).save_pretrained(tmp_path)

    def sample_tone(rate):
        return np.sin(2 * np.pi * 440 * np.arange(rate) / rate) / 2

    with wave.open(str(tmp_path / "tone.wav"), "wb") as file:
        file.setparams((2, 4, 22050, 0, "NONE", ""))
        file.writeframes(np.int32(sample_tone(22050) * 2**31).repeat(2).tobytes())
    outputs = run_model_file(tmp_path, record_checkpoint(tmp_path, audio=str(tmp_path / "tone.wav")))
    features = extractor(sample_tone(16000), sampling_rate=16000, return_tensors="pt")
    assert_matches_greedy_decoding(
        outputs, lambda ids: model(**features, decoder_input_ids=ids).logits, torch.tensor([[3]])
    )


def test_other_model_selects_the_head(tmp_path):
    model = save_checkpoint(tmp_path, transformers.ViTForImageClassification, **SIZES, image_size=16, patch_size=8)
    (processor := transformers.ViTImageProcessor(size={"height": 16, "width": 16})).save_pretrained(tmp_path)
    (image := Image.radial_gradient("L")).save(tmp_path / "image.png")
    features = processor(image.convert("RGB"), return_tensors="pt")
    for name, head in ("logits", model), ("last_hidden_state", model.vit):
        recording = record_checkpoint(tmp_path, image=str(tmp_path / "image.png"), other_outputs=[name])
        outputs = run_model_file(tmp_path, recording)
        assert list(outputs) == [name]
        np.testing.assert_allclose(outputs[name], head(**features)[name].detach(), atol=1e-5)


def test_inputs_take_the_sizes_of_a_static_export(tmp_path):
    sizes = {"d_model": 16, "d_kv": 4, "d_ff": 24, "num_layers": 1, "num_heads": 2, "vocab_size": 40}
    save_checkpoint(tmp_path, transformers.T5ForConditionalGeneration, **sizes)
    shapes = {"input_ids": [2, 7], "attention_mask": [2, 7], "decoder_input_ids": [-1, 5]}
    recording = record_checkpoint(tmp_path, other_inputs=shapes, other_outputs=["logits"])
    inputs = run_for_report(tmp_path, "check", recording)["samples"][0]["inputs"]
    assert {entry["name"]: entry["shape"] for entry in inputs} == shapes | {"decoder_input_ids": [2, 5]}


def edit_weights(directory, removed_name, **added_tensors):
    weights = load_file(directory / "model.safetensors")
    del weights[removed_name]
    save_file(weights | added_tensors, directory / "edited.safetensors")
    (directory / "edited.safetensors").replace(directory / "model.safetensors")


def test_weight_that_the_checkpoint_lacks_is_not_invented(tmp_path):
    save_checkpoint(tmp_path, transformers.LlamaForCausalLM, **DECODER_SIZES)
    edit_weights(tmp_path, "model.norm.weight")
    process_result = run_tensorblame("run", record_checkpoint(tmp_path), "-o", tmp_path / "out.npz")
    assert process_result.returncode == 3
    assert '"model.norm.weight": the checkpoint does not contain this weight' in process_result.stderr


@pytest.mark.parametrize(("name", "is_random"), [("lm_head.weight", True), ("model.norm.weight", False)])
def test_optional_weight_is_missing_if_it_is_random(tmp_path, monkeypatch, name, is_random):
    save_checkpoint(tmp_path, transformers.LlamaForCausalLM, **DECODER_SIZES)
    monkeypatch.setattr(transformers.LlamaForCausalLM, "_keys_to_ignore_on_load_missing", [name])
    edit_weights(tmp_path, name, **{"extra.weight": torch.ones(2)})
    manifest = json.loads((record_checkpoint(tmp_path) / "pytorch_recording.json").read_text())
    assert [key for key, entry in manifest["tensors"].items() if "is_missing" in entry] == [name] * is_random
    assert manifest["unloaded_tensors"] == ["extra.weight"]


def test_overwritten_random_tensor_is_not_random():
    with (tracker := RandomStorageTracker()):
        overwritten, partly_overwritten, derived = torch.randn(4), torch.empty(4).normal_(), torch.rand(4) * 2
        overwritten.copy_(torch.arange(4))
        partly_overwritten[0].zero_()
    tensors = overwritten, partly_overwritten, derived
    assert [get_storage_key(tensor) in tracker.storages for tensor in tensors] == [False, True, True]


def test_tokenizer_config_cannot_name_a_file_elsewhere(tmp_path):
    save_checkpoint(tmp_path, transformers.LlamaForCausalLM, **DECODER_SIZES)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"fast_tokenizer_files": ["../tokenizer.4.0.json"]}))
    with pytest.raises(AdapterError, match="fast_tokenizer_files has the path"):
        record_checkpoint(tmp_path, prompt="text", tokenizer_directory=str(tmp_path))


REMOTE_CODE = """
import pathlib, transformers
pathlib.Path({marker!r}).touch()
class Config(transformers.LlamaConfig):
    model_type = "remote"
class Model(transformers.LlamaForCausalLM):
    config_class = Config
"""


def test_remote_code_runs_only_if_trusted(tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    save_checkpoint(tmp_path, transformers.LlamaForCausalLM, **DECODER_SIZES)
    (tmp_path / "remote.py").write_text(REMOTE_CODE.format(marker=str(tmp_path / "marker")))
    config = json.loads((tmp_path / "config.json").read_text())
    config["auto_map"] = {"AutoConfig": "remote.Config", "AutoModelForCausalLM": "remote.Model"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    record_checkpoint(tmp_path)  # transformers has its own class for this type
    (tmp_path / "config.json").write_text(json.dumps(config | {"model_type": "remote", "architectures": ["Model"]}))
    with pytest.raises(AdapterError, match="pass --trust-remote-code"):
        record_checkpoint(tmp_path)
    assert not (tmp_path / "marker").exists()
    assert "logits" in run_model_file(tmp_path, record_checkpoint(tmp_path, trust_remote_code=True))
    assert (tmp_path / "marker").exists()


def move_to_hub_cache(directory, repository):
    """Returns a snapshot whose files are links to blobs."""
    (snapshot := repository / "snapshots/main").mkdir(parents=True)
    (repository / "blobs").mkdir()
    for index, path in enumerate(sorted(directory.iterdir())):
        path.rename(repository / f"blobs/{index}")
        (snapshot / path.name).symlink_to(f"../../blobs/{index}")
    return snapshot


def test_diff_of_two_checkpoints_locates_the_fault(tmp_path):
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**DECODER_SIZES)).bfloat16()
    model.save_pretrained(tmp_path / "sharded", max_shard_size="20KB")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "the": 7, "ferry": 9, "left": 4}, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(tmp_path / "sharded")
    reference = move_to_hub_cache(tmp_path / "sharded", tmp_path / "models--tiny")
    model.config.hidden_act = "relu"
    model.save_pretrained(tmp_path / "faulty", state_dict=model.state_dict() | {"extra.weight": torch.ones(2)})

    options = ("--prompt", "the ferry left", "--decode-steps", 1, "--save-recording", tmp_path / "saved")
    report = run_for_report(tmp_path, "diff", reference, tmp_path / "faulty", *options, "--python", sys.executable)
    finding = get_single_defect(report)
    assert (finding["op_type"], finding["scope"]) == ("aten.relu.default", "model.layers.0.mlp.act_fn")
    assert finding["line"].startswith("modeling_llama.py:")
    assert_has_diagnostic(report["diagnostics"]["notes"], "tensors_not_loaded", tensors=["extra.weight"])
    outputs = [(output["name"], output["shape"]) for output in report["outputs"]]
    assert outputs == [("logits", [1, 3, 40]), ("logits@step1", [1, 1, 40])]

    shutil.rmtree(tmp_path / "models--tiny")
    for name, verdict in ("candidate", "defect"), ("reference", "identical"):
        saved_models = (tmp_path / "saved/reference", tmp_path / "saved" / name)
        assert run_for_report(tmp_path, "diff", *saved_models)["verdict"] == verdict
