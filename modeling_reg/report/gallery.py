"""The gallery: a few objects, each with its photograph and what every run said of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from modeling_reg.analysis.comparison import NamedRun
from modeling_reg.analysis.folder import Run
from modeling_reg.attribution.measures import NEGLIGIBLE, depended_on, looked_elsewhere
from modeling_reg.attribution.methods import MEASURES, METHODS, leading
from modeling_reg.attribution.result import END_LABEL
from modeling_reg.core.errors import InputError
from modeling_reg.core.layout import PartitionLayout
from modeling_reg.core.private_paths import anonymous
from modeling_reg.core.thumbnails import Thumbnails
from modeling_reg.inference.flags import flag_messages
from modeling_reg.report.highlights import is_doubtful
from modeling_reg.report.maps import heat_layers, signed_peak, value_layers
from modeling_reg.report.pictures import (
    FURTHER,
    OWNERS,
    Jpegs,
    data_url,
    encoded,
    read_items,
    saved_maps,
    saved_owners,
    saved_thumbnails,
    thumbnails,
)
from modeling_reg.speakers.stimuli import Stimulus
from modeling_reg.text.spelling import word_spans
from modeling_reg.text.word_lists import GENDERED_WORDS

GallerySentence = dict[str, Any]
LISTED = 6  # of a word's partitions: the largest


@dataclass(frozen=True)
class GalleryChoice:
    """Each of `ref_ids` names an object in the first run that has it."""

    ref_ids: Sequence[str] = ()
    data: Mapping[str, Any] = field(default_factory=dict)  # options, where the data has moved


@dataclass(frozen=True)
class GalleryEntry:
    """One run's referent. A picture is the name of its CSS class, and so is embedded once."""

    named_run: NamedRun
    referent: dict[str, Any]
    pictures: dict[str | None, str]
    sentences: dict[str, list[GallerySentence]]  # by method

    @property
    def partitions(self) -> Sequence[str]:
        return self.named_run.run.partitions_of(self.referent["referent"])

    @property
    def photographs(self) -> list[str]:
        return [c for view, c in self.pictures.items() if not view or view.startswith(FURTHER)]

    @property
    def first_sentence(self) -> dict[str, GallerySentence]:
        """Under each leading method."""
        return {m: self.sentences[m][0] for m in leading(self.sentences) if self.sentences[m]}

    @property
    def is_doubtful(self) -> bool:
        return is_doubtful(self.referent)

    @property
    def caveats(self) -> list[str]:
        text = self.referent["expression"] if self.named_run.run.is_generated else ""
        words = dict.fromkeys(text[start:end].lower() for start, end in word_spans(text))
        guesses = [
            f"“{w}” is a guess from looks, not a fact." for w in words if w in GENDERED_WORDS
        ]
        misnamed = ["The name differs from the data's."] * bool(self.referent["naming"] == 0)
        return flag_messages(self.referent["flags"]) + misnamed + guesses


@dataclass(frozen=True)
class Gallery:
    objects: dict[int, list[GalleryEntry]]
    pictures: dict[str, str]  # data URLs, by class
    is_chosen: bool

    @property
    def example(self) -> tuple[int, GalleryEntry] | None:
        """The first of several words that has no caveat, or else no doubt about its name."""

        def drawbacks(example: tuple[int, GalleryEntry]) -> tuple[bool, ...]:
            sentence, *_ = example[1].first_sentence.values()
            return example[1].is_doubtful, bool(example[1].caveats), " " not in sentence["text"]

        examples = ((number, entries[0]) for number, entries in self.objects.items())
        return min(
            (pair for pair in examples if pair[1].first_sentence), key=drawbacks, default=None
        )

    @property
    def doubtful_last(self) -> list[int]:
        return sorted(self.objects, key=lambda number: self.objects[number][0].is_doubtful)

    def photographs(self, number: int) -> list[str]:
        return next(entry.photographs for entry in self.objects[number] if entry.pictures)


