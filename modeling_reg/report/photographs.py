"""Photographs that an analysis did not save, from its data, for `refexp report --gallery`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dataset_scripts.lookup import Lookup
from dataset_scripts.spec import DataSpec
from modeling_reg.analysis.folder import Run
from modeling_reg.analysis.run_info import SOURCE_PATHS
from modeling_reg.core.cache import pixel_digest
from modeling_reg.core.errors import InputError
from modeling_reg.core.images import open_image
from modeling_reg.core.private_paths import anonymous

_REMEDY = "Give the data that was analysed, with --data and its other options."


def _spec(run: Run, given: Mapping[str, Any]) -> DataSpec:
    options = dict(run.info.source)
    for key in SOURCE_PATHS:
        if (options.get(key) or "").startswith(".."):
            options[key] = os.path.normpath(run.folder.resolve() / options[key])
    options |= dict(given) | {"splits": tuple(options["splits"])}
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
        if row and is_same and run.info.records_pixels:  # ids may be no more than row numbers
            is_same = pixel_digest(open_image(row["image"])) == own["image_digest"]
        if not (row and is_same and np.allclose(row["bbox"], own["bbox"])):
            raise InputError(
                f"--gallery: in {spec.source}, ref_id {own['ref_id']} of {own['split']} is not the "
                f"object that {run.folder} analysed. {_REMEDY}"
            )
        found[referent] = open_image(row["image"])
    return found
