"""Stores files as the Hugging Face cache does."""

import os

import onnx


def replace_with_link(path, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    path.rename(target)
    path.symlink_to(os.path.relpath(target, path.parent))


def create_snapshot_directory(cache_directory):
    snapshot_directory = cache_directory / "models--owner--name/snapshots/revision"
    snapshot_directory.mkdir(parents=True)
    return snapshot_directory


def move_to_blobs(snapshot_directory):
    """Links each file to the repository's blobs and, unless it is JSON, from there to the shared store."""
    repository = snapshot_directory.parents[1]
    for index, path in enumerate(sorted(snapshot_directory.iterdir())):
        blob = repository / f"blobs/etag{index}"
        replace_with_link(path, blob)
        if path.suffix != ".json":
            replace_with_link(blob, repository.parent / f"blobs/{index:02}/hash")
    (repository.parent / "blobs/.huggingface-shared-blobs").write_text("1\n")


def write_cached_model(cache_directory, model):
    """Saves `model` with external data, and returns its path in the snapshot."""
    path = create_snapshot_directory(cache_directory) / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="model.onnx_data", size_threshold=0)
    move_to_blobs(path.parent)
    return path
