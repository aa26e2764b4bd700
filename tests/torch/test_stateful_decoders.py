"""A checkpoint against exports that keep a cache of fixed size in buffers or in Core ML states."""

import sys

import coremltools as ct
import numpy as np
import pytest
import torch
import transformers
from support.assertions import get_single_defect
from support.harness import run_for_report
from torch import nn
from torch.nn import functional

WIDTH, HEAD_COUNT, CACHE_CAPACITY = 32, 2, 24


class StatefulBlock(nn.Module):
    """A block of GPT-2. With `slices_cache`, the mask's length gives the position, as in Core ML's examples."""

    def __init__(self, block, slices_cache, value_offset):
        super().__init__()
        self.block, self.slices_cache, self.value_offset = block, slices_cache, value_offset
        for name in ("keys", "values"):
            self.register_buffer(name, torch.zeros(1, HEAD_COUNT, CACHE_CAPACITY, WIDTH // HEAD_COUNT))

    def forward(self, x, positions, mask):
        parts = self.block.attn.c_attn(self.block.ln_1(x)).split(WIDTH, 2)
        query, key, value = (part.view(1, -1, HEAD_COUNT, WIDTH // HEAD_COUNT).transpose(1, 2) for part in parts)
        if self.slices_cache:
            end = mask.shape[-1]
            start = end - x.shape[1]
            self.keys[:, :, start:end] = key
            self.values[:, :, start:end] = value
            keys, values = self.keys[:, :, :end], self.values[:, :, :end]
        else:
            keys = self.keys.index_copy_(2, positions, key)
            values = self.values.index_copy_(2, positions + self.value_offset, value)
        context = functional.scaled_dot_product_attention(query, keys, values, mask)
        x = x + self.block.attn.c_proj(context.transpose(1, 2).reshape(1, -1, WIDTH))
        return x + self.block.mlp(self.block.ln_2(x))


class StatefulDecoder(nn.Module):
    def __init__(self, model, slices_cache=False, value_offset=0):
        super().__init__()
        self.model = model
        self.blocks = nn.ModuleList(StatefulBlock(block, slices_cache, value_offset) for block in model.transformer.h)
        self.eval()

    def forward(self, input_ids, cache_position, causal_mask):
        x = self.model.transformer.wte(input_ids) + self.model.transformer.wpe(cache_position)
        for block in self.blocks:
            x = block(x, cache_position, causal_mask)
        return self.model.lm_head(self.model.transformer.ln_f(x))


def make_example_inputs(mask_length):
    return torch.ones(1, 3, dtype=torch.long), torch.arange(3), torch.zeros(1, 1, 3, mask_length)


def export_program(decoder, path):
    length = torch.export.Dim("length", max=CACHE_CAPACITY - 1)
    shapes = {1: length}, {0: length}, {2: length}
    torch.export.save(torch.export.export(decoder, make_example_inputs(CACHE_CAPACITY), dynamic_shapes=shapes), path)
    return path


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=50, n_embd=WIDTH, n_head=HEAD_COUNT, n_layer=2, initializer_range=0.2)
    model = transformers.GPT2LMHeadModel(config).eval().requires_grad_(False)
    directory = tmp_path_factory.mktemp("checkpoint")
    model.save_pretrained(directory)
    return model, directory


def test_wrong_write_to_buffer_is_blamed_where_it_is_written(tmp_path, checkpoint):
    model, directory = checkpoint
    faulty_path = export_program(StatefulDecoder(model, value_offset=1), tmp_path / "faulty.pt2")
    options = ("--save-recording", tmp_path, "--python", sys.executable)
    finding = get_single_defect(run_for_report(tmp_path, "diff", directory, faulty_path, *options))
    assert (finding["op_type"], finding["scope"]) in [
        ("aten.index_copy_.default", "blocks.0"),
        ("aten.add.Tensor", "blocks.0"),
    ]

    report = run_for_report(
        tmp_path, "diff", tmp_path / "reference", export_program(StatefulDecoder(model), tmp_path / "model.pt2")
    )
    assert report["verdict"] in ("identical", "rounding"), report["text"]
    assert len(report["outputs"]) == 3


def test_stateful_coreml_model_matches_program_with_buffers(tmp_path, checkpoint):
    decoder = StatefulDecoder(checkpoint[0], slices_cache=True)
    length, total_length = ct.RangeDim(1, CACHE_CAPACITY), ct.RangeDim(1, CACHE_CAPACITY)
    inputs = [
        ct.TensorType("inputIds", (1, length), np.int32),
        ct.TensorType("cachePosition", (length,), np.int32),
        ct.TensorType("causalMask", (1, 1, length, total_length), np.float16),
    ]
    buffers = decoder.named_buffers()
    states = [ct.StateType(ct.TensorType(shape=buffer.shape, dtype=np.float16), name=name) for name, buffer in buffers]
    ct.convert(
        torch.jit.trace(decoder, make_example_inputs(3), check_trace=False),
        inputs=inputs,
        outputs=[ct.TensorType("logits")],
        states=states,
        minimum_deployment_target=ct.target.iOS18,
        skip_model_load=True,
    ).save(tmp_path / "model.mlpackage")
    reference = export_program(StatefulDecoder(checkpoint[0]), tmp_path / "model.pt2")
    report = run_for_report(tmp_path, "diff", reference, tmp_path / "model.mlpackage", "--decode-steps", 2)
    assert report["verdict"] == "rounding", report["text"]
    assert len(report["outputs"]) == 3
