"""Tokenises a prompt for models that are not checkpoints."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from adapter_support import AdapterError

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")

# transformers passes every field of these files to the constructor of a tokenizer or a processor.
CONFIG_PATTERNS = ("*tokenizer_config.json", "*processor_config.json", "special_tokens_map.json")
COMPONENT_PATTERNS = ("", "*tokenizer*/", "*processor*/", "*feature_extractor*/")
# The constructors open these fields as paths. `init_inputs` has their positional arguments.
PATH_KEY_SUFFIXES = ("_file", "_files", "_path", "_dir", "_spm", "init_inputs", "font")
VOCABULARY_KEYS = ("vocab", "merges")  # a path if the value is a string, and otherwise tokens
# Older versions saved the author's paths in these fields, which are never opened.
IGNORED_KEYS = ("name_or_path", "_name_or_path", "special_tokens_map_file", "added_tokens_file")


def list_string_fields(key: str, value: Any) -> Iterator[tuple[str, str]]:
    """Yields each non-empty string in the JSON `value`, with the innermost key above it."""
    if isinstance(value, str) and value:
        yield key, value
    elif isinstance(value, dict | list) and key not in VOCABULARY_KEYS:
        for item_key, item in value.items() if isinstance(value, dict) else ((key, item) for item in value):
            yield from list_string_fields(item_key, item)


def is_external_path(path: Path, directory: Path) -> bool:
    """Returns whether `path` exists outside `directory` and, for a cached snapshot, outside its repository's blobs."""
    roots = [directory, directory.parent.parent / "blobs"] if directory.parent.name == "snapshots" else [directory]
    return os.path.exists(path) and not any(path.resolve().is_relative_to(root) for root in roots)


def refers_to_external_path(key: str, value: str, config_path: Path, directory: Path) -> bool:
    if key in IGNORED_KEYS:
        return False
    if key == "mecab_option":  # a command line, which names dictionaries and resource files
        return True
    # A relative path starts from the working directory for some keys, and from the model's for others.
    paths = Path(value), directory / value, config_path.parent / value
    if key.endswith(PATH_KEY_SUFFIXES) or key in VOCABULARY_KEYS:
        return os.pardir in Path(value).parts or any(is_external_path(path, directory) for path in paths)
    # Any other field may be a path to another version of transformers. Tokens such as "/" and ".." are no files.
    return os.sep in value and any(os.path.isfile(path) and is_external_path(path, directory) for path in paths)


def read_config_fields(path: Path) -> Iterator[tuple[str, str]]:
    try:
        fields = json.loads(path.read_bytes())
        if not any(map(path.match, CONFIG_PATTERNS)):  # of a tokenizer.json, only these reach a constructor
            fields = {key: fields.get("model", {}).get(key) for key in VOCABULARY_KEYS}
    except (ValueError, AttributeError) as error:
        raise AdapterError(f"{path} is not a valid JSON object: {error}; copy or download it again") from None
    return list_string_fields("", fields)


def validate_configuration_paths(directory: str) -> None:
    """Rejects tokenizer and processor configurations that would make transformers read outside `directory`."""
    root = Path(directory).resolve()
    names = (*CONFIG_PATTERNS, "*tokenizer.json", "*tokenizer.*.json")
    for path in sorted({path for prefix in COMPONENT_PATTERNS for name in names for path in root.glob(prefix + name)}):
        for key, value in read_config_fields(path):
            if refers_to_external_path(key, value, path, root):
                raise AdapterError(f"{path}: {key} has the path {value!r}; remove it, or name a file in that directory")


class Recorder:
    def __init__(self, directory: str, trust_remote_code: bool) -> None:
        self.directory, self.trust_remote_code = directory, trust_remote_code

    def handle_request(self, request: dict[str, Any]) -> dict[str, Any]:
        tokenizer_path = Path(self.directory, "tokenizer.json")
        if tokenizer_path.exists():  # avoids the slow import of transformers
            import tokenizers

            tokenizer = tokenizers.Tokenizer.from_file(str(tokenizer_path))
            tokenizer.no_padding()
            tokenizer.no_truncation()
            return {"ids": tokenizer.encode(request["prompt"]).ids}
        import transformers

        validate_configuration_paths(self.directory)
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.directory, trust_remote_code=self.trust_remote_code)
        return {"ids": tokenizer.encode(request["prompt"])}
