"""The decoder: teacher forcing on many sentences, generation, and its tokens as text."""

import unicodedata
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import DynamicCache, EncoderDecoderCache

from modeling_reg.model.encoder import RegEncoderOutput
from modeling_reg.model.layers import AttentionTrace
from modeling_reg.model.modeling_reg import IGNORED, RegForConditionalGeneration
from modeling_reg.model.processing_reg import RegProcessor
from modeling_reg.speakers.reg.encoding import RegEncoding, distinct, encoder_outputs, style_ids
from modeling_reg.text.tokenized import TokenizedText

TOKENS_PER_PASS = 2048  # bounds the logits, which are [tokens, vocabulary]
LINES_PER_PASS = 128  # bounds cross-attention's keys and values, of which each line has a copy
TOKENS_PER_LINE = 128  # self-attention costs its square

CONTINUATION = "##"  # WordPiece's mark on a token that continues a word
_composed = partial(unicodedata.normalize, "NFC")


def decode(
    model: RegForConditionalGeneration,
    encoded: RegEncoderOutput,
    labels: Tensor,  # [sentences, tokens]
    rows: Tensor,  # [sentences]: each one's row of `encoded`
    style_ids: Tensor,  # [sentences]
    mask_padding: bool = False,
) -> Tensor:
    """The decoder's output [sentences, tokens, width]; zero where a label is ignored.

    A referent's sentences are laid end to end in one row, where they share its keys and values.
    `mask_padding` is for the authors' way, in which padding has labels and is no key.
    """
    ids = model.prepare_decoder_input_ids_from_labels(labels)
    if mask_padding:
        return model.decoder(ids, encoded, ids != model.config.pad_token_id, rows, style_ids)[-1]

    used, rows = rows.unique(return_inverse=True)
    sentence, position = (labels != IGNORED).nonzero().T
    row = rows[sentence]
    in_row = row[:, None] == torch.arange(len(used), device=row.device)  # [tokens, rows]
    column = in_row.cumsum(0).gather(1, row[:, None])[:, 0] - 1

    def laid_out(values: Tensor) -> Tensor:
        return values.new_zeros(len(used), int(column.max()) + 1).index_put_((row, column), values)

    states = model.decoder(
        laid_out(ids[sentence, position]),
        encoded if len(used) == len(encoded["attention_mask"]) else encoded.select(used),
        style_ids=laid_out(style_ids[sentence]),
        position_ids=laid_out(position),
    )[-1]
    outputs = states.new_zeros(*labels.shape, states.shape[-1])
    return outputs.index_put((sentence, position), states[row, column])


