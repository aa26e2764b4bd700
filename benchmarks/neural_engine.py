"""A BERT encoder in the Apple Neural Engine layout: [B, C, 1, S] tensors, convolutions and split heads."""

import torch
import transformers
from torch import Tensor, nn

MASK_VALUE = -1e4


class MaskedEncoder(nn.Module):
    """The unmodified encoder, with a mask value that is finite in float16."""

    def __init__(self, model: transformers.BertModel) -> None:
        super().__init__()
        self.embeddings, self.encoder = model.embeddings, model.encoder
        self.eval()

    def embed_tokens(self, input_ids: Tensor) -> Tensor:
        embedded: Tensor = self.embeddings(input_ids, token_type_ids=torch.zeros_like(input_ids))
        return embedded

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        bias = (1 - attention_mask[:, None, None, :].float()) * MASK_VALUE
        hidden: Tensor = self.encoder(self.embed_tokens(input_ids), attention_mask=bias)[0]
        return hidden


def _create_pointwise_convolution(weight: Tensor, bias: Tensor | None) -> nn.Conv2d:
    layer = nn.Conv2d(weight.shape[1], weight.shape[0], 1, bias=bias is not None)
    layer.weight.data = weight.detach()[:, :, None, None].clone()
    if bias is not None:
        layer.bias = nn.Parameter(bias.detach().clone())
    return layer


class _Projection(nn.Module):
    """With `split_outliers`, outliers use a separate convolution, stored sparse; the other weights are palettised."""

    def __init__(self, linear: nn.Linear, split_outliers: bool) -> None:
        super().__init__()
        weight = linear.weight.detach()
        outlier_mask = (weight - weight.mean()).abs() > 3 * weight.std()
        self.inlier = _create_pointwise_convolution(weight * ~outlier_mask if split_outliers else weight, linear.bias)
        self.outlier = _create_pointwise_convolution(weight * outlier_mask, None) if split_outliers else None

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.inlier(x)
        return y if self.outlier is None else y + self.outlier(x)


class _LayerNorm(nn.Module):
    """If `is_fusable`, coremltools fuses this into layer_norm and batch_norm; otherwise it remains decomposed."""

    def __init__(self, norm: nn.LayerNorm, is_fusable: bool) -> None:
        super().__init__()
        self.epsilon, self.is_fusable = norm.eps, is_fusable
        self.weight = nn.Parameter(norm.weight.detach().view(1, -1, 1, 1).clone())
        self.bias = nn.Parameter(norm.bias.detach().view(1, -1, 1, 1).clone())

    def forward(self, x: Tensor) -> Tensor:
        centred = x - x.mean(dim=1, keepdim=True)
        variance = (centred * centred).mean(dim=1, keepdim=True)
        if self.is_fusable:
            return centred * (variance + self.epsilon).rsqrt() * self.weight + self.bias
        return self.weight * centred / (variance + self.epsilon).sqrt() + self.bias


class _EncoderLayer(nn.Module):
    def __init__(self, layer: "transformers.BertLayer", split_outliers: bool) -> None:
        super().__init__()
        attention = layer.attention.self
        self.head_size = attention.attention_head_size
        self.query, self.key, self.value, self.merge, self.up, self.down = (
            _Projection(linear, split_outliers)
            for linear in (
                *(attention.query, attention.key, attention.value),
                *(layer.attention.output.dense, layer.intermediate.dense, layer.output.dense),
            )
        )
        self.first_norm = _LayerNorm(layer.attention.output.LayerNorm, not split_outliers)
        self.second_norm = _LayerNorm(layer.output.LayerNorm, not split_outliers)

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        queries = self.query(x).split(self.head_size, dim=1)
        keys = self.key(x).transpose(1, 3).split(self.head_size, dim=3)
        values = self.value(x).split(self.head_size, dim=1)
        heads = []
        for query, key, value in zip(queries, keys, values, strict=True):
            scores = torch.einsum("bchq,bkhc->bkhq", query, key) * self.head_size**-0.5
            heads.append(torch.einsum("bkhq,bchk->bchq", (scores + bias).softmax(dim=1), value))
        x = self.first_norm(x + self.merge(torch.cat(heads, dim=1)))
        output: Tensor = self.second_norm(x + self.down(nn.functional.gelu(self.up(x))))
        return output


class NeuralEngineEncoder(nn.Module):
    """Computes the same function as `source`."""

    def __init__(self, source: MaskedEncoder, split_outliers: bool) -> None:
        super().__init__()
        self.source = source
        self.layers = nn.ModuleList(_EncoderLayer(layer, split_outliers) for layer in source.encoder.layer)
        self.eval()

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        bias = (1 - attention_mask[:, :, None, None].float()) * MASK_VALUE
        x = self.source.embed_tokens(input_ids).transpose(1, 2).unsqueeze(2)
        for layer in self.layers:
            x = layer(x, bias)
        return x.squeeze(2).transpose(1, 2)
