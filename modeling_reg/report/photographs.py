"""Photographs that an analysis did not save, from its data, for `refexp report --gallery`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dataset_scripts.lookup import Lookup
from dataset_scripts.records import BENCHMARKS
from dataset_scripts.spec import DataSpec
from modeling_reg.analysis.folder import Run
from modeling_reg.analysis.paths import way_from
from modeling_reg.core.cache import pixel_digest
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import as_stored
from modeling_reg.core.images import open_image
from modeling_reg.core.private_paths import anonymous, short_name

_PATHS = ("source", "images")
_REMEDY = "Give the data that was analysed, with --data and its other options."


def recorded_source(spec: DataSpec, folder: Path) -> dict[str, Any]:
    """The data options as the summary in `folder` keeps them: files by the way from there."""
    record = asdict(spec)
    for name in _PATHS:
        if record[name] is not None:
            path = as_stored(str(record[name]))
            record[name] = (
                way_from(folder, path) if path.exists() else short_name(str(record[name]))
            )
    return record


def _spec(run: Run, given: Mapping[str, Any]) -> DataSpec:
    name = run.info["dataset"]
    options: dict[str, Any] = dict(
        run.info.get("source") or {"name": name if name in BENCHMARKS else None}
    )
    for key in _PATHS:
        if (options.get(key) or "").startswith(".."):
            options[key] = os.path.normpath(run.folder.resolve() / options[key])
    options |= dict(given) | {"splits": (*options.get("splits", run.splits),)}
    if not options.get("source"):
        raise InputError(f"--gallery: {run.folder} does not say where its data is. {_REMEDY}")
    options["images"] = options.get("images") and Path(options["images"])
    return DataSpec(**options)


def read_photographs(
    run: Run, referents: Sequence[int], given: Mapping[str, Any]
) -> dict[int, Image.Image]:
    """`given` are data options, which replace those that the run recorded."""
    from dataset_scripts.sources import quietly, select

    spec, found = _spec(run, given), {}
    try:
        with quietly():
            lookup = Lookup(select(spec, need_sentences=False).splits)
    except InputError as error:
        raise InputError(f"--gallery needs the photographs. {error} {_REMEDY}") from None
    numbers = {(at.split, anonymous(str(at.ref_id))): n for n, at in enumerate(lookup.places)}
    for referent in referents:
        own = run.referents.loc[referent]
        number = numbers.get((own["split"], str(own["ref_id"])))
        row = None if number is None else lookup[number]
        is_same = row and anonymous(str(row["image_id"])) == str(own["image_id"])
        if row and is_same and run.version >= 5:  # ids may be no more than row numbers
            is_same = pixel_digest(open_image(row["image"])) == own["image_digest"]
        if not (row and is_same and np.allclose(row["bbox"], own["bbox"])):
            raise InputError(
                f"--gallery: in {spec.source}, ref_id {own['ref_id']} of {own['split']} is not the "
                f"object that {run.folder} analysed. {_REMEDY}"
            )
        found[referent] = open_image(row["image"])
    return found
