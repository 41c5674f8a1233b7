"""Finished expressions in; descriptions out, with all that was asked about their words."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
from PIL.Image import Image

from modeling_reg.attribution.batch import Batch
from modeling_reg.attribution.effects import Effects
from modeling_reg.attribution.faithfulness import faithfulness
from modeling_reg.attribution.foil import check_methods, contrast, contrast_effect, parting
from modeling_reg.attribution.methods import METHODS, attribute
from modeling_reg.attribution.region_masks import region_mask, regions_of
from modeling_reg.attribution.result import Attribution, Description, Foil, Word
from modeling_reg.attribution.sinks import account_for_sinks
from modeling_reg.flags import Case, flags_of
from modeling_reg.model.errors import InputError
from modeling_reg.model.geometry import location_values
from modeling_reg.settings import Settings
from modeling_reg.speakers.info import Ability
from modeling_reg.speakers.portraits import Portrait
from modeling_reg.speakers.seam import Conditions, Seen, Speaker
from modeling_reg.speakers.subjects import Picture, Subject
from modeling_reg.speakers.wording import Wording


def conditions_of(settings: Settings) -> Conditions:
    attention, original = "attention" in settings.methods, settings.reads_as_the_authors
    changes = settings.style, settings.hide, settings.noise, settings.seed
    return Conditions(*changes, attention, original, values=Ability.VALUES in settings.needs)


@dataclass(frozen=True)
class _Row:
    subject: Subject
    seen: Seen
    wording: Wording


@dataclass(frozen=True)
class Reader:
    speaker: Speaker
    portraits: bool = False

    def check(
        self, subjects: Sequence[Subject], settings: Settings, given: Sequence[Wording] = ()
    ) -> None:
        """Refuse a bad foil or region before the model runs."""
        for subject in subjects:
            for name, region in (regions_of(subject.referent) or {}).items():
                region_mask(name, region, subject.referent, subject.picture.size)
            if (foil := self._foil(subject)) is None:
                continue
            check_methods(settings.methods)
            if same := [own.text for own in given if parting(own, foil) is None]:
                raise InputError(
                    f"To this model the foil {foil.text!r:.60} does not differ from {same[0]!r:.60}"
                    ". Change a word, to one that it knows."
                )

    def read(
        self,
        subjects: Sequence[Subject],
        seen: Sequence[Seen],
        wordings: Sequence[Wording],
        settings: Settings,
    ) -> list[Description]:
        """One teacher-forced pass, so that readouts belong to the words whatever chose them."""
        rows = [_Row(*own) for own in zip(subjects, seen, wordings, strict=True)]
        descriptions = self._attributed(rows, settings)
        small: dict[Picture, Image] = {}
        for row, described in zip(rows, descriptions, strict=True):
            if settings.faithfulness:
                self._test_maps(row, described, settings.seed)
            if (foil := self._foil(row.subject)) is not None:
                self._contrast(
                    replace(row, wording=foil), parting(row.wording, foil), described, settings
                )
            described.flags = flags_of(self._case(row, described, foil, settings))
            if self.portraits:
                changed = self.speaker.noisy_views(row.subject, conditions_of(settings))
                picture = row.subject.picture
                portrait = Portrait.of(picture.image, row.seen.layout, changed, small.get(picture))
                described.portrait, small = portrait.packed(), {picture: portrait.photograph}
        self._add_effects(rows, descriptions, settings)
        return descriptions

    def _foil(self, subject: Subject) -> Wording | None:
        text = subject.referent.get("foil")
        return None if text is None else self.speaker.wording(text)

    def _attributed(self, rows: Sequence[_Row], settings: Settings) -> list[Description]:
        batch = Batch(
            self.speaker,
            [row.seen for row in rows],
            [row.wording for row in rows],
            traced=bool(settings.needs & {Ability.WEIGHTS, Ability.VALUES}),
            layers=settings.layers,
            original=settings.reads_as_the_authors,
            head_maps=settings.head_maps,
        )
        results = {method: attribute(method, batch) for method in settings.methods}
        if Ability.NEUTRAL in self.speaker.info.has:
            self._find_sinks(batch, results, settings.relative_maps)
        log_probs = batch.by_word(batch.log_probs, add=True)
        for sentences in results.values():
            for result, words in zip(sentences, log_probs, strict=True):
                if result.signed is not None:
                    result.baseline = words - result.signed.sum(1)
        return [
            Description(
                row.subject.box,
                row.wording.text,
                _words(row.wording, log_probs[index]),
                row.seen.layout,
                row.seen.visible,
                {method: result[index] for method, result in results.items()},
            )
            for index, row in enumerate(rows)
        ]

    def _find_sinks(
        self, batch: Batch, results: dict[str, list[Attribution]], relative: bool
    ) -> None:
        mapped = [
            name
            for name, (first, *_) in results.items()
            if first.decoder.maps is not None and first.signed is None
        ]
        if not mapped:
            return
        seen = [self.speaker.neutral(one) for one in batch.referents]
        neutral = replace(batch, seen=seen, wordings=[self.speaker.wording("")] * len(seen))
        for method in mapped:
            levels = attribute(method, neutral)
            for result, owner, one in zip(results[method], batch.owners, batch.seen, strict=True):
                account_for_sinks(result.decoder, levels[owner].decoder, one.layout, relative)

    def _test_maps(self, row: _Row, described: Description, seed: int) -> None:
        key = f"{seed}{row.subject.box}"
        for own in described.attributions.values():
            if own.maps is not None:
                own.faithfulness = faithfulness(self.speaker, row.seen, row.wording, own.maps, key)

    def _contrast(
        self, foil: _Row, position: int | None, described: Description, settings: Settings
    ) -> None:
        if position is None:
            return
        signed = tuple(name for name in settings.methods if METHODS[name].signed)
        (other,) = self._attributed([foil], replace(settings, methods=signed))
        for method in signed:
            contrast(described.attributions[method], other.attributions[method], position)
        described.foil = Foil(other.expression, position, other.words[position])

    def _add_effects(
        self, rows: Sequence[_Row], descriptions: Sequence[Description], settings: Settings
    ) -> None:
        unread = replace(conditions_of(settings), attention=False, original=False)
        effects = Effects(self.speaker, unread, settings.region_controls)
        pairs = zip(rows, descriptions, strict=True)
        for _, run in groupby(pairs, lambda pair: id(pair[0].subject)):
            own, described = zip(*run, strict=True)
            subject, wordings = own[0].subject, [row.wording for row in own]
            if regions_of(subject.referent) is None:
                continue
            wordings += filter(None, [self._foil(subject)])
            with self.speaker.sharing():
                found = effects.of(subject, own[0].seen, wordings)
            for description, regions in zip(described, found, strict=False):
                description.regions = regions
                if description.foil:
                    for name, effect in regions.items():
                        contrast_effect(effect, found[-1][name], description.foil.position)

    def _case(
        self, row: _Row, described: Description, foil: Wording | None, settings: Settings
    ) -> Case:
        checks = (own.sums_up for own in described.attributions.values())
        return Case(
            self.speaker.info,
            settings,
            row.wording,
            location_values(row.subject.box, *row.subject.picture.size)[-1],
            described.hidden,
            row.seen.layout,
            row.seen.unsure_of_kind,
            foil,
            is_contrasted=described.foil is not None,
            sums_up=all(own.all() for own in checks if own is not None),
        )


def _words(wording: Wording, log_probs: np.ndarray) -> list[Word]:
    return [
        Word(
            wording.text[start:end], start, end, float(log_prob), start == end, i < wording.counted
        )
        for i, ((start, end), log_prob) in enumerate(zip(wording.spans, log_probs, strict=True))
    ]
