"""The pipeline's results: plain data, which can also draw and tabulate itself."""

from collections.abc import Sequence
from dataclasses import replace
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

from modeling_reg.attribution.result import Attribution, Description, Readout
from modeling_reg.core.boxes import Corners
from modeling_reg.core.layout import Grid

if TYPE_CHECKING:
    from pandas import DataFrame

    from modeling_reg.report.style import NotebookFigure

SHOWN = 5  # of a list of results
_PREFIXES = {"shares": "share", "shares_norm": "norm", "errors": "error"}  # as in words.parquet


class Result(dict[str, Any]):
    """One item's expression and the values of each word.

    It is a dict that `json.dumps` takes, and `refexp describe --json` prints the same. In a
    notebook it shows itself as a figure, for which it keeps about 75 kB of images; `dict(result)`
    drops them. What is undefined is None.

    Keys:
        expression: What the model said, or the text that you gave.
        box, question: The item's.
        log_prob: The sum of the log-probabilities of the words that count.
        words: A dict for each word, and one for the end token.
        method, signed_method: The methods behind `shares` and `signed`. By default they are
            attention and Shapley values.
        flags: Reasons for caution, by name. See docs/reference/files.md#flags.
        visible: The number of tokens that the model could see in each partition.
        chance: `shares`, `shares_norm` and `delta` as they would be by chance.
        encoder: The same three for the encoder's self-attention, where the model has an encoder.
        absence, coalitions: How Shapley values took partitions away, and how many sets of
            partitions were tried.
        too_small: The partitions that are smaller than one of the model's tokens.
        foil: The foil's `expression`, the `position` in `words` of the word that it is set against,
            its `word` there with its `log_prob`, and the `difference` between the two words'
            log-probabilities. A foil of one word replaces the only word of its kind, such as the
            place word or the colour.

    Keys of a word:
        word, log_prob: Its text, which is empty for the end token, and its log-probability.
        is_end, is_counted: Whether it is the end token, and whether it counts in sums and means. A
            vision-language model's final punctuation and end token do not.
        signed: What it depended on: the nats that each partition adds to its log-probability.
        baseline: The rest. With `signed` it adds up to `log_prob`, or under a foil to the
            `difference`.
        depended_on: The partition with the largest signed value. It is None if that is under 0.1
            nats, or under a fifth of the sum of the absolute values.
        hardly_affected: The absolute values add up to less than 0.1 nats.
        errors: The standard errors of Shapley values that were estimated and not exact.
        interactions: The five strongest pairs of partitions, each with `partitions` and `value`.
        shares: Where the model looked: each partition's part of the attention (α).
        shares_norm: The shares per token (α-norm).
        delta: Δ, the target's share against the context's. It means nothing where either has no
            visible token.
        disagree: The model looked most at another partition than `depended_on`. It is None for
            partitions of your own, whose largest nearly always gets the most attention.
        foil, regions: The foil's word at this position, and each region's `effect` and `control`.
        outside, sinks: A vision-language model's attention outside all partitions, and on sinks.
        prefix: Under `alti`, the share of the words so far.
        from_baseline, sums_up: Under `gradient`, what the values should add up to, and whether they
            do within 5%.
        faithfulness: The result of the option of that name, in nats.
    """

    _description: Description
    _conditions: str

    @classmethod
    def of(cls, description: Description, conditions: str) -> "Result":
        result = cls(description.to_dict())
        drawn = {
            method: _as_drawn(attribution)
            for method, attribution in description.attributions.items()
        }
        result._description = replace(description, attributions=drawn)
        result._conditions = conditions
        return result

    @property
    def maps(self) -> dict[str, np.ndarray]:
        """The heat maps, as an array [words, rows, columns] for each image that the model saw.

        The keys are `target` and `context`, or `image` without a box, and are numbered where there
        are several (`context 0`). A map sums to its partition's share, or under `gradient` to its
        signed value. With a grid of partitions, `grid` has their signed values, and NaN for a cell
        that smaller partitions cover.
        """
        described, maps = self._description, {}
        if (weights := described.attributions[self["method"]].maps) is not None:
            parts = described.layout.views
            words = ([cells for part in parts for cells in part.cells(word)] for word in weights)
            maps = dict(zip(self._views(), map(np.stack, zip(*words, strict=True)), strict=True))
        if (signed := described.leading.signed) is not None:
            maps |= zip(_numbered("grid", described.grids), described.cells(signed), strict=True)
        return maps

    @property
    def extents(self) -> dict[str, Corners | None]:
        """Left, top, right and bottom of each of `maps`, in its picture's pixels."""
        grids = self._views() | _numbered("grid", self._description.grids)
        return {name: grid.extent for name, grid in grids.items()}

    def _views(self) -> dict[str, Grid]:
        views = (_numbered(part.name, part.grids) for part in self._description.layout.views)
        return {name: grid for grids in views for name, grid in grids.items()}

    def figure(self, word: str | int | None = None) -> "NotebookFigure":
        """Draw the result as `refexp describe --figure` does, or the map of one `word`, given by
        its text or its position.
        """
        from modeling_reg.report.description_figure import description_figure
        from modeling_reg.report.word_figure import word_figure

        described = self._description
        assert described.thumbnails is not None
        thumbnails = described.thumbnails.unpacked()
        if word is None:
            return description_figure([described], [thumbnails], self._conditions)
        return word_figure(described, thumbnails, described.position_of(word), self._conditions)

    def to_frame(self) -> "DataFrame":
        """A DataFrame with a row for each word, and columns such as `signed_target` and
        `share_target`. Both measures stand in one row, so there is no column `method`.
        """
        return _frame(self._rows())

    def _rows(self) -> list[dict[str, Any]]:
        rows = []
        for position, word in enumerate(self["words"]):
            row = {"position": position}
            for key, value in word.items():
                if key == "interactions":
                    continue
                if key == "regions":
                    row |= {
                        f"{k}_{name}": v
                        for name, effects in value.items()
                        for k, v in effects.items()
                    }
                elif isinstance(value, dict):
                    row |= {f"{_PREFIXES.get(key, key)}_{name}": v for name, v in value.items()}
                elif value is not None or key == "delta":
                    row[key] = value
            rows.append(row)
        return rows

    def _repr_html_(self) -> str:
        from modeling_reg.report.pictures import data_url

        url = data_url(self.figure()._repr_png_(), "png")
        methods = " and ".join(self._description.attributions)
        about = escape(f"“{self['expression']}”, word by word, under {methods}")
        return f'<img alt="{about}" style="max-width:100%" src="{url}">'


