"""The `paper` preset against the authors' algorithm, with the same weights and threads.

    python benchmarks/speed.py describe --data DIR --name refcoco [--precision bfloat16 int8]
    python benchmarks/speed.py train --data DIR --name refcoco

Their algorithm recomputes everything for each token, one image at a time, with 128 decoder slots
and batch norm as a step of its own; in training it encodes a referent once for each sentence.
The weights are untrained, which makes no difference to the time.
"""

import argparse
import copy
import statistics
import time
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
import torch.nn.functional as F
from timm.layers import freeze_batch_norm_2d
from torch.utils.flop_counter import FlopCounterMode

from dataset_scripts.sources import select
from dataset_scripts.spec import DataSpec
from modeling_reg.pipeline import RegPipeline
from modeling_reg.speakers.precision.int8 import Int8Linear, quantize_tokens
from modeling_reg.training.corpus import read_corpus
from modeling_reg.training.hardware import start_accelerator
from modeling_reg.training.optimiser import Optimiser
from modeling_reg.training.options import TrainOptions
from modeling_reg.training.reg.batching import RegBatcher
from modeling_reg.training.reg.objectives import RegLoss
from modeling_reg.training.reg.presets import new_model

TOKENS, SLOTS = 4, 128
ASKED = {"method": "attention", "max_new_tokens": TOKENS}  # as the authors read it out


def timed(action):
    start = time.perf_counter()
    result = action()
    return time.perf_counter() - start, result


def peak_flops(precision="float32"):
    """The fastest of PyTorch's ways to multiply matrices of that type, with nothing around it."""
    size = 2048
    matrix = torch.randn(size, size)
    if precision == "int8":
        linear, quantized = Int8Linear(matrix, None), quantize_tokens(matrix)
        ways = [lambda: linear.kernel(quantized.integers)]
    else:
        matrix = matrix.to(getattr(torch, precision))
        picture = matrix.view(1, size, 1, size).permute(0, 3, 1, 2)
        ways = [lambda: matrix @ matrix, lambda: torch.conv2d(picture, matrix[..., None, None])]
    return 2 * size**3 / min(timed(way)[0] for way in ways for _ in range(8))


def unfused(model):
    """A copy whose ResNet is timm's plain one."""
    plain = copy.deepcopy(model)
    backbone = plain.encoder.backbone
    body = freeze_batch_norm_2d(timm.create_model("resnet101", num_classes=0, output_stride=16))
    body.load_state_dict(backbone.body.state_dict())
    backbone.body, backbone.feature_map = body, body.forward_features
    backbone.freeze()
    return plain


@torch.no_grad()
def describe_as_the_authors(model, processor, row):
    inputs = processor([row["image"]], [row["bbox"]], return_tensors="pt")
    ids, shares = torch.zeros(1, SLOTS, dtype=torch.long), []
    ids[0, 0] = model.config.decoder_start_token_id
    for step in range(TOKENS):
        mask = torch.arange(SLOTS)[None] <= step
        out = model(
            **inputs, decoder_input_ids=ids, decoder_attention_mask=mask, output_attentions=True
        )
        logits = out.logits[0, step]
        logits[model.generation_config.suppress_tokens] = -torch.inf
        ids[0, step + 1] = logits.argmax()
        weights = torch.cat(out.cross_attentions)[:, :, step].mean((0, 1))
        shares.append(model.config.layout.shares(weights).tolist())
    return processor.tokenizer.convert_ids_to_tokens(ids[0, 1 : TOKENS + 1].tolist()), shares


