"""File variants (encodings, pipes, Git LFS pointers, unusual paths) are accepted or diagnosed."""

import json
import shutil
import sys

import numpy as np
import onnx
import pytest
from support.coreml_files import LINEAR_PROGRAM, write_compiled_model
from support.harness import run_tensorblame, save_model
from support.models import build_mlp
from support.onnx_files import LFS_POINTER
from support.operator_tables import OPERATOR_TABLE
from support.pt2_archives import make_linear_entries, zip_entries

X = np.random.default_rng(0).normal(size=(3, 8)).astype(np.float32)
TEXT_FILES = {
    "accept.json": '{"accepted": [\n{"op_type": "Erf", "reason": "d\u00e9j\u00e0 vu"}]}\n',
    "manifest.json": '[\n{"reference": "a.onnx", "candidate": "b.onnx"}]\n',
    "rules.txt": "# a hunch\nTanh(x) => Erf(x)\n",
    "table.md": OPERATOR_TABLE,
    "run.log": "net: matching values with (rtol,atol) = [0.001, 0.001]: 7 of 10 = 70.0%\n",
}
# A command line that reads each text file.
TEXT_COMMANDS = {
    "accept.json": "diff a.onnx b.onnx --accept accept.json",
    "manifest.json": "suite manifest.json --store store --rerun",
    "rules.txt": "rewrite a.onnx --rules rules.txt -o out.onnx",
    "table.md": "ops table.md",
    "run.log": "suite run.log",
    "report.json": "report report.json",
    "baseline.json": "suite run.log --baseline baseline.json",
    "polygraphy.json": "compare polygraphy.json y.npz",
    "m.mlmodelc/model.mil": "check m.mlmodelc",
    "m.mlmodelc/metadata.json": "inspect m.mlmodelc",
    "m.mlpackage/Manifest.json": "check m.mlpackage",
}


@pytest.fixture(scope="module")
def sample_directory(tmp_path_factory, linear_package):
    directory = tmp_path_factory.mktemp("clean")
    onnx.save(build_mlp(), directory / "a.onnx", save_as_external_data=True, location="a.data", size_threshold=0)
    faulty = build_mlp()
    faulty.graph.node[1].op_type = "Erf"
    save_model(directory, "b.onnx", faulty)
    (directory / "m.pt2").write_bytes(zip_entries(make_linear_entries()))
    shutil.copytree(linear_package, directory / linear_package.name)
    (write_compiled_model(directory, LINEAR_PROGRAM) / "metadata.json").write_text(
        '[{\n"inputSchema": [{"name": "x", "type": "Image"}]}]'
    )
    (directory / "inputs").mkdir()
    np.save(directory / "inputs/x.npy", X)
    for name, text in TEXT_FILES.items():
        (directory / name).write_text(text, encoding="utf-8")
    for name in "y.npz", "y.safetensors", "y.pb", "polygraphy.json":
        run_tensorblame("run", "a.onnx", "--inputs", "inputs", "-o", name, cwd=directory)
    run_tensorblame("diff", "a.onnx", "b.onnx", "--json", "report.json", cwd=directory)
    run_tensorblame("suite", "run.log", "--json", "baseline.json", cwd=directory)
    return directory


def run_command_line(directory, command_line, **options):
    process_result = run_tensorblame(*command_line.split(), cwd=directory, **options)
    return process_result.returncode, process_result.stdout.replace(str(directory), ""), process_result.stderr


