"""Exports DistilBERT and DistilGPT-2 with PyTorch's defaults, for `deployment.py`.

With --tiny it writes the small models of `tests/data/transformers` instead, with seeded weights.
It needs torch, transformers and onnxscript, and not the harness.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import onnx
import torch
import transformers

CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
DECODER = "distilbert/distilgpt2"
REVIEW = "The film opens slowly, but its patience pays off, and the cast never puts a foot wrong. "
SENTENCES = [
    "Great.",
    "I hated it.",
    "A warm and very funny film.",
    "Not bad at all, honestly, though a little long.",
    *(REVIEW * count for count in (1, 2, 4, 10, 24)),
]
PROMPT = "The history of the city begins with"


class FirstOutput(torch.nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.network(input_ids=input_ids, attention_mask=attention_mask)[0]


class DecodingStep(FirstOutput):
    def forward(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor, past: list[torch.Tensor]
    ) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = self.network(input_ids, attention_mask=attention_mask, past_key_values=cache)
        layers = result.past_key_values.layers
        return result.logits, *(tensor for each in layers for tensor in (each.keys, each.values))


def export(
    module: torch.nn.Module,
    examples: tuple[Any, ...],
    sizes: dict[str, dict[int, str]],
    outputs: list[str],
    path: Path,
    dynamo: bool,
) -> None:
    ids, mask, *past = sizes.values()
    nested = (ids, mask, past) if past else (ids, mask)
    how = {"dynamic_shapes": nested} if dynamo else {"dynamic_axes": sizes}
    names = {"input_names": list(sizes), "output_names": outputs}
    torch.onnx.export(
        module.eval(), examples, path, dynamo=dynamo, external_data=False, **names, **how
    )
    model = onnx.load(path)
    graph = model.graph
    # These hold the paths of the exporter's source files.
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        del part.metadata_props[:]
    onnx.save(model, path)


def export_encoder(network: Any, path: Path, dynamo: bool = True) -> None:
    examples = (torch.randint(100, (2, 9)), torch.tensor([[1] * 9, [1] * 6 + [0] * 3]))
    sizes = {name: {0: "batch", 1: "seq"} for name in ("input_ids", "attention_mask")}
    export(FirstOutput(network), examples, sizes, ["logits"], path, dynamo)


def export_decoder(network: Any, path: Path, dynamo: bool = True) -> None:
    config = network.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    shape = (2, heads, 5, config.hidden_size // config.num_attention_heads)
    names = [f"{n}.{kind}" for n in range(config.num_hidden_layers) for kind in ("key", "value")]
    mask = torch.ones(2, 8, dtype=torch.int64)
    examples = (torch.randint(100, (2, 3)), mask, [torch.randn(shape) for _ in names])
    sizes = {"input_ids": {0: "batch", 1: "seq"}, "attention_mask": {0: "batch", 1: "total"}}
    sizes |= {f"past.{name}": {0: "batch", 2: "past"} for name in names}
    outputs = ["logits", *(f"present.{name}" for name in names)]
    export(DecodingStep(network), examples, sizes, outputs, path, dynamo)


def export_pretrained(folder: Path) -> None:
    classifier = transformers.AutoModelForSequenceClassification.from_pretrained(CLASSIFIER)
    export_encoder(classifier, folder / "distilbert.onnx")
    decoder = transformers.AutoModelForCausalLM.from_pretrained(DECODER)
    export_decoder(decoder, folder / "distilgpt2.onnx")
    tokenizers = map(transformers.AutoTokenizer.from_pretrained, (CLASSIFIER, DECODER))
    ids = [
        each(text)["input_ids"] for each, text in zip(tokenizers, (SENTENCES, PROMPT), strict=True)
    ]
    (folder / "tokens.json").write_text(json.dumps({"sentences": ids[0], "prompt": ids[1]}))


def export_tiny(folder: Path) -> None:
    torch.manual_seed(0)
    small = {"vocab_size": 128, "hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    small |= {"max_position_embeddings": 320, "initializer_range": 0.3}
    config = transformers.DistilBertConfig(hidden_dim=24, **small)
    classifier = transformers.DistilBertForSequenceClassification(config)
    export_encoder(classifier, folder / "distilbert.onnx")
    export_encoder(classifier, folder / "distilbert_legacy.onnx", dynamo=False)
    roberta = transformers.RobertaModel(transformers.RobertaConfig(intermediate_size=24, **small))
    export_encoder(roberta, folder / "roberta.onnx")
    gpt2 = transformers.GPT2LMHeadModel(transformers.GPT2Config(**small))
    export_decoder(gpt2, folder / "gpt2.onnx")
    config = transformers.LlamaConfig(intermediate_size=24, num_key_value_heads=1, **small)
    export_decoder(
        transformers.LlamaForCausalLM(config), folder / "llama_legacy.onnx", dynamo=False
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tiny", action="store_true")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    (export_tiny if arguments.tiny else export_pretrained)(arguments.folder)
