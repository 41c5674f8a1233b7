"""Descriptions as the plain data that readout.js draws.

Every word, layer and head is sent at once, so that a click needs no second turn in the queue.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from modeling_reg.attribution.result import Description, Readout
from modeling_reg.demo.photographs import data_url
from modeling_reg.model.geometry import LOCATION_VALUES, location_values
from modeling_reg.model.layout import PartitionLayout
from modeling_reg.report.flags import flag_messages
from modeling_reg.report.maps import END_LABEL, heat_layers, partition_colours

METHOD_NOTES = {
    "attention": "Attention shows where the model looks, which is not proof of what it uses.",
    "norm": "Attention weighted by the length of what each position passes on.",
    "rollout": "Attention followed back through the encoder to the input.",
    "alti": "Each position's contribution, followed back through all layers to the input.",
    "value-zeroing": "How much a layer's output changes when a partition's values are zeroed.",
    "shapley": (
        "The signed number is what a partition adds to the word's log-probability: a negative one "
        "speaks against the word. The bars compare their sizes."
    ),
}


def readout_data(
    descriptions: Sequence[Description],
    method: str,
    views: Mapping[str, Image.Image],
    image_size: tuple[int, int],
) -> dict[str, Any]:
    """The descriptions are all of one box; `views` are the squares that the model saw."""
    first = descriptions[0]
    layout, encoder = first.layout, first.attributions[method].encoder
    colours = partition_colours(layout.names)
    values = location_values(first.box, *image_size)
    location = [
        f"{name} = {value:.2f}" for name, value in zip(LOCATION_VALUES, values, strict=True)
    ]
    partitions = [
        {
            "name": part.name,
            "colour": colours[part.name],
            "hidden": not first.visible[layout.slices[part.name]].any(),
            "view": data_url(views[part.name]) if part.grid else None,
            "tokens": location
            if part.name == "location"
            else list(range(0 if part.grid else part.size)),
        }
        for part in layout.partitions
    ]
    flags = dict.fromkeys(flag for description in descriptions for flag in description.flags)
    return {
        "method": method,
        "note": METHOD_NOTES.get(method, ""),
        "warnings": flag_messages(flags),
        "partitions": partitions,
        "chance": _cell(layout, first.chance, None),
        "encoder": _sample(layout, encoder, 0) if encoder else None,
        "sentences": [_sentence(description, method) for description in descriptions],
        "json": [description.to_dict(method) for description in descriptions],
    }


def _sentence(description: Description, method: str) -> dict[str, Any]:
    result = description.attributions[method]
    words = [
        {
            "label": END_LABEL if word.is_end else word.text,
            "is_end": word.is_end,
            "log_prob": word.log_prob,
            "signed": None if result.signed is None else result.signed[index].tolist(),
            "prefix": None if result.prefix is None else float(result.prefix[index]),
            **_sample(description.layout, result.decoder, index),
        }
        for index, word in enumerate(description.words)
    ]
    return {"log_prob": description.log_prob, "words": words}


def _sample(layout: PartitionLayout, readout: Readout, index: int) -> dict[str, Any]:
    """One word, or the encoder: over all layers, for each layer, and for each of its heads."""

    def cell(shares: np.ndarray, maps: np.ndarray | None, *place: int) -> dict[str, Any]:
        at = (index, *place)
        return _cell(layout, shares[at], None if maps is None else maps[at])

    layers = []
    if readout.layer_shares is not None:
        for layer in range(readout.layer_shares.shape[1]):
            heads = []
            if (shares := readout.head_shares) is not None:
                heads = [cell(shares, readout.head_maps, layer, h) for h in range(shares.shape[2])]
            whole = cell(readout.layer_shares, readout.layer_maps, layer)
            layers.append({"all": whole, "heads": heads})
    return {"all": cell(readout.shares, readout.maps), "layers": layers}


def _cell(
    layout: PartitionLayout, shares: np.ndarray, weights: np.ndarray | None
) -> dict[str, Any]:
    delta = float(layout.delta(shares))
    cell = {
        "shares": shares.tolist(),
        "shares_norm": layout.shares_norm(shares).tolist(),
        "delta": None if math.isnan(delta) else delta,
        "maps": None,
    }
    if weights is not None:
        heat = heat_layers(layout, weights)
        cell["maps"] = [
            data_url(heat[name], "png") if name in heat else weights[span].tolist()
            for name, span in layout.slices.items()
        ]
    return cell
