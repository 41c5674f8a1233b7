"""A box as text. Its corners are given as fractions of the picture."""

from collections.abc import Callable, Sequence

THOUSANDTHS = "[{x1}, {y1}, {x2}, {y2}]"
SCALES = ("1000", "1024", "resized")
_PLACES = (
    ("top left", "top", "top right"),
    ("left", "centre", "right"),
    ("bottom left", "bottom", "bottom right"),
)


def in_fractions(corners: Sequence[float]) -> str:
    return f"[{', '.join(f'{value:.2f}' for value in corners)}]"


def in_words(corners: Sequence[float]) -> str:
    """The ninth of the picture that holds the box's centre."""
    column, row = (min(2, int(1.5 * (corners[axis] + corners[axis + 2]))) for axis in (0, 1))
    return _PLACES[row][column]


def in_steps(corners: Sequence[float], form: str, across: int, down: int) -> str:
    x1, y1, x2, y2 = (round(v * n) for v, n in zip(corners, (across, down) * 2, strict=True))
    return form.format(x1=x1, y1=y1, x2=x2, y2=y2)


def for_any_model(slot: str, corners: Sequence[float]) -> str:
    """What a placeholder becomes, other than the one for the model's own way."""
    if slot == "location:1000":
        return in_steps(corners, THOUSANDTHS, 1000, 1000)
    return in_words(corners) if slot == "location:words" else in_fractions(corners)


def in_bins(corners: Sequence[float], form: str, bins: int) -> str:
    x1, y1, x2, y2 = (min(bins - 1, int(value * bins)) for value in corners)
    return form.format(x1=x1, y1=y1, x2=x2, y2=y2)


def in_scale(
    corners: Sequence[float], form: str, scale: str, resized: Callable[[], tuple[int, int]]
) -> str:
    """As a family writes it. `resized` gives the picture's size after the model's processor."""
    if scale == "1024":
        return in_bins(corners, form, 1024)
    return in_steps(corners, form, *(resized() if scale == "resized" else (1000, 1000)))
