"""All that differs between families of models, by the `model_type` of their configuration."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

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
    grounding: Mapping[str, str] = field(default_factory=dict)  # its `request` and `answer`
    chat_template: str | None = None  # for a checkpoint that has none
    reads_both_ways: bool = False  # the prompt's tokens attend to later ones too
    views_axis: int | None = None  # of its pixel inputs: the tower may take one view at a time
    packable: bool = False  # all layers are causal attention, and know order from `position_ids`


_QWEN = Family(grids.qwen, THOUSANDTHS, grounding={"answer": '{{"bbox_2d": {box}}}'}, packable=True)
_GLM = Family(grids.qwen, "[{x1},{y1},{x2},{y2}]", packable=True)
_IDEFICS = Family(grids.idefics, views_axis=1, packable=True)
KNOWN = {
    "idefics3": _IDEFICS,
    "smolvlm": _IDEFICS,
    "qwen2_vl": replace(_QWEN, box="<|box_start|>({x1},{y1}),({x2},{y2})<|box_end|>", grounding={}),
    "qwen2_5_vl": replace(_QWEN, scale="resized"),
    "qwen3_vl": _QWEN,
    "qwen3_vl_moe": _QWEN,
    "qwen3_5": replace(_QWEN, packable=False),
    "qwen3_5_moe": replace(_QWEN, packable=False),
    "glm4v": _GLM,
    "glm4v_moe": _GLM,
    "glm46v": _GLM,
    "llama4": Family(grids.llama4, views_axis=0),
    "mistral3": Family(grids.mistral, packable=True),
    "lfm2_vl": Family(grids.lfm, views_axis=0),
    "llava": Family(grids.llava, packable=True),
    "llava_next": Family(grids.llava_next, packable=True),
    "llava_onevision": Family(grids.llava_onevision, packable=True),
    "internvl": Family(
        grids.internvl,
        f"<box>[{THOUSANDTHS}]</box>",
        grounding={"answer": "<ref>{phrase}</ref>{box}"},
        packable=True,
    ),
    "gemma3": Family(grids.gemma),
    "gemma3n": Family(grids.stretched, views_axis=0, packable=True),
    "gemma4": Family(grids.gemma4, views_axis=0, packable=True),
    "gemma4_unified": Family(grids.gemma4, views_axis=0),
    "paligemma": Family(
        grids.stretched,
        "<loc{y1:04}><loc{x1:04}><loc{y2:04}><loc{x2:04}>",
        "1024",
        {"request": "detect {phrase}", "answer": "{box} {phrase}"},
        _WITHOUT_CHAT,
        reads_both_ways=True,
    ),
}
TESTED = frozenset(KNOWN)


def check_config(name: str, config: Any) -> None:
    """Refuse those members of a family that cannot run. It needs no weights."""
    if getattr(config, "vision_config", True) is None:
        raise InputError(f"'{name}' was saved without its vision tower: choose one that has it.")
    if getattr(config.get_text_config(), "use_bidirectional_attention", None) == "all":
        raise InputError(
            f"'{name}' reads all text both ways, so it cannot write an answer word by word: choose "
            "the family's instruction-tuned model."
        )


def register_family(
    model_type: str,
    grid: Callable[[Processed], Tiles] | None = None,
    box: str | None = None,
    scale: str | None = None,
    chat_template: str | None = None,
) -> None:
    """Tell the package where a family of vision-language models puts its image tokens.

    Example:
        >>> register_family("vipllava", grid=lambda picture: [Tile(24, 24)])

    Args:
        model_type: As in the model's `config.json`. For a known family, what you leave out stays.
        grid: A function from an image to its tokens in order: `Tile`s, and numbers for so many
            tokens that show nothing. Its argument has `width`, `height`, `tokens`, its `index`
            among the prompt's `count` images, the processor's `inputs` and `settings`, and the
            model's `config`. A grid with another number of tokens is not used.
        box: The text of `{location:model}`, such as "[{x1}, {y1}, {x2}, {y2}]".
        scale: Its numbers: "1000" (the default), "1024", or "resized" for pixels of the resized
            image.
        chat_template: Jinja, for a checkpoint that has none.
    """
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