def describe(arguments):
    model, processor = new_model("paper", pretrained=False)
    # Whole words and no end token, so that both sides write four words that can be compared.
    pieces = [i for token, i in processor.tokenizer.get_vocab().items() if token.startswith("##")]
    model.head[-1].bias.data[[*pieces, model.config.eos_token_id]] = -1e4
    plain, precisions = unfused(model).eval(), dict.fromkeys(["float32", *arguments.precision])
    pipes = {
        p: RegPipeline(model, processor=processor, device="cpu", precision=p) for p in precisions
    }
    split = select(DataSpec(arguments.data, arguments.name, ("val",), limit=8)).splits["val"]
    rows = list(split)
    sides = {"baseline": lambda: [describe_as_the_authors(plain, processor, row) for row in rows]}
    sides |= {p: partial(pipe, rows, **ASKED) for p, pipe in pipes.items()}

    describe_as_the_authors(plain, processor, rows[0])
    for pipe in pipes.values():
        pipe(rows[:2], **ASKED)
    torch.backends.mkldnn.enabled = False  # the counter does not know its packed kernels
    with FlopCounterMode(display=False) as counter:
        sides["float32"]()
    torch.backends.mkldnn.enabled = True
    times, results, peaks = {name: [] for name in sides}, {}, dict.fromkeys(precisions, 0)
    for _ in range(arguments.rounds):
        for name, side in sides.items():
            seconds, results[name] = timed(side)
            times[name].append(seconds / len(rows))
        peaks = {p: max(peak, peak_flops(p)) for p, peak in peaks.items()}  # it swings twofold

    for precision in precisions:
        same, gap = 0, 0.0
        for (tokens, shares), result in zip(results["baseline"], results[precision], strict=True):
            if tokens == result["expression"].split():
                found = [list(word["shares"].values()) for word in result["words"]]
                same, gap = same + 1, max(gap, np.abs(np.array(found) - shares).max())
        print(f"\n{precision}: {same} of {len(rows)} the same, with shares within {gap:.1e}")
        own = {"baseline": times["baseline"], "ours": times[precision]}
        report("referents", own, counter.get_total_flops() / len(rows), peaks[precision])


def train(arguments):
    options = TrainOptions(
        data=arguments.data, name=arguments.name, limit=200, output=Path("unused"), device="cpu"
    ).with_preset("paper")
    corpus = read_corpus(options)
    model, processor = new_model("paper", styles=corpus.styles, pretrained=False)
    plain = unfused(model).train()
    batcher = RegBatcher(corpus.train, processor, options)
    singly = RegBatcher(
        corpus.train, processor, options.model_copy(update={"protocol": "original"})
    )
    loss = RegLoss(model, processor, corpus.train, options)
    optimiser = Optimiser(loss, batcher, start_accelerator(options))
    adamw = torch.optim.AdamW([p for p in plain.parameters() if p.requires_grad], lr=1e-4)

    def theirs(items):
        # In four passes, since 32 sentences at once need more memory than a laptop has.
        for part in range(4):
            batch = singly.batch(items[part::4])
            ids = plain.prepare_decoder_input_ids_from_labels(batch.labels)
            out = plain(
                **batch.inputs,
                decoder_input_ids=ids,
                decoder_attention_mask=ids != 0,
                output_attentions=True,
            )
            (F.cross_entropy(out.logits.flatten(0, 1), batch.labels.flatten()) / 4).backward()
        torch.nn.utils.clip_grad_norm_(plain.parameters(), options.max_grad_norm)
        adamw.step()
        adamw.zero_grad()

    def ours(items):
        return optimiser.step(optimiser.load(items, 0), 1, 1.0)

    steps = batcher.steps(0)
    theirs(singly.items[:4])
    with FlopCounterMode(display=False) as counter:
        ours(steps[-2])
    times = {"baseline": [], "ours": []}
    for items in steps[: arguments.rounds]:
        chosen = {item.example for item in items}
        sentences = [item for item in singly.items if item.example in chosen]
        times["baseline"].append(timed(lambda s=sentences: theirs(s))[0] / len(sentences))
        times["ours"].append(timed(lambda i=items: ours(i))[0] / len(sentences))
    flops = counter.get_total_flops() / batcher.counts(steps[-2]).sentences
    report("sentences", times, flops, peak_flops())


def report(unit, times, flops_each, peak):
    rates = {name: 1 / statistics.median(seconds) for name, seconds in times.items()}
    ratios = [slow / fast for slow, fast in zip(times["baseline"], times["ours"], strict=True)]
    print(f"{unit} per second: baseline {rates['baseline']:.2f}, ours {rates['ours']:.2f}")
    print(f"Ratio: {statistics.median(ratios):.2f} (rounds: {np.round(ratios, 2).tolist()})")
    print(
        f"Ours does {flops_each / 1e9:.0f} GFLOP each, at {flops_each * rates['ours'] / peak:.0%}"
        f" of the {peak / 1e9:.0f} GFLOP/s that {torch.get_num_threads()} threads reach"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["describe", "train"])
    parser.add_argument("--data", required=True)
    parser.add_argument("--name", default="refcoco")
    parser.add_argument("--precision", nargs="*", default=["bfloat16", "int8"])
    parser.add_argument("--rounds", type=int, default=3)
    parsed = parser.parse_args()
    torch.manual_seed(0)
    {"describe": describe, "train": train}[parsed.job](parsed)
