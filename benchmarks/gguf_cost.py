"""Times `diff` of a checkpoint and its GGUF file against a script that runs both and compares only their logits."""

import argparse
import sys
from pathlib import Path

import tool
from checkpoint_cost import MAX_TIME_RATIO, PROMPT
from measure import measure_command, print_header, print_row

LOGITS_SCRIPT = """
import sys, numpy, torch, transformers
checkpoint, model_path, prompt, adapter_directory = sys.argv[1:]
sys.path.append(adapter_directory)
import ggml_library
inputs = transformers.AutoTokenizer.from_pretrained(checkpoint)(prompt, return_tensors="pt")
with torch.no_grad():
    expected = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)(**inputs).logits[0]
llama = ggml_library.load_library()
llama.llama_backend_init()
model = llama.llama_model_load_from_file(model_path.encode(), llama.llama_model_default_params())
context = llama.llama_init_from_model(model, llama.llama_context_default_params())
batch = llama.llama_batch_init(len(expected), 0, 1)
batch.n_tokens = len(expected)
for index, token in enumerate(inputs["input_ids"][0].tolist()):
    batch.token[index], batch.pos[index] = token, index
    batch.n_seq_id[index], batch.seq_id[index][0], batch.logits[index] = 1, 0, 1
assert llama.llama_decode(context, batch) == 0
print(abs(numpy.ctypeslib.as_array(llama.llama_get_logits(context), tuple(expected.shape)) - expected.numpy()).max())
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("gguf", type=Path, help="a correct conversion of the checkpoint")
    tool.add_tool_option(parser)
    arguments = parser.parse_args()

    models = arguments.checkpoint, arguments.gguf
    adapter_directory = Path(__file__).parents[1] / "python/adapters"
    baseline = measure_command([sys.executable, "-c", LOGITS_SCRIPT, *models, PROMPT, adapter_directory])
    report, cost = tool.run_with_report(arguments.tool, "diff", *models, "--prompt", PROMPT, "--python", sys.executable)
    print_header("verdict", "measure", "`diff`", "logits script", "ratio")
    for label, seconds, baseline_seconds in [
        ("wall time", cost.seconds, baseline.seconds),
        ("processor time", cost.cpu_seconds, baseline.cpu_seconds),
    ]:
        figures = f"{seconds:.1f} s", f"{baseline_seconds:.1f} s", f"{seconds / baseline_seconds:.1f}"
        print_row([report["verdict"], label, *figures])
    is_correct = report["verdict"] in ("rounding", "precision")
    return 0 if is_correct and cost.seconds <= MAX_TIME_RATIO * baseline.seconds else 1


if __name__ == "__main__":
    sys.exit(main())
