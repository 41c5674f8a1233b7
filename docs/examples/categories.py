"""A fourth partition: the categories of the other objects in the picture."""

from modeling_reg import register_partition

CATEGORIES = ("circle", "square", "triangle", "cross", "ring", "bar")


def present(referent):
    """1 for each category that is there, and 0, which hides the token, for the rest."""
    found = {other["category"] for other in referent.get("objects") or ()}
    return [float(category in found) for category in CATEGORIES]


register_partition("categories", size=len(CATEGORIES), values=present)