@pytest.mark.parametrize("name", TEXT_COMMANDS)
def test_bom_and_crlf_are_accepted_and_utf16_is_rejected(sample_directory, tmp_path, name):
    directory = shutil.copytree(sample_directory, tmp_path / "copy")
    expected = run_command_line(directory, TEXT_COMMANDS[name])
    assert expected[0] != 2, expected
    text = (sample_directory / name).read_text(encoding="utf-8")
    (directory / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert run_command_line(directory, TEXT_COMMANDS[name]) == expected
    (directory / name).write_text(text, encoding="utf-16")
    status, _, message = run_command_line(directory, TEXT_COMMANDS[name])
    assert status == 2, message
    assert name in message
    assert "UTF-8" in message


@pytest.mark.parametrize("name", ["accept.json", "rules.txt", "table.md", "run.log", "report.json"])
def test_text_file_is_read_from_pipe(sample_directory, name):
    pipe_result = run_command_line(
        sample_directory,
        TEXT_COMMANDS[name].replace(name, "/dev/stdin"),
        input=(sample_directory / name).read_text(encoding="utf-8"),
    )
    expected = run_command_line(sample_directory, TEXT_COMMANDS[name])
    assert (pipe_result[0], pipe_result[1].replace("/dev/stdin", name)) == expected[:2]


BINARY_COMMANDS = {
    "a.onnx": "diff b.onnx a.onnx",
    "a.data": "check a.onnx",
    "b.onnx": "ops b.onnx",
    "m.pt2": "inspect m.pt2",
    "m.mlmodelc/weights/weight.bin": "check m.mlmodelc",
    "m.mlpackage/Data/com.apple.CoreML/model.mlmodel": "inspect m.mlpackage",
    "m.mlpackage/Data/com.apple.CoreML/weights/weight.bin": "run m.mlpackage -o out.npz",
    "inputs/x.npy": "check a.onnx --inputs inputs",
    "y.npz": "check a.onnx --trace y.npz",
    "y.safetensors": "compare y.npz y.safetensors",
    "y.pb": "compare y.pb y.npz",
}


@pytest.mark.parametrize("name", TEXT_COMMANDS | BINARY_COMMANDS)
def test_git_lfs_pointer_is_diagnosed(sample_directory, tmp_path, name):
    directory = shutil.copytree(sample_directory, tmp_path / "copy")
    (directory / name).write_bytes(LFS_POINTER)
    status, _, message = run_command_line(directory, (TEXT_COMMANDS | BINARY_COMMANDS)[name])
    assert status == 2, message
    assert f"{name}: this is a Git LFS pointer" in message


@pytest.mark.parametrize(
    "command_line",
    [
        "diff @a.onnx @b.onnx --inputs @inputs/ --accept @accept.json --repro @bugs/",
        "diff @m.mlpackage/ @m.mlmodelc/",
        "check @a.onnx --inputs x=@inputs/x.npy --trace @polygraphy.json",
        "check @a.onnx --runtime onnxruntime --python PYTHON",
        "check @m.pt2",
        "compare @inputs/ @inputs",
        "rewrite @a.onnx --rules @rules.txt -o @out.onnx",
        "fix @a.onnx -o @out.onnx",
        "suite @manifest.json @m.mlpackage/ --store @store/ --repro @bugs/",
    ],
)
def test_paths_allow_spaces_unicode_and_trailing_slash(sample_directory, tmp_path, command_line):
    def summarise_run(name, keep_trailing_slash):
        directory = shutil.copytree(sample_directory, tmp_path / name)
        arguments = [
            (argument if keep_trailing_slash else argument.rstrip("/")).replace("@", f"{directory}/")
            for argument in command_line.split()
        ]
        process_result = run_tensorblame(
            *[sys.executable if argument == "PYTHON" else argument for argument in arguments], "--json", "-"
        )
        assert process_result.returncode in (0, 1), process_result.stderr
        report = json.loads(process_result.stdout)
        report = report.get("diff", report)
        return process_result.returncode, report.get("verdict"), report.get("outputs"), len(list(directory.rglob("*")))

    assert summarise_run("mod\u00e8les (v2): a=1, #2 \u91cd", keep_trailing_slash=True) == summarise_run(
        "plain", keep_trailing_slash=False
    )


def test_inputs_are_converted_from_any_width_and_layout(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
        g (float[3, 8] x, int64[2, 2] n) => (float[2, 2, 8] y) { y = Gather(x, n) }""")
    save_model(tmp_path, "m.onnx", model)
    rows = np.array([[0, 2], [1, -1]])
    np.savez(tmp_path / "clean.npz", x=X, n=rows)
    np.savez_compressed(tmp_path / "odd.npz", x=np.asfortranarray(X, ">f8"), n=np.asfortranarray(rows, ">i4"))
    for name in "clean", "odd":
        assert run_command_line(tmp_path, f"run m.onnx --inputs {name}.npz -o y.npy")[0] == 0
        np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), X[rows], strict=True)
