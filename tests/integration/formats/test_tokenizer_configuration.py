"""Paths in the configuration files of tokenizers and processors."""

import json

import pytest
from adapter_support import AdapterError
from tokenizer_recorder import validate_configuration_paths


@pytest.fixture
def model_directory(tmp_path, monkeypatch):
    """Is a cached snapshot. The working directory has the file outside.txt."""
    directory = tmp_path / "repository/snapshots/revision"
    (directory / "qformer_tokenizer").mkdir(parents=True)
    (tmp_path / "repository/blobs").mkdir()
    for name in ("outside.txt", "repository/blobs/hash"):
        (tmp_path / name).write_text("[UNK]")
    (directory / "vocab.txt").symlink_to("../../blobs/hash")
    (directory / "link.gguf").symlink_to(tmp_path / "outside.txt")
    monkeypatch.chdir(tmp_path)
    return directory


@pytest.mark.parametrize(
    ("name", "fields", "key"),
    [
        ("tokenizer_config.json", {"vocab": "ROOT/outside.txt"}, "vocab"),
        ("tokenizer_config.json", {"merges": "outside.txt"}, "merges"),
        ("tokenizer_config.json", {"gguf_file": "link.gguf"}, "gguf_file"),
        ("tokenizer_config.json", {"init_inputs": ["outside.txt"]}, "init_inputs"),
        ("tokenizer_config.json", {"sp_model_kwargs": {"model_file": "../x"}}, "model_file"),
        ("tokenizer_config.json", {"mecab_kwargs": {"mecab_option": "-r ROOT/outside.txt"}}, "mecab_option"),
        ("tokenizer_config.json", {"unknown": "ROOT/outside.txt"}, "unknown"),
        ("qformer_tokenizer/tokenizer_config.json", {"source_spm": "outside.txt"}, "source_spm"),
        ("special_tokens_map.json", {"vocab_file": "ROOT/outside.txt"}, "vocab_file"),
        ("tokenizer.json", {"model": {"vocab": "ROOT/outside.txt"}}, "vocab"),
        ("preprocessor_config.json", {"repo_path": "ROOT", "class_info_file": "x.json"}, "repo_path"),
        ("processor_config.json", {"video_processor": {"font": "outside.txt"}}, "font"),
        ("audio_tokenizer_config.json", {"audio_tokenizer_name_or_path": "ROOT"}, "audio_tokenizer_name_or_path"),
    ],
)
def test_external_path_is_rejected(tmp_path, model_directory, name, fields, key):
    (model_directory / name).write_text(json.dumps(fields).replace("ROOT", str(tmp_path)))
    with pytest.raises(AdapterError, match=f"{name}: {key} has the path"):
        validate_configuration_paths(str(model_directory))


def test_tokens_and_internal_or_stale_paths_are_accepted(tmp_path, model_directory):
    fields = {
        "gguf_file": "vocab.txt",
        "tokenizer_file": str(tmp_path / "deleted/tokenizer.json"),
        "name_or_path": str(tmp_path),
        "extra_special_tokens": ["/", "..", "outside.txt", "</s>", "\0/", "x/" * 5000],
        "merges": [". .", ".."],
    }
    (model_directory / "tokenizer_config.json").write_text(json.dumps(fields))
    (model_directory / "tokenizer.json").write_text(json.dumps({"model": {"vocab": [["..", 0.0]]}}))
    assert validate_configuration_paths(str(model_directory)) is None
