"""All that differs between families of models, by the `model_type` of their configuration."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from modeling_reg.core.errors import InputError
from modeling_reg.speakers.vlm import grids
from modeling_reg.speakers.vlm.grids import Processed, Tiles
from modeling_reg.speakers.vlm.locations import SCALES, THOUSANDTHS

_WITHOUT_CHAT = (
    "{% for turn in messages %}"
    "{% for part in turn.content if part.type == 'image' %}<image>{% endfor %}"
    "{% for part in turn.content if part.type == 'text' %}{{ part.text }}{% endfor %}"
    "{% endfor %}"
)


@dataclass(frozen=True)
class Family:
    grid: Callable[[Processed], Tiles] | None = None
    box: str | None = None  # how it writes one: a format string of x1, y1, x2 and y2
    scale: str = "1000"  # of those numbers: one of SCALES
    chat_template: str | None = None  # for a checkpoint that has none
    reads_both_ways: bool = False  # the prompt's tokens attend to later ones too
    views_axis: int | None = (
        None  # of its pixel inputs, along which the tower may take one at a time
    )


_QWEN = Family(grids.qwen, THOUSANDTHS)
KNOWN = {
    "idefics3": Family(grids.idefics, views_axis=1),
    "smolvlm": Family(grids.idefics, views_axis=1),
    "qwen2_vl": replace(_QWEN, box="<|box_start|>({x1},{y1}),({x2},{y2})<|box_end|>"),
    "qwen2_5_vl": replace(_QWEN, scale="resized"),
    "qwen3_vl": _QWEN,
    "qwen3_vl_moe": _QWEN,
    "llava": Family(grids.llava),
    "llava_next": Family(grids.llava_next),
    "llava_onevision": Family(grids.llava_onevision),
    "internvl": Family(grids.internvl, f"<box>[{THOUSANDTHS}]</box>"),
    "gemma3": Family(grids.gemma),
    "paligemma": Family(
        grids.stretched,
        "<loc{y1:04}><loc{x1:04}><loc{y2:04}><loc{x2:04}>",
        "1024",
        _WITHOUT_CHAT,
        reads_both_ways=True,
    ),
}
TESTED = frozenset(KNOWN)


def register_family(
    model_type: str,
    grid: Callable[[Processed], Tiles] | None = None,
    box: str | None = None,
    scale: str | None = None,
    chat_template: str | None = None,
) -> None:
    """Add a family of vision-language models, or change parts of one. See docs/vlm.md."""
    if scale not in (None, *SCALES):
        raise InputError(f"Unknown scale {scale!r}. Choose from: {', '.join(map(repr, SCALES))}.")
    if not (grid is None or callable(grid)):
        raise InputError("Give the grid as a function, as in grid=lambda picture: [Tile(24, 24)].")
    try:
        (box or "").format(x1=0, y1=0, x2=1, y2=1)
    except (LookupError, ValueError):
        raise InputError(f"Write the box with {{x1}} and the like, as in {THOUSANDTHS}.") from None
    known = KNOWN.get(model_type, Family())
    KNOWN[model_type] = replace(
        known,
        grid=grid or known.grid,
        box=box or known.box,
        scale=scale or known.scale,
        chat_template=chat_template or known.chat_template,
    )
