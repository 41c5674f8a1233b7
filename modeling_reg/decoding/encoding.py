"""From referents to encoder states, with each image and box encoded once."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import groupby

import torch
from torch import Tensor

from modeling_reg.attribution.batch import Encoding, encode
from modeling_reg.attribution.noise import VIEW_INPUTS, add_noise
from modeling_reg.decoding.candidates import Candidates
from modeling_reg.decoding.subjects import Subject
from modeling_reg.model.encoder import RegEncoderOutput
from modeling_reg.model.extra_partitions import partition_values
from modeling_reg.model.modeling_reg import RegForConditionalGeneration
from modeling_reg.model.processing_reg import RegProcessor

CACHE_BYTES = 256 << 20  # about 80 boxes of the `paper` preset, and 850 of `small`
BOXES_PER_PASS = 32

Row = dict[str, Tensor]  # one box's part of an `Encoding`


@dataclass(frozen=True)
class Conditions:
    """All that changes a box's encoding, apart from the referent."""

    hide: tuple[str, ...] = ()
    noise: tuple[tuple[str, float], ...] = ()
    seed: int = 0
    read_attention: bool = False
    all_queries: bool = False


class BoxEncoder:
    """Remembers the latest boxes of `encode_groups`. Call `forget` if the weights change."""

    def __init__(
        self,
        model: RegForConditionalGeneration,
        processor: RegProcessor,
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
        self.model, self.processor, self.cache_bytes = model, processor, cache_bytes
        if model.device.type == "cuda":  # else convolutions keep only ten bits of each number
            torch.backends.cudnn.allow_tf32 = False
        self._kept: OrderedDict[Hashable, Row] = OrderedDict()

    def forget(self) -> None:
        self._kept.clear()

    def inputs(self, subjects: Sequence[Subject], conditions: Conditions) -> dict[str, Tensor]:
        parts = []
        for picture, run in groupby(subjects, lambda subject: subject.picture):
            own, referents = zip(*((one.box, one.referent) for one in run), strict=True)
            parts.append(
                self.processor(picture.image, own, referents=referents, return_tensors="pt")
            )
        inputs = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
        boxes = [subject.box for subject in subjects]
        inputs["visible"] &= ~torch.from_numpy(self.model.config.layout.positions(conditions.hide))
        for view, level in conditions.noise:
            for pixels, box in zip(inputs[VIEW_INPUTS[view]], boxes, strict=True):
                pixels.copy_(add_noise(pixels, level, key=f"{conditions.seed}{view}{box}"))
        return {name: values.to(self.model.device) for name, values in inputs.items()}

    @torch.no_grad()
    def encode(self, subjects: Sequence[Subject], conditions: Conditions) -> Encoding:
        inputs = self.inputs(subjects, conditions)
        return encode(self.model, inputs, conditions.read_attention, conditions.all_queries)

    def encode_groups(
        self, groups: Sequence[Sequence[Subject]], conditions: Conditions
    ) -> tuple[Encoding, Candidates]:
        """A group is a target and its distractors. Gives the targets, and all the candidates."""
        keys = [[self._key(subject, conditions) for subject in group] for group in groups]
        distinct: dict[Hashable, Subject] = {}
        for own, group in zip(keys, groups, strict=True):
            distinct |= zip(own, group, strict=True)
        missing = [key for key in distinct if key not in self._kept]
        for start in range(0, len(missing), BOXES_PER_PASS):
            part = missing[start : start + BOXES_PER_PASS]
            rows = _split(self.encode([distinct[key] for key in part], conditions))
            self._kept.update(zip(part, rows, strict=True))
        for key in distinct:
            self._kept.move_to_end(key)

        numbers = {key: number for number, key in enumerate(distinct)}
        targets = _join([self._kept[own[0]] for own in keys])
        outputs = _outputs([self._kept[key] for key in distinct])
        self._trim()
        return targets, Candidates(outputs, [[numbers[key] for key in own] for own in keys])

    def _key(self, subject: Subject, conditions: Conditions) -> Hashable:
        extras = [
            partition_values(name, size, subject.referent).tobytes()
            for name, size in self.model.config.extra_partitions.items()
        ]
        return subject.picture.digest, subject.box, repr(conditions), *extras

    def _trim(self) -> None:
        size = sum(map(_size, self._kept.values()))
        while size > self.cache_bytes:
            size -= _size(self._kept.popitem(last=False)[1])


def _size(row: Row) -> int:
    return sum(values.nbytes for values in row.values())


def _split(encoding: Encoding) -> list[Row]:
    """Copies, since a view would keep its whole batch in memory."""
    parts = {**vars(encoding), **encoding.outputs}
    tensors = {name: values for name, values in parts.items() if isinstance(values, Tensor)}
    return [
        {name: values[row].clone() for name, values in tensors.items()}
        for row in range(len(encoding.visible))
    ]


def _stack(rows: Sequence[Row], name: str) -> Tensor:
    return torch.stack([row[name] for row in rows])


def _outputs(rows: Sequence[Row]) -> RegEncoderOutput:
    names = [name for name in rows[0] if name in RegEncoderOutput.__dataclass_fields__]
    return RegEncoderOutput(**{name: _stack(rows, name) for name in names})


def _join(rows: Sequence[Row]) -> Encoding:
    return Encoding(
        embeds=_stack(rows, "embeds"),
        layer_inputs=_stack(rows, "layer_inputs"),
        visible=_stack(rows, "visible"),
        outputs=_outputs(rows),
        received=_stack(rows, "received") if "received" in rows[0] else None,
    )