def read_gallery(named_runs: Sequence[NamedRun], choice: GalleryChoice) -> Gallery:
    """Of each label's first seed. Without a choice: the objects whose pictures were saved."""
    named_runs = [named_run for named_run in named_runs if named_run.is_first_seed]
    saved = [saved_thumbnails(named_run.run) for named_run in named_runs]
    if choice.ref_ids:
        numbers = [n for ref_id in choice.ref_ids for n in _objects_named(named_runs, ref_id)]
        _add_thumbnails(named_runs, saved, numbers, choice.data)
    else:
        numbers = [
            n for m, jpegs in zip(named_runs, saved, strict=True) for n in m.objects[list(jpegs)]
        ]

    objects: dict[int, list[GalleryEntry]] = {number: [] for number in numbers}
    classes: dict[bytes, str] = {}
    for named_run, pictures in zip(named_runs, saved, strict=True):
        run, shown = named_run.run, named_run.objects[named_run.objects.isin(numbers)]
        if shown.empty:
            continue
        layouts = run.layouts([referent for referent in shown.index if referent in pictures])
        by_method = {
            method: _sentences(run, method, shown.index, layouts) for method in run.methods
        }
        for referent, number in shown.items():
            details = run.referents.loc[referent].to_dict()
            details |= {"confidence": named_run.confidence[referent], "referent": referent}
            details["question"] = run.item_column("question")[referent]
            picture_classes = {
                view: classes.setdefault(jpeg, f"p{len(classes)}")
                for view, jpeg in pictures.get(referent, {}).items()
                if not (view or "").startswith(OWNERS)
            }
            sentences = {
                method: by_referent.get(referent, []) for method, by_referent in by_method.items()
            }
            if run.info.has_paper_partitions:
                _mark_disagreements(sentences, run.partitions_of(referent))
            if owners := saved_owners(pictures.get(referent, {}), run.partitions_of(referent)):
                _add_value_maps(sentences.get("shapley", []), owners)
            objects[number].append(GalleryEntry(named_run, details, picture_classes, sentences))
    urls = {name: data_url(jpeg, "jpeg") for jpeg, name in classes.items()}
    return Gallery(objects, urls, bool(choice.ref_ids))


def _mark_disagreements(
    sentences: Mapping[str, list[GallerySentence]], names: Sequence[str]
) -> None:
    """Where the model looked most, for each word that depended most on another partition."""
    for explained, attended in zip(*(sentences.get(m, ()) for m in MEASURES), strict=False):
        signed = np.array([word["signed"] for word in explained["words"]])
        looked_at_places = looked_elsewhere(
            signed, np.array([word["shares"] for word in attended["words"]])
        )
        for word, looked_at in zip(explained["words"], looked_at_places, strict=True):
            word["looked_at"] = names[looked_at] if looked_at >= 0 else None


def _add_value_maps(sentences: Sequence[GallerySentence], owners: Thumbnails) -> None:
    """Each word's Shapley values over the regions that they are of, on its sentence's scale."""
    for sentence in sentences:
        peak = signed_peak(np.array([word["signed"] for word in sentence["words"]]))
        for word in (word for word in sentence["words"] if not word["hardly_affected"]):
            layers = value_layers(
                owners, dict(zip(owners.names, word["signed"], strict=True)), peak
            )
            word["regions"] = [data_url(encoded(layer, "PNG"), "png") for layer in layers]


def _objects_named(named_runs: Sequence[NamedRun], ref_id: str) -> list[int]:
    for named_run in named_runs:
        is_named = named_run.run.referents["ref_id"].astype(str) == anonymous(ref_id)
        if numbers := named_run.objects[is_named].tolist():
            return numbers
    some = ", ".join(map(str, named_runs[0].run.referents["ref_id"][:5]))
    raise InputError(f"--gallery: no run has the ref_id {ref_id}. Some that one has: {some}.")


