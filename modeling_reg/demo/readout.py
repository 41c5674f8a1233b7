"""Descriptions as the plain data that readout.js draws.

Every word, layer and head is sent at once, so that a click needs no second turn in the queue.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from modeling_reg.attribution.measures import NEGLIGIBLE, hardly_affected
from modeling_reg.attribution.methods import METHODS
from modeling_reg.attribution.result import Description, Effect, Readout
from modeling_reg.core.boxes import Box
from modeling_reg.core.thumbnails import Thumbnails
from modeling_reg.demo.photographs import data_url
from modeling_reg.inference.flags import flag_messages
from modeling_reg.listeners.base import ListenerResult
from modeling_reg.report import remarks
from modeling_reg.report.maps import (
    AGAINST,
    FOR,
    heat_layers,
    outlined,
    partition_colours,
    signed_peak,
    value_layers,
    value_maps,
)
from modeling_reg.report.remarks import listed, percent

LISTED = 64  # tokens of a partition that has no grid


def readout_data(descriptions: Sequence[Description], thumbnails: Thumbnails) -> dict[str, Any]:
    """The descriptions are all of one item.

    `views` are the parts of the model's input, over which heat maps lie. For a box alone they are
    the partitions.
    """
    first, method = descriptions[0], descriptions[0].shares_method
    layout, encoder = first.layout, first.attributions[method].encoder
    colours = partition_colours(layout.names)
    views = [
        {
            "name": part.name,
            "colour": colours.get(part.name),
            "hidden": not part.of(first.visible).any(),
            "view": data_url(thumbnails.views[part.name]) if part.grids else None,
            "tokens": []
            if part.grids
            else list(part.labels or range(len(part.positions)))[:LISTED],
        }
        for part in layout.undivided.partitions
    ]
    return {
        "method": method,
        "note": " ".join(METHODS[name].brief for name in first.attributions),
        "has_shares": not METHODS[method].signed,
        "warnings": _warnings(descriptions),
        "partitions": [{"name": name, "colour": colour} for name, colour in colours.items()],
        "views": views,
        "division": _division(first, thumbnails, colours) if thumbnails.owners else None,
        "chance": _cell(first, first.chance, None),
        "encoder": _sample(first, encoder, 0) if encoder else None,
        "sentences": [_sentence(description, thumbnails) for description in descriptions],
    }


def _division(
    description: Description, thumbnails: Thumbnails, colours: dict[str, str]
) -> dict[str, Any]:
    """The photograph and the question, as an item's own partitions divide them. A piece of the
    question has the place of its partition, if it is in one.
    """
    question, end = description.question or "", 0
    pieces: list[tuple[str, int | None]] = []
    for name, (start, stop) in description.spans:
        pieces += [
            (question[end:start], None),
            (question[start:stop], description.layout.names.index(name)),
        ]
        end = stop
    return {
        "outlines": data_url(outlined(thumbnails, colours)[0]),
        "ground": data_url(value_maps(thumbnails, {}, 1)[0]),
        "question": [piece for piece in (*pieces, (question[end:], None)) if piece[0]],
        "inks": {"support": FOR, "against": AGAINST},
        "notes": list(remarks.measuring_notes(description)),
    }


def _warnings(descriptions: Sequence[Description]) -> list[str]:
    """Each names its sentences, unless it is true of all."""
    flagged: dict[str, list[str]] = {}
    for description in descriptions:
        for message in flag_messages(description.flags):
            flagged.setdefault(message, []).append(f"“{description.expression}”")
    return [
        message if len(texts) == len(descriptions) else f"{listed(texts)}: {message}"
        for message, texts in flagged.items()
    ]


def _sentence(description: Description, thumbnails: Thumbnails) -> dict[str, Any]:
    method = description.shares_method
    result = description.attributions[method]
    shown = replace(result.decoder, maps=result.maps)
    labels = description.labels(description.signed_method or method)
    words = [
        {
            "label": labels[index],
            "word": word.label,
            "is_end": word.is_end,
            "before": description.expression[: word.start],
            "after": description.expression[word.end :],
            "facts": _facts(description, method, index),
            "region": _region(description, index),
            "dependence": _dependence(description, index, thumbnails),
            **_sample(description, shown, index, result.signed is not None),
        }
        for index, word in enumerate(description.words)
    ]
    return {
        "expression": description.expression,
        "log_prob": description.log_prob,
        "words": words,
        "summary": "" if description.is_divided else remarks.in_short(description),
        "foil": _foil(description),
        "has_unclear_foil": "unclear_foil" in description.flags,
    }


def _foil(description: Description) -> dict[str, Any] | None:
    if (foil := description.foil) is None:
        return None
    position, word = foil.position, description.words[foil.position]
    ours, theirs = f"“{word.label}”", f"“{foil.word.label}”"
    before = description.expression[: word.start].strip()
    place = f"After “{before}”" if before else "As the first word"
    sentences = [
        f"{place}, the model gives {ours} a probability of {_probability(word.log_prob)}, and "
        f"{theirs} {_probability(foil.word.log_prob)}."
    ]
    assert description.leading.signed is not None
    signed = description.leading.signed[position]
    for label, values in ((ours, signed), (theirs, -signed)):
        if values.max() >= NEGLIGIBLE:
            name = remarks.named(description, description.layout.names[values.argmax()])
            sentences.append(f"What speaks most for {label} is {name} ({values.max():.2f} nats).")
    if len(sentences) == 1:
        sentences.append("No part of the input clearly favours either.")
    return {
        "position": position,
        "heading": f"Why {ours} and not {theirs}?",
        "text": " ".join(sentences),
    }


def _region(description: Description, index: int) -> dict[str, str] | None:
    if not description.regions:
        return None
    (effect,), word, foil = description.regions.values(), description.words[index], description.foil
    label, value = f"“{word.label}”", float(effect.effect[index])
    if foil and foil.position == index:
        label += f" rather than “{foil.word.label}”"
        change = f"the model leans {'less' if value > 0 else 'more'} towards “{word.label}”"
    else:
        before, after = _probability(word.log_prob), _probability(word.log_prob - value)
        change = f"the probability of {label} goes from {before} to {after}"
    if abs(value) < NEGLIGIBLE:
        text = f"Hardly anything: painting it over makes a difference of {abs(value):.2f} nats."
    else:
        text = (
            f"It speaks {'for' if value > 0 else 'against'} the word, by {abs(value):.2f} nats: "
            f"when it is painted over, {change}. {_control(effect, index)}"
        )
    return {"heading": f"What does the region do for {label}?", "text": text}


def _control(effect: Effect, index: int) -> str:
    if effect.control is None:
        return "Its shape fits nowhere else, so there is no other place to compare it with."
    if (control := abs(effect.control[index])) < abs(effect.effect[index]):
        return f"The same shape, painted over elsewhere, matters less ({control:.2f} nats)."
    return (
        f"But the same shape, painted over elsewhere, matters as much or more ({control:.2f} "
        "nats), so the model may only be noticing the paint."
    )


def _probability(log_prob: float) -> str:
    text = percent(math.exp(log_prob))
    return {"0%": "under 1%", "100%": "over 99%"}.get(text, text)


def _dependence(
    description: Description, index: int, thumbnails: Thumbnails
) -> dict[str, Any] | None:
    result = description.leading
    if result.signed is None or result.baseline is None:
        return None
    is_slight, notes = bool(hardly_affected(result.signed[index])), []
    if is_slight:
        notes.append(f"{remarks.hardly_affected_note(description).capitalize()}.")
    if description.looked_elsewhere(index):
        notes.append(remarks.disagreement(description, [index]))
    if description.is_divided:
        notes += remarks.interaction_notes(description, [index])
    names, signed, errors = description.layout.names, result.signed[index].tolist(), result.errors
    peak = signed_peak(result.signed)  # of all words, as in the figure
    layers = value_layers(thumbnails, dict(zip(names, signed, strict=True)), peak)
    return {
        "signed": signed,
        "errors": None if errors is None else errors[index].tolist(),
        "peak": peak,
        "map": data_url(layers[0], "png") if layers else None,
        "baseline": float(result.baseline[index]),
        "hardly_affected": is_slight,
        "remark": " ".join(notes),
    }


def _facts(description: Description, method: str, index: int) -> list[str]:
    """Of one word, whichever layer is looked at."""
    word, prefix = description.words[index], description.attributions[method].prefix
    facts = [f"probability {_probability(word.log_prob)}"]
    facts += [] if word.is_counted else ["it only closes the answer, and does not count"]
    facts += [] if prefix is None else [f"the earlier words' share {percent(prefix[index])}"]
    return facts


def verdict_in_words(heard: ListenerResult, expression: int, titles: Mapping[Box, str]) -> str:
    """`titles` are what the page calls the distractors."""
    if heard.verdicts[expression] is None:
        return ""
    choice, row = heard.choice(expression), heard.probabilities[expression]
    if choice is None:
        return f"The listener cannot choose one box, and gives the target {percent(row[0])}."
    if choice == 0:
        return f"The listener chose the target ({percent(row[0])})."
    title = titles[min(titles, key=lambda box: math.dist(box, heard.boxes[choice]))]
    return (
        f"The listener chose {title} ({percent(row[choice])}), not the target ({percent(row[0])})."
    )


def _sample(
    described: Description, readout: Readout, index: int, signed: bool = False
) -> dict[str, Any]:
    """One word, or the encoder: over all layers, for each layer, and for each of its heads."""

    def cell(shares: np.ndarray, maps: np.ndarray | None, *place: int) -> dict[str, Any]:
        at = (index, *place)
        outside = (readout.outside, readout.layer_outside, readout.head_outside)[len(place)]
        cell = _cell(described, shares[at], None if maps is None else maps[at], signed)
        return cell | {"outside": None if outside is None else float(outside[at])}

    layers: list[dict[str, Any] | None] = []
    if readout.layer_shares is not None:
        for layer in range(readout.layer_shares.shape[1]):
            if np.isnan(readout.layer_shares[:, layer]).all():  # it has no attention
                layers.append(None)
                continue
            heads = []
            if (shares := readout.head_shares) is not None:
                heads = [cell(shares, readout.head_maps, layer, h) for h in range(shares.shape[2])]
            whole = cell(readout.layer_shares, readout.layer_maps, layer)
            layers.append({"all": whole, "heads": heads})
    return {"all": cell(readout.shares, readout.maps), "layers": layers}


def _cell(
    described: Description, shares: np.ndarray, weights: np.ndarray | None, signed: bool = False
) -> dict[str, Any]:
    layout, readout = described.layout, described.readout(shares)
    cell = readout | {name: [*readout[name].values()] for name in ("shares", "shares_norm")}
    cell |= {"maps": None, "delta": cell["delta"] if described.has_delta else None}
    if weights is not None:
        heat = heat_layers(layout, weights, signed)
        cell["maps"] = [
            data_url(heat[part.name], "png") if part.grids else abs(part.of(weights)).tolist()
            for part in layout.undivided.partitions
        ]
    return cell