class Results(list[Result]):
    """The list that the pipeline returns. In a notebook it shows its first five results."""

    def to_frame(self) -> "DataFrame":
        """A DataFrame with a row for each word. `result` is its result's place in the list."""
        return _frame(
            [
                {"result": index, "expression": result["expression"]} | row
                for index, result in enumerate(self)
                for row in result._rows()
            ]
        )

    def _repr_html_(self) -> str | None:
        more = f"<p>The first {SHOWN} of {len(self):,} results.</p>" * (len(self) > SHOWN)
        return (
            "".join(f"<div>{result._repr_html_()}</div>" for result in self[:SHOWN]) + more or None
        )


def _numbered(name: str, grids: Sequence[Grid]) -> dict[str, Grid]:
    return {name + f" {number}" * (len(grids) > 1): grid for number, grid in enumerate(grids)}


def _as_drawn(result: Attribution) -> Attribution:
    """Layers and heads are not drawn, and would be most of a result's memory."""
    decoder = Readout(result.decoder.shares, result.decoder.maps, outside=result.decoder.outside)
    return replace(result, decoder=decoder, encoder=None)


def _frame(rows: list[dict[str, Any]]) -> "DataFrame":
    import pandas as pd

    frame = pd.DataFrame(rows)
    undefined = frame.columns[frame.isna().all()]
    return frame.astype(dict.fromkeys(undefined, float))