def _add_thumbnails(
    named_runs: Sequence[NamedRun],
    saved: Sequence[dict[int, Jpegs]],
    numbers: Sequence[int],
    data: Mapping[str, Any],
) -> None:
    """An item is read once, from the data of the first run that lacks its pictures."""
    stimuli: dict[tuple[int, str | None], Stimulus] = {}  # by its object and how it is divided
    for named_run, jpegs in zip(named_runs, saved, strict=True):
        run, objects = named_run.run, named_run.objects
        lacking = objects.index[objects.isin(numbers) & ~objects.index.isin(jpegs)].tolist()
        digests = run.item_column("partitions_digest")
        keys = {referent: (objects[referent], digests[referent]) for referent in lacking}
        if unread := [referent for referent in lacking if keys[referent] not in stimuli]:
            stimuli |= {keys[n]: stimulus for n, stimulus in read_items(run, unread, data).items()}
        for referent, layout in run.layouts(lacking).items():
            jpegs[referent] = thumbnails(
                stimuli[keys[referent]], layout, run.partitions_of(referent)
            )


def _listed(shares: np.ndarray) -> list[int]:
    """The places of the partitions that a word shows: all of a few, in their order."""
    if len(shares) <= LISTED + 1:
        return list(range(len(shares)))
    return np.argsort(-shares, kind="stable")[:LISTED].tolist()


def _strongest_pairs(run: Run, method: str, referents: Sequence[int]) -> dict[Any, dict[str, Any]]:
    """By referent, sentence and position, where the interaction is not negligible."""
    rows = run.interactions(method=method, referent=[*map(int, referents)]).to_dict("records")
    rows.sort(key=lambda row: abs(row["value"]))
    strong = (row for row in rows if abs(row["value"]) >= NEGLIGIBLE)
    return {(row["referent"], row["sentence"], row["position"]): row for row in strong}


def _sentences(
    run: Run, method: str, referents: Sequence[int], layouts: Mapping[int, PartitionLayout]
) -> dict[int, list[GallerySentence]]:
    """Only those with a layout get heat maps."""
    if not (words := run.samples("decoder", method)):
        return {}
    words = words.where(words.rows["referent"].isin(referents))
    maps = saved_maps(run, method, list(layouts)) if layouts else {}
    is_signed = bool(METHODS[method].signed)
    pairs = _strongest_pairs(run, method, referents)
    sentences: dict[int, dict[int, GallerySentence]] = {}
    for word, all_shares, all_chance in zip(
        words.rows.to_dict("records"), words.shares, words.chance, strict=True
    ):
        referent, place = key = word["referent"], word["sentence"]
        names = run.partitions_of(referent)
        places = [run.partitions.index(name) for name in names]
        shares, chance = all_shares[places], all_chance[places]
        if place not in sentences.setdefault(referent, {}):
            row = run.referents.loc[referent]
            text = row["expression"] if run.is_generated else row["sentences"][place]
            about = {"text": text, "chance": chance, "has_maps": key in maps}
            about["listed"] = _listed(chance)
            sentences[referent][place] = about | {"largest": 1, "words": []}
        sentence = sentences[referent][place]
        signed, errors = (
            np.array([word.get(f"{prefix}_{name}") for name in names], dtype=float)
            for prefix in ("signed", "error")
        )
        sentence["largest"] = np.nanmax([sentence["largest"], *np.abs(signed)])
        depended_most = int(depended_on(signed))
        heat, is_negligible = {}, is_signed and word["hardly_affected"]
        if key in maps and not is_negligible:
            heat = heat_layers(layouts[referent], maps[key][word["position"]], is_signed)
        sentence["words"].append(
            {
                "text": END_LABEL if word["is_end"] else word["word"],
                "is_end": word["is_end"],
                "role": word["role"],
                "shares": shares,
                "listed": _listed(shares),
                "errors": None if np.isnan(errors).all() else errors,
                "pair": pairs.get((*key, word["position"])),
                "outside": None if np.isnan(outside := word.get("outside", np.nan)) else outside,
                "signed": signed if is_signed else None,
                "baseline": word["baseline"] if is_signed else None,
                "hardly_affected": is_negligible,
                "depended_on": names[depended_most] if depended_most >= 0 else None,
                "looked_at": None,
                "regions": [],
                "heat": {view: data_url(encoded(h, "PNG"), "png") for view, h in heat.items()},
            }
        )
    return {referent: list(by_place.values()) for referent, by_place in sentences.items()}
