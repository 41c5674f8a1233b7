"""The blind baseline: what people said of like boxes of the same category. It sees no pixel."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from modeling_reg.core.boxes import location_values
from modeling_reg.metrics.cider import Likeness
from modeling_reg.metrics.matching import ReferenceRow

# Of a category's n training referents, the nearest 2√n are heard. Chosen on RefCOCO's val.
NEIGHBOURS_FACTOR = 2


def blind_expressions(
    training: Sequence[ReferenceRow], referents: Sequence[ReferenceRow]
) -> tuple[list[str], list[str]]:
    """For each referent, its neighbours' sentence that agrees most with their others; and notes.

    No neighbour comes from the referent's own picture. Without any, it says the bare category.
    """
    has_sizes = all(row["width"] and row["height"] for row in (*training, *referents))

    def corners(row: ReferenceRow) -> list[float]:
        width, height = (row["width"], row["height"]) if has_sizes else (1, 1)
        return location_values(row["bbox"], width, height)[:4]

    by_category = defaultdict(list)
    for row in training:
        by_category[row["category"]].append(row)
    trees = {name: KDTree(list(map(corners, rows))) for name, rows in by_category.items()}
    in_picture = Counter((row["category"], row["image_id"]) for row in training)
    numbers: dict[str, int] = {}
    groups = []
    for referent in referents:
        category, image = referent["category"], referent["image_id"]
        rows = by_category[category]
        wanted = math.ceil(NEIGHBOURS_FACTOR * math.sqrt(len(rows)))
        ranks = range(1, min(wanted + in_picture[category, image], len(rows)) + 1)
        nearest = trees[category].query(corners(referent), ranks)[1] if rows else ()
        neighbours = [rows[i] for i in nearest if rows[i]["image_id"] != image][:wanted]
        sentences = (sentence for row in neighbours for sentence in row["sentences"])
        groups.append(np.array([numbers.setdefault(text, len(numbers)) for text in sentences]))
    texts = list(numbers)
    likeness = Likeness(texts)
    expressions = [
        texts[_most_agreed(likeness, group)] if len(group) else referent["category"] or ""
        for referent, group in zip(referents, groups, strict=True)
    ]
    unknown = sum(not len(group) for group in groups)
    notes = {
        "The blind baseline is given each true category, so it is no floor for naming.": any(
            referent["category"] for referent in referents
        ),
        f"For {unknown:,} of {len(referents):,} referents, no other picture of train has a "
        "sentence for their category, so the blind baseline says the category alone.": unknown,
        "The data lacks `width` and `height`, so the blind baseline compares boxes in pixels. "
        "Add those columns if the pictures differ in size.": not has_sizes,
    }
    return expressions, [note for note, applies in notes.items() if applies]


def _most_agreed(likeness: Likeness, group: np.ndarray) -> int:
    """Of equals, the first: that of the nearest box."""
    counts = Counter(group.tolist())
    distinct = list(counts)
    agreement = likeness.agreement(distinct, list(counts.values())) - likeness.to_itself[distinct]
    return distinct[agreement.round(9).argmax()]
