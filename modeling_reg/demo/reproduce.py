"""What produced a result: in words for the page, and as the command that repeats it."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dataset_scripts.distractors import distractors_of
from dataset_scripts.records import counted
from dataset_scripts.schema import Referent
from dataset_scripts.spec import DataSpec
from modeling_reg import __version__
from modeling_reg.attribution.focus import Focus
from modeling_reg.core.options import options_of
from modeling_reg.core.private_paths import short_name
from modeling_reg.decoding.settings import DECODINGS, tuning_options
from modeling_reg.demo.photographs import Photograph
from modeling_reg.inference.requests import Request
from modeling_reg.inference.settings import CAPTIONS, Settings
from modeling_reg.report.remarks import listed, percent
from modeling_reg.speakers.base import Speaker
from modeling_reg.speakers.options import SpeakerOptions


def used(speaker: Speaker, referent: Referent, settings: Settings) -> list[dict[str, Any]]:
    """Phrases. One that `alters` the model's input, or may mislead, is made to stand out."""
    decoding, box = settings.decoding, referent.get("bbox")
    count = len(distractors_of(referent, *referent["image"].size)) if box else 0
    tuning = [
        f"{option.flag(name).lstrip('-')} {value:g}"
        for name, option in tuning_options().items()
        if (value := getattr(decoding, name))
        or (value is not None and name in ("lam", "rationality"))
    ] + [f"seed {settings.seed}"] * (decoding.name == "sample")
    name = DECODINGS[decoding.name].label.partition(" (")[0]
    how = f"Decoding: {', '.join([name, *tuning])}"
    if decoding.uses_distractors:
        how += f", against {counted(count, 'distractor')}" if count else ", but with no distractor"
    elif box:
        how += f", which ignores the distractor{'s' * (count > 1)}" if count else "; no distractor"
    noise = [f"{percent(level)} of the {view}" for view, level in settings.noise]
    degraded = [
        CAPTIONS[k].format(name=n, level=x) for k, n, x in settings.degradations if k != "noise"
    ]
    phrases = [
        (f"Model: {short_name(speaker.name)}", False),
        (speaker.prompt_name and f"Prompt: {speaker.prompt_name}", False),
        (speaker.precision != "float32" and f"Precision: {speaker.precision}", False),
        (len(speaker.info.styles) > 1 and f"Wording: {settings.style}", False),
        (
            f"Method: {' and '.join(settings.methods)}"
            + ", relative maps" * settings.relative_maps,
            False,
        ),
        (referent.get("question") and f"Question about the {'box' if box else 'picture'}", False),
        (how, decoding.uses_distractors != bool(count)),
        (f"Noise on {listed(noise)}" if noise else "No noise", bool(noise)),
        (degraded and listed(degraded).capitalize(), True),
        (f"Hidden: {listed(settings.hide)}" if settings.hide else "Nothing hidden", settings.hide),
    ]
    return [{"text": text, "alters": bool(alters)} for text, alters in phrases if text]


@dataclass(frozen=True)
class Launch:
    """The options that the server was started with."""

    speakers: SpeakerOptions = field(default_factory=SpeakerOptions)
    data: DataSpec | None = None
    listener: str | None = None

    def record(
        self,
        speaker: Speaker,
        photograph: Photograph,
        request: Request,
        settings: Settings,
        focus: Focus,
    ) -> dict[str, Any]:
        referent = request.referent
        region, distractors = (request.regions or {}).get("region"), referent["distractors"] or ()
        box, partitions = referent.get("bbox"), referent.get("partitions")
        words = ["refexp", "describe", *self._photograph(photograph)]
        words += [f"--box={_box(box)}"] if box else ["--box=none"] * bool(photograph.in_data)
        words += [f"--partition={_partition(part)}" for part in partitions or ()]
        words += [f"--distractor={_box(box)}" for box in distractors]
        words += ["--distractor=none"] * bool(box and not distractors and photograph.in_data)
        words += [*_flags(self._options_of(speaker)), *_flags(settings), *_flags(settings.decoding)]
        asked = {
            "method": settings.to_keywords()["method"],
            "question": referent.get("question"),
            "expression": request.expressions and request.expressions[0],
            "foil": request.foil,
            "region": region and f"region={_box(region)}",
            "listener": box and self.listener,
            "view": str(focus),
        }
        words += [f"--{flag}={value}" for flag, value in asked.items() if value]
        return {
            "model": speaker.name,
            "fingerprint": speaker.fingerprint,
            "photograph": photograph.name,
            **{
                name: referent.get(name)
                for name in ("split", "ref_id", "distractors", "partitions")
            },
            "foil": request.foil,
            "region": region,
            "options": settings.to_keywords(),
            "version": __version__,
            "command": shlex.join(words),
        }

    def _photograph(self, photograph: Photograph) -> list[str]:
        if self.data is None or photograph.in_data is None:
            return ["./" * photograph.name.startswith("-") + photograph.name]
        split, ref_id = photograph.in_data
        return [*_flags(replace(self.data, splits=(split,))), f"--ref-id={ref_id}"]

    def _options_of(self, speaker: Speaker) -> SpeakerOptions:
        options = self.speakers
        if not speaker.prompt_name:
            options = replace(options, prompt=None, processor_options=None, trust_remote_code=False)
        revision = options.revision if options.model == speaker.name else None
        return replace(options, model=speaker.name, device=None, device_map=None, revision=revision)


def _box(box: Sequence[float]) -> str:
    return ",".join(repr(float(value)).removesuffix(".0") for value in box)


def _partition(part: str | Mapping[str, Any]) -> str:
    """One of `with_partitions`, as `parse_entry` reads it."""
    if isinstance(part, str):
        return part
    ((name, what),) = part.items()
    if not isinstance(what, Mapping):
        return f"{name}={_box(what)}"
    occurrence = f"#{what['occurrence']}" if what["occurrence"] else ""
    return f"{name}=text{occurrence}:{what['text']}"


def _flags(values: Any) -> Iterator[str]:
    """Of a dataclass's options, those that differ from their defaults."""
    for name, option in options_of(type(values)).items():
        flag, value = option.flag(name), getattr(values, name)
        if value is None or value == getattr(type(values), name, None):
            continue
        if value is True:
            yield flag
        elif isinstance(value, Mapping):
            yield from (f"{flag}={key}={json.dumps(item)}" for key, item in value.items())
        elif not isinstance(value, tuple):
            yield f"{flag}={value}"
        elif option.parse and not option.repeats:
            yield f"{flag}={','.join(map(str, value))}"
        else:
            pairs = (item if isinstance(item, tuple) else (item,) for item in value)
            yield from ("=".join([flag, *map(str, parts)]) for parts in pairs)
