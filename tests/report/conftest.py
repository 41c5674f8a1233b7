import numpy as np
import pytest
from PIL import Image

from modeling_reg.report.join import join_runs
from tests.analysis.handmade import Said, described, save_run

LONG_LABEL = "refcocoplus_with_a_very_long_label_lr0.0001_seed0"
RARE_CATEGORIES = ["猫 cat", "żółć & co", "α-male #1", *(f"kind {letter}" for letter in "abcdefgh")]


def rich_items(seed):
    """Twenty dogs, whose noun depends on the target, and one of each rare category."""
    random = np.random.default_rng(seed)

    def word(text, role, signed):
        shares = random.dirichlet([4, 2, 3], size=(2, 2)).tolist()
        return Said(text, shares, role, (signed + random.normal(0, 0.05, 3)).tolist())

    return [
        described(
            number,
            [word("dog", "head", [3, 0, 1] if category == "dog" else [1, 0, 3])],
            category=category,
            ref_id=number + 1,
        )
        for number, category in enumerate(["dog"] * 20 + RARE_CATEGORIES)
    ]


def save_in_size(figure, path):
    """Blank, and as many inches wide and high as the figure."""
    Image.new("1", (figure.get_size_inches() * 20).astype(int).tolist()).save(
        path, "PNG", dpi=(20, 20)
    )


@pytest.fixture(scope="session")
def rich_report(tmp_path_factory):
    """Two runs joined, with both measures, a sweep, `--by category` and a caution."""
    root = tmp_path_factory.mktemp("rich")
    sweep = {"name": "noise 1", "noise": [["target", 1]], "sweep": ["", "target noise", 1]}
    first = save_run(root / "first", rich_items(0), "refcoco", None, [(sweep, rich_items(1))])
    second = save_run(root / "second", rich_items(2)[:20], "refcoco+", {"partition_dropout": 0})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("modeling_reg.report.write.save_figure", save_in_size)
        runs = {"RefCOCO": [first.folder], LONG_LABEL: [second.folder]}
        join_runs(runs, root / "out", by=["category"])
    return root / "out"
