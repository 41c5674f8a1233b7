"""A look at a dataset's items before the model runs: what they are, and whether they can be run."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import cast

from datasets import Dataset
from tqdm import tqdm

from dataset_scripts.schema import Referent
from modeling_reg.analysis.tidy import digests_of, kind_of
from modeling_reg.core.cache import digest
from modeling_reg.core.errors import InputError
from modeling_reg.inference.settings import Settings
from modeling_reg.jobs.conditions import Condition
from modeling_reg.jobs.edits import Editor
from modeling_reg.speakers.abilities import Prompted
from modeling_reg.speakers.absence import check_item, removable
from modeling_reg.speakers.base import Speaker
from modeling_reg.speakers.stimuli import Stimulus, open_stimuli

MOST_NAMES = 1000  # of a run's partitions, each of which has its columns in the tables
_LISTED = 20  # names, in a message


@dataclass
class Survey:
    kinds: Counter[str] = field(default_factory=Counter)
    prompts: dict[str, None] = field(default_factory=dict)  # the templates of the run's speaker
    all_have_boxes: bool = True
    some_have_boxes: bool = False
    digest: str = ""  # of the questions, partitions and further pictures


def survey_items(
    splits: Mapping[str, Dataset], speakers: Sequence[Speaker], variants: Sequence[Settings]
) -> Survey:
    """Refuses an item that one of `speakers` cannot take, and a condition that fits no item.

    The first speaker is the run's, and any others have a condition's prompt.
    """
    survey, speaker, unused = Survey(), speakers[0], list(variants)
    hidden, painted = Counter[str](), Counter[str]()  # the names that can be so, by their items
    for referent, count in _distinct(splits):
        try:
            (stimulus,) = open_stimuli([referent])
            check_item(speaker, stimulus, Settings().encoding_options)
            templates = [s.prompt_for(stimulus) for s in speakers if isinstance(s, Prompted)]
        except InputError as error:
            raise InputError(f"ref_id {referent['ref_id']}: {error}") from None
        survey.kinds[kind_of(stimulus)] += count
        survey.prompts |= dict.fromkeys(templates[:1])
        survey.all_have_boxes &= stimulus.has_box
        survey.some_have_boxes |= stimulus.has_box
        survey.digest = digest(survey.digest, stimulus.question, digests_of(stimulus))
        for names, of_item in zip((hidden, painted), removable(speaker, stimulus), strict=True):
            names.update(of_item)
        unused = [settings for settings in unused if not applies(settings, speaker, stimulus)]
        if len(hidden) > MOST_NAMES:
            raise InputError(
                f"The items have over {MOST_NAMES:,} different names of partitions. Analyse fewer "
                "at a time, or in place of `words` give spans whose names the items share."
            )
    if unused:
        raise _unfitting(unused[0], hidden, painted)
    return survey


def check_edits(
    condition: Condition,
    items: Iterable[tuple[Editor, Referent]],
    fits: Callable[[Stimulus], bool],
) -> None:
    """Tries the condition's edits, up to the first item that it then `fits`."""
    edited = (editor.edited(open_stimuli([row])[0], condition.edits) for editor, row in items)
    if not condition.edits or any(map(fits, filter(None, edited))):
        return
    needs = {
        "move": "Only a box without partitions of its own can be moved.",
        "scene": "Another scene is for a box with a category and no partitions of its own. A "
        "foreign one is a photograph of the split without that kind, and a similar one has it.",
        "edit": "The edit must give a picture or a dict, with any sentences that are analysed.",
    }
    reasons = " ".join(text for key, text in needs.items() if key in condition.edits)
    raise InputError(f"The condition '{condition.name}' fits no item. {reasons}")


def applies(settings: Settings, speaker: Speaker, stimulus: Stimulus) -> bool:
    """Whether the item has all the partitions that a condition names."""
    names, pictures = removable(speaker, stimulus)
    degraded = {degradation.partition for degradation in settings.degradations}
    return {*settings.hide} <= {*names} and degraded <= {*pictures}


def _distinct(splits: Mapping[str, Dataset]) -> Iterator[tuple[Referent, int]]:
    """Each item with how many it stands for. Plain boxes are all alike, so one is opened."""
    others: list[tuple[Dataset, int]] = []
    plain: list[tuple[Dataset, int]] = []
    for rows in splits.values():
        columns = [name for name in ("question", "partitions", "images") if name in rows.features]
        for number, (box, *asked) in enumerate(
            zip(*(rows[name][:] for name in ("bbox", *columns)), strict=True)
        ):
            (others if box is None or any(asked) else plain).append((rows, number))
    for rows, number in plain[:1]:
        yield cast(Referent, rows[number]), len(plain)
    for rows, number in tqdm(others, "Checking", unit=" items", delay=5, mininterval=5):
        yield cast(Referent, rows[number]), 1


def _unfitting(settings: Settings, hidden: Counter[str], painted: Counter[str]) -> InputError:
    def listed(names: Counter[str], joint: str) -> str:
        commonest = [name for name, _ in names.most_common(_LISTED)]
        return joint.join(commonest) + f" and {len(names) - _LISTED} more" * (len(names) > _LISTED)

    for name in settings.hide:
        if name not in hidden:
            return InputError(
                f"There is no partition '{name}'. Choose from: {listed(hidden, ', ')}."
            )
    for kind, name, level in settings.degradations:
        if name not in painted:
            views = listed(painted, " or ") or "a view, of which this model has none"
            return InputError(f"--{kind} {name}={level}: give {views}, and a level from 0 to 1.")
    names = " and ".join([*settings.hide, *(name for _, name, _ in settings.degradations)])
    return InputError(f"No item has {names} together. Give each a condition of its own.")
