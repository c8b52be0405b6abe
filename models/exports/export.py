"""Writes the two models beside it with PyTorch's exporter. It needs torch 2.13 and onnxscript."""

from pathlib import Path

import onnx
import torch
from torch import Tensor, nn
from torch.export import Dim
from torch.nn import functional

WORDS, WIDTH, HEADS, POSITIONS = 96, 32, 2, 64


def split_heads(x: Tensor) -> Tensor:
    return x.unflatten(-1, (HEADS, -1)).transpose(1, 2)


class Encoder(nn.Module):
    """One layer in BERT's form, with padding masked and the mean of the rest as its embedding."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(WORDS, WIDTH), nn.Embedding(POSITIONS, WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH))
        self.norms = nn.ModuleList([nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)])

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> tuple[Tensor, Tensor]:
        x = self.words(input_ids) + self.places(torch.arange(input_ids.shape[1]))
        q, k, v = map(split_heads, self.qkv(x).chunk(3, -1))
        seen = functional.scaled_dot_product_attention(q, k, v, attention_mask[:, None, None] > 0)
        x = self.norms[0](x + self.out(seen.transpose(1, 2).flatten(2)))
        x = self.norms[1](x + self.feed(x))
        weights = attention_mask[..., None].float()
        return x, (x * weights).sum(1) / weights.sum(1)


class Decoder(nn.Module):
    """One layer in Llama's form: rotary positions, a causal mask, and a cache."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS, bias=False)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH, False), nn.Linear(WIDTH, WIDTH, False)
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH, False), nn.Linear(WIDTH, WIDTH, False)
        self.norms = nn.ModuleList([nn.RMSNorm(WIDTH, 1e-6), nn.RMSNorm(WIDTH, 1e-6)])
        self.register_buffer("turns", 100.0 ** -torch.linspace(0, 1, WIDTH // HEADS // 2))

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, past_key: Tensor, past_value: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        x, past = self.words(input_ids), past_key.shape[2]
        places = torch.arange(past, past + input_ids.shape[1])
        angles = places[:, None] * self.turns
        cos, sin = angles.cos(), angles.sin()

        def rotated(heads: Tensor) -> Tensor:
            a, b = heads.chunk(2, -1)
            return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)

        q, k, v = map(split_heads, self.qkv(self.norms[0](x)).chunk(3, -1))
        key, value = torch.cat([past_key, rotated(k)], 2), torch.cat([past_value, v], 2)
        is_earlier = torch.arange(key.shape[2]) <= places[:, None]
        mask = is_earlier & (attention_mask[:, None, None] > 0)
        seen = functional.scaled_dot_product_attention(rotated(q), key, value, mask)
        x = x + self.out(seen.transpose(1, 2).flatten(2))
        gate, up = self.up(self.norms[1](x)).chunk(2, -1)
        return self.head(x + self.down(functional.silu(gate) * up)), key, value


def export(
    name: str, module: nn.Module, inputs: dict[str, tuple[Tensor, list[str]]], outputs: list[str]
) -> None:
    """Each input comes with a name for each of its axes, which is empty for a fixed size."""
    sizes = [
        dict.fromkeys((n for n, d in enumerate(a) if d), Dim.DYNAMIC) for _, a in inputs.values()
    ]
    examples = tuple(example for example, _ in inputs.values())
    program = torch.onnx.export(module.eval(), examples, dynamic_shapes=sizes, output_names=outputs)
    model = program.model_proto
    for value in model.graph.input:
        for dim, size in zip(value.type.tensor_type.shape.dim, inputs[value.name][1], strict=True):
            if size:
                dim.dim_param = size
    # These hold the exporter's own names for the sizes, and the paths of its source files.
    del model.graph.value_info[:]
    for part in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output):
        del part.metadata_props[:]
    onnx.save(model, Path(__file__).with_name(f"{name}.onnx"))


if __name__ == "__main__":
    torch.manual_seed(0)
    ids = (torch.randint(WORDS, (2, 5)), ["batch", "seq"])
    mask = (torch.ones(2, 5, dtype=torch.int64), ["batch", "seq"])
    export(
        "torch_encoder", Encoder(), {"input_ids": ids, "attention_mask": mask}, ["hidden", "pooled"]
    )
    mask = (torch.ones(2, 8, dtype=torch.int64), ["batch", "total"])
    cache = {
        name: (torch.randn(2, HEADS, 3, WIDTH // HEADS), ["batch", "", "past", ""])
        for name in ("past_key", "past_value")
    }
    inputs = {"input_ids": ids, "attention_mask": mask, **cache}
    export("torch_decoder", Decoder(), inputs, ["logits", "key", "value"])
