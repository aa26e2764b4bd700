"""The request that src/driver/checkpoint_recorder.cpp sends."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Request:
    output_directory: str
    targets: list[str]  # the supported ATen overloads
    decode_step_count: int
    has_decode_step_count: bool = False  # whether the user set it
    is_widened: bool = False  # whether a 16-bit checkpoint computes in float32

    prompt: str = ""
    has_prompt: bool = False  # whether the user set it
    tokenizer_directory: str = ""
    image: str = ""
    audio: str = ""
    inputs_path: str = ""  # a safetensors file
    input_names: list[str] = field(default_factory=list)  # its tensors, in order
    shapes: dict[str, list[int]] = field(default_factory=dict)
    seed: int = 0

    # The interface of the model to compare with. A dynamic size is -1.
    other_inputs: dict[str, list[int]] = field(default_factory=dict)
    other_outputs: list[str] = field(default_factory=list)
    cache_capacity: int = 0  # the number of positions that its attention always reads; 0 if that number grows

    @property
    def is_single_export(self) -> bool:
        """Whether the other model is the encoder and the decoder in one graph, with no cache."""
        return "decoder_input_ids" in self.other_inputs