def passes(rows: list[int], lengths: list[int]) -> Iterator[list[list[int]]]:
    """Any number of sentences, as lines for `decode` of bounded size. A line is of one row."""
    by_row: dict[int, list[list[int]]] = {}

    def tokens(line: list[int]) -> int:
        return sum(lengths[sentence] for sentence in line)

    for sentence, row in enumerate(rows):
        lines = by_row.setdefault(row, [[]])
        if lines[-1] and tokens(lines[-1]) + lengths[sentence] > TOKENS_PER_LINE:
            lines.append([])
        lines[-1].append(sentence)
    waiting = sorted(
        (line for lines in by_row.values() for line in lines), key=tokens, reverse=True
    )
    while waiting:
        size = max(1, min(LINES_PER_PASS, TOKENS_PER_PASS // tokens(waiting[0])))
        yield waiting[:size]
        del waiting[:size]


def mean_over_slots(
    model: RegForConditionalGeneration,
    encoded: RegEncoderOutput,
    labels: Tensor,
    rows: Tensor,
    style_ids: Tensor,
) -> Tensor:
    """Cross-attention as the authors' code reads it: at each step, the mean over all decoder
    slots, padding included. [layers, sentences, heads, tokens, positions].
    """
    config, ids = model.config, model.prepare_decoder_input_ids_from_labels(labels)
    slots = torch.arange(config.max_position_embeddings, device=ids.device)
    shape = (config.decoder_layers, config.num_attention_heads, config.layout.length)
    weights = torch.zeros(*ids.shape, *shape, device=ids.device)
    layers: list[Tensor] = []

    def reduce(trace: AttentionTrace) -> None:
        if trace.block.kind == "cross":
            layers.append(trace.weights.mean(2))

    for step in range(ids.shape[1]):
        going = torch.nonzero(labels[:, step] != IGNORED)[:, 0]
        padded = F.pad(
            ids[going, : step + 1], (0, len(slots) - step - 1), value=config.pad_token_id
        )
        layers.clear()
        model.decoder(
            padded,
            encoded.select(rows[going]),
            attention_mask=(slots <= step).expand_as(padded),
            style_ids=style_ids[going],
            observer=reduce,
        )
        weights[going, step] = torch.stack(layers, dim=1).float()
    return weights.permute(2, 0, 3, 1, 4)


def run_generate(
    model: RegForConditionalGeneration,
    encoded: RegEncoderOutput,
    max_new_tokens: int,
    style_ids: Tensor | None = None,
    **options: Any,
) -> list[list[int]]:
    """Each row's tokens after the start, up to and with the end token if it was reached."""
    sequences = model.generate(
        encoder_outputs=RegEncoderOutput(**encoded),  # a copy: beam search changes it in place
        style_ids=style_ids,
        max_length=max_new_tokens + 1,
        **options,
    )
    end = model.config.eos_token_id
    rows = sequences[:, 1:].tolist()
    return [row[: row.index(end) + 1] if end in row else row for row in rows]


class RegDecodingState:
    def __init__(
        self, model: RegForConditionalGeneration, encodings: Sequence[RegEncoding]
    ) -> None:
        boxes, self.index = distinct(encodings)
        self.model, self.encoded, self.style_ids = (
            model,
            encoder_outputs(model, boxes),
            style_ids(encodings),
        )
        self.cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        self.advance(torch.full_like(self.index, model.config.decoder_start_token_id))

    @torch.no_grad()
    def advance(self, ids: Tensor, order: Tensor | None = None) -> None:
        if order is not None:  # cross-attention is the same for rows that saw the same
            self.cache.self_attention_cache.reorder_cache(order)
        states = self.model.decoder(
            ids[:, None], self.encoded, None, self.index, self.style_ids, self.cache
        )[-1]
        self.log_probs = self.model.head(states[:, -1]).float().log_softmax(-1)


def tokenized_from_ids(ids: list[int], tokenizer: Any) -> TokenizedText:
    pieces = tokenizer.convert_ids_to_tokens(ids[:-1] if ids[-1] == tokenizer.sep_token_id else ids)
    if pieces:
        pieces[0] = pieces[0].removeprefix(CONTINUATION)
    text, end, offsets = tokenizer.convert_tokens_to_string(pieces), 0, []
    for piece in pieces:
        letters = piece.removeprefix(CONTINUATION).strip()
        start = text.index(letters, end)
        end = start + len(letters)
        offsets.append((len(_composed(text[:start])), len(_composed(text[:end]))))
    return TokenizedText.of(_composed(text), ids, offsets, tokenizer.unk_token_id in ids)


def tokenized_from_text(
    text: str, processor: RegProcessor, most: int | None = None
) -> TokenizedText:
    """The text stays as it was typed, but with its accents composed. `most` tokens are kept."""
    text, tokenizer, offsets = _composed(text), processor.tokenizer, []
    (encoding,) = processor.tokenize([text]).encodings
    for start, end in encoding.offsets[:most]:
        token = text[start:end]
        offsets.append((end - len(token.lstrip()), start + len(token.rstrip())))
    ids = (
        [*encoding.ids, tokenizer.sep_token_id][:most]
        if most
        else processor.labels([text])[0].tolist()
    )
    return TokenizedText.of(text, ids, offsets, tokenizer.unk_token_id in ids)
