"""Analysis folders of earlier formats, brought up to date as they are read. No file is changed.

Release f35214b wrote format 1, and release bac094a format 4. Each function takes what was stored
with the folder's format `version`, and gives what the current format would hold.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import BaseModel

from dataset_scripts.schema import BENCHMARKS
from modeling_reg.analysis.layouts import GRIDS, layout_columns
from modeling_reg.analysis.run_info import ConditionInfo, RunInfo
from modeling_reg.attribution.measures import hardly_affected
from modeling_reg.attribution.methods import METHODS
from modeling_reg.core.layout import Grid, PartitionLayout
from modeling_reg.core.private_paths import anonymous
from modeling_reg.text.language import ENGLISH
from modeling_reg.text.tokenized import closing_length

FORMAT_VERSION = 5

# What holds of a run whose record does not say.
_RUN: dict[str, Any] = {
    "has_orders": False,
    "other_order": None,
    "reversed_blindly": False,
    "listener": None,
    "object_effects": False,
    "columns": {},
    "language": None,
    "records_pixels": False,
}
_MODEL = {"speaker_fingerprint": None, "nouns_from_attention": False, "precision": "float32"}
_SETTINGS = {"relative_maps": False, "faithfulness": False, "region_controls": 0}
_CONDITION: dict[str, Any] = {"changes": {}, "sweep": None}
_PARSER = {"language": ENGLISH, "roles": 1}

_NEW_COLUMNS = ("naming", "names_scene", "names_absent", "other_categories")  # once free for users

_METHOD = "(attention|norm|rollout|alti|value-zeroing|shapley)"
_FILES_OF_FORMAT_1 = re.compile(
    rf"""summary\.json | report\.html
    | (interventions/\d+/)?(referents|words|encoder|layers|heads)\.parquet
    | gallery/(pictures|maps)\.parquet
    | figures/(methods | (figure2_deltas|figure3_deltas_by_split|layers|noise)_{_METHOD})\.(png|pdf)
    | tables/(findings | table1_quality | listener | variety | agreement | interventions
        | differences_quality
        | (table[23]_(shares|deltas) | table[45]_(shares|deltas)_by_split | word_(classes|terms)
            | parts_of_speech | layers | heads | context_(kind|position|category)
            | intervention_(shares|shifts) | differences)_{_METHOD}
        )\.(csv|tex)""",
    re.VERBOSE,
)


def written_files(summary: Mapping[str, Any], present: Callable[[], list[str]]) -> Iterable[str]:
    """Format 1 has no list of `files`, so its own are told from those `present` by name."""
    return summary.get("files") or filter(_FILES_OF_FORMAT_1.fullmatch, present())


def summary(stored: dict[str, Any], version: int) -> dict[str, Any]:
    """With its `run` as a RunInfo."""
    if version >= 5:
        return stored | {"run": RunInfo.model_validate(stored["run"])}
    info = RunInfo.model_validate(_filled_in(stored["run"]))
    _unset_what_was_filled_in(info, stored["run"])
    for condition in (condition for condition in info.conditions if condition.noise):
        condition.sweep = _noise_sweep(condition, after_resizing=not info.model.prompt_name)
    for title in info.columns.keys() & _NEW_COLUMNS:
        info.columns[title] = f"column_{title}"
    return {"by": []} | stored | {"run": info}


def _noise_sweep(condition: ConditionInfo, after_resizing: bool) -> tuple[str, str, float]:
    """The paper's family was noised after resizing. That is another degradation than noise on the
    photograph, so it has another name, and a figure of its own.
    """
    view, level = condition.noise[-1]
    others = [part for part in condition.name.split(", ") if not part.startswith(f"{view} noise ")]
    stays, option, value = condition.sweep or (", ".join(others), f"{view} noise", level)
    stays, option = (
        re.sub(r" noise\b", " noise" + " (after resizing)" * after_resizing, text)
        for text in (stays, option)
    )
    return stays, option, value


def _filled_in(stored: dict[str, Any]) -> dict[str, Any]:
    run = _RUN | stored
    run["model"], run["parser"] = _MODEL | run["model"], _PARSER | run["parser"]
    run["settings"] = _SETTINGS | run["settings"]
    run["interventions"] = [_CONDITION | condition for condition in run["interventions"]]
    if other := run["other_order"]:
        run["other_order"] = other | {"model": _MODEL | other["model"]}
    if listener := run["listener"]:
        run["listener"] = {
            "precision": None if listener["fingerprint"] == "exact" else "float32",
            "speaker_fingerprint": None,
            "counted_end_token": bool(listener.get("prompt_name")),
        } | listener
    if run.get("without_distractors"):
        run.setdefault("needs_distractors", run["settings"]["decoding"]["name"])
    name = run["dataset"] if run["dataset"] in BENCHMARKS else None
    run.setdefault("source", {"source": None, "name": name, "splits": list(run["splits"])})
    return run


def _unset_what_was_filled_in(info: Any, stored: Any) -> None:
    """So that a joined report repeats only what the run itself recorded."""
    if isinstance(info, list):
        for pair in zip(info, stored, strict=True):
            _unset_what_was_filled_in(*pair)
    elif isinstance(info, BaseModel):
        for name, field in type(info).model_fields.items():
            if (key := field.serialization_alias or name) in stored:
                _unset_what_was_filled_in(getattr(info, name), stored[key])
            else:
                info.model_fields_set.discard(name)


def layouts(referents: pa.Table, info: RunInfo, version: int) -> pa.Table:
    """In format 1 all referents have the summary's layout, and a grid's place is lost."""
    if version > 1 or GRIDS in referents.column_names:
        return referents
    layout = PartitionLayout.contiguous(
        {part.name: part.size or 0 for part in info.layout},
        {part.name: [Grid(part.grid, part.grid)] for part in info.layout if part.grid},
    )
    columns = pa.table(layout_columns([layout])).take(np.zeros(len(referents), dtype=int))
    for name in columns.column_names:
        referents = referents.append_column(name, columns[name])
    return referents


def referents(
    rows: pd.DataFrame, info: RunInfo, version: int, read_words: Callable[[], pd.DataFrame]
) -> pd.DataFrame:
    if version >= 5:
        return rows
    rows = rows.rename(
        columns={title: f"column_{title}" for title in _NEW_COLUMNS if title in info.columns}
    )
    if info.model.prompt_name:  # its log-probabilities include each answer's closing
        counted = read_words().query("is_counted")
        sums = counted.groupby(["referent", "sentence"])["log_prob"].sum().astype(float)
        rows["log_prob"] = sums.groupby("referent").mean()
    return _without_paths(rows, info.columns.values())


def words(rows: pd.DataFrame, info: RunInfo, version: int, method: str) -> pd.DataFrame:
    if version >= 5:
        return rows
    rows["is_counted"] = _before_closing(rows) if info.model.prompt_name else True
    if METHODS[method].signed:
        signed = rows[[f"signed_{name}" for name in info.partitions]].to_numpy(float)
        rows["baseline"] = rows["log_prob"] - signed.sum(1)
        rows["hardly_affected"] = hardly_affected(signed)
    return rows


def regions(rows: pd.DataFrame, version: int) -> pd.DataFrame:
    return rows if version >= 5 else _without_paths(rows)


def object_effects(rows: pd.DataFrame, version: int) -> pd.DataFrame:
    if version >= 5:
        return rows
    rows["on_target"] = rows["area"] == 0  # nothing was repainted within the target's box
    rows["effect"] = rows["effect"].mask(rows["on_target"])
    return _without_paths(rows)


def _without_paths(rows: pd.DataFrame, users_columns: Iterable[str] = ()) -> pd.DataFrame:
    """The data's cells were saved as they were written."""
    names = ["ref_id", "image_id", "ann_id", "category", *users_columns]
    for name in rows.columns.intersection(names):
        if (cells := rows[name].dropna().unique().tolist()) != (cleaned := anonymous(cells)):
            rows[name] = rows[name].map(dict(zip(cells, cleaned, strict=True)))
    return rows


def _before_closing(rows: pd.DataFrame) -> pd.Series:
    answers = rows.groupby(["referent", "sentence"])["word"]
    closing = np.array([closing_length(texts.tolist()) for _, texts in answers])
    return answers.cumcount(ascending=False) >= closing[answers.ngroup()]
