"""`seeds.py FILES SEEDS N` writes up to N corpus seeds per parser to SEEDS, from the test files in FILES."""

import collections
import contextlib
import io
import json
import sys
import zipfile
import zlib
from pathlib import Path

MAX_SEED_BYTES = 16_000  # fuzzing throughput decreases with input size
# File name or extension -> (fuzzer, parser tag).
PARSERS = {
    ".onnx": ("onnx", "m"),
    ".mil": ("coreml", "t"),
    ".mlmodel": ("coreml", "p"),
    "weight.bin": ("coreml", "w"),
    "metadata.json": ("coreml", "d"),
    "Manifest.json": ("coreml", "m"),
    ".tflite": ("tflite", "m"),
    ".gguf": ("ggml", "g"),
    "ggml_recording.json": ("ggml", "r"),
    ".pt2": ("pytorch", "a"),
    ".md": ("pytorch", "t"),
    ".npy": ("tensors", "n"),
    ".npz": ("tensors", "z"),
    ".safetensors": ("tensors", "s"),
    ".pb": ("tensors", "p"),
    ".bin": ("tensors", "r"),
    "rules.txt": ("text", "r"),
    ".txt": ("text", "l"),
    ".log": ("text", "l"),
    "result.json": ("text", "s"),
}


def truncate_lists(value):
    """Truncates lists to two items, which give the same code coverage as longer lists."""
    if isinstance(value, dict):
        return {key: truncate_lists(item) for key, item in value.items()}
    return [truncate_lists(item) for item in value[:2]] if isinstance(value, list) else value


def extract_json_seeds(content):
    document = json.loads(content)
    if b"polygraphy_class" in content:
        yield "tensors", "j", content
    elif "weight_map" in document:
        yield "tensors", "i", content
    elif "command" in document:
        yield "text", "j", json.dumps(document if document["command"] == "suite" else truncate_lists(document)).encode()
        yield from (("text", "r", rule["rule"].encode()) for rule in document.get("rules", []))
    else:
        yield "text", "a" if "accepted" in document else "m", content


def extract_pickle_seeds(content):
    archive = zipfile.ZipFile(io.BytesIO(content))
    yield from (("pytorch", "p", archive.read(name)) for name in archive.namelist() if name.endswith(".pkl"))


def extract_archive_seeds(content):
    archive = zipfile.ZipFile(io.BytesIO(content))
    members = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    yield (
        "pytorch",
        "m",
        b"\n".join(name.encode() + b"\n" + data.replace(b"\n", b" ") for name, data in members.items()),
    )
    for name, data in members.items():
        if name.endswith(".pt"):
            yield from extract_pickle_seeds(data)


def extract_seeds(file):
    content = file.read_bytes()
    if parser := PARSERS.get(file.name) or PARSERS.get(file.suffix):
        yield *parser, content
    with contextlib.suppress(Exception):  # some tests write corrupt files
        if file.name == "pytorch_recording.json":
            yield "pytorch", "r", content + b"\n" + file.with_name("program.json").read_bytes()
        elif file.suffix == ".json" and not parser:
            yield from extract_json_seeds(content)
        if file.suffix == ".pt2":
            yield from extract_archive_seeds(content)
        if file.suffix == ".pt":
            yield from extract_pickle_seeds(content)
        if file.suffix == ".safetensors":
            yield "tensors", "h", content[8 : 8 + int.from_bytes(content[:8], "little")].strip()


def main(source_directory, seed_directory, max_seed_count):
    seeds_by_parser = collections.defaultdict(
        set, {("text", "e"): {b"bij,bjk->bik", b"...ij,ii...", b"i..., jk..., ijk -> ...i"}}
    )
    for file in source_directory.rglob("*"):
        if file.is_file() and file.stat().st_size < 100 * MAX_SEED_BYTES:
            for fuzzer, parser_tag, content in extract_seeds(file):
                seeds_by_parser[fuzzer, parser_tag] |= {content} if len(content) < MAX_SEED_BYTES else set()
    for (fuzzer, parser_tag), contents in seeds_by_parser.items():
        (seed_directory / fuzzer).mkdir(parents=True, exist_ok=True)
        for index, content in enumerate(sorted(contents, key=zlib.crc32)[:max_seed_count]):
            (seed_directory / fuzzer / f"{parser_tag}{index}").write_bytes(parser_tag.encode() + content)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
