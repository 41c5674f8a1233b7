"""How every figure looks and is saved. No pyplot, so no display or global backend is needed."""

import io
import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from modeling_reg.core.errors import InputError

logger = logging.getLogger(__name__)

FIGURE_SUFFIXES = (".png", ".pdf", ".svg", ".jpg", ".jpeg")
_SETTINGS: Any = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.hashsalt": "refexp",  # else an SVG's ids are random
    "text.parse_math": False,  # a "$" in a user's word or label stays a "$"
    "text.usetex": False,
}
_OPTIONS: Any = {  # the comment tells `--detect` that the file is no photograph
    ".pdf": {"metadata": {"CreationDate": None}},
    ".svg": {"metadata": {"Date": None}},
    **{suffix: {"pil_kwargs": {"comment": "Matplotlib"}} for suffix in (".jpg", ".jpeg")},
}
_LOCK = threading.RLock()  # matplotlib's settings are global, and the demo draws from threads


@contextmanager
def figure_style() -> Iterator[None]:
    with _LOCK, matplotlib.rc_context(_SETTINGS):
        yield


class NotebookFigure(Figure):
    """Shows itself without pyplot, and is saved in this style wherever the user saves it."""

    def savefig(self, *args: Any, **options: Any) -> None:
        with figure_style():
            super().savefig(*args, **options)

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png", dpi=110, facecolor="white")
        return buffer.getvalue()


def check_figure_path(path: Path) -> None:
    if path.suffix.lower() not in FIGURE_SUFFIXES:
        raise InputError(f"{path}: a figure's name must end in {', '.join(FIGURE_SUFFIXES)}.")


def save_figure(figure: Figure, path: Path, dpi: int = 200) -> None:
    """The suffix chooses the format. A PDF holds no date, so redrawing gives the same bytes."""
    check_figure_path(path)
    options = _OPTIONS.get(path.suffix.lower(), {})
    with figure_style(), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Glyph")
        figure.savefig(path, dpi=dpi, facecolor="white", **options)
    if any(str(warning.message).startswith("Glyph") for warning in caught):
        logger.warning(
            "the figure's font lacks some characters, which are drawn as boxes. Name one "
            "that has them as font.family in a file `matplotlibrc` in the working folder."
        )
