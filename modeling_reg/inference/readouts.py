"""Finished expressions in; descriptions out, with all that was asked about their words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import Any, cast

import numpy as np
from PIL.Image import Image

from modeling_reg.attribution.batch import Batch
from modeling_reg.attribution.faithfulness import faithfulness
from modeling_reg.attribution.foil import (
    check_foil,
    check_methods,
    contrast,
    contrast_effect,
    parting,
    written_out,
)
from modeling_reg.attribution.methods import METHODS, attribute
from modeling_reg.attribution.region_effects import Effects
from modeling_reg.attribution.result import Attribution, Description, Foil, Word
from modeling_reg.attribution.sinks import account_for_sinks
from modeling_reg.core.boxes import Box, location_values
from modeling_reg.core.errors import InputError
from modeling_reg.core.layout import Grid, PartitionLayout, Span
from modeling_reg.core.thumbnails import Thumbnails
from modeling_reg.inference.flags import Case, flags_of
from modeling_reg.inference.requests import Request
from modeling_reg.inference.settings import Settings
from modeling_reg.partitions.owners import NOBODY
from modeling_reg.partitions.regions import region_mask
from modeling_reg.speakers.abilities import (
    AttentionValues,
    AttentionWeights,
    NeutralRequest,
    caching_views,
)
from modeling_reg.speakers.absence import check_item, shown_views, way_of
from modeling_reg.speakers.base import REPAINT, Encoding, Speaker
from modeling_reg.speakers.stimuli import Picture, Stimulus
from modeling_reg.text.tokenized import TokenizedText


@dataclass(frozen=True)
class Utterance:
    """One expression for one box, with the foil and the regions of its request."""

    stimulus: Stimulus
    encoding: Encoding
    sentence: TokenizedText
    foil: TokenizedText | None = None
    regions: Mapping[Any, Any] | None = None
    has_unclear_foil: bool = False  # a single word that has no one place, and was dropped


@dataclass(frozen=True)
class Reader:
    speaker: Speaker
    thumbnails: bool = False

    def check(
        self,
        request: Request,
        stimulus: Stimulus,
        settings: Settings,
        given: Sequence[TokenizedText] = (),
    ) -> TokenizedText | None:
        """Refuses a bad item, foil or region before the model runs, and gives the foil's tokens."""
        check_item(self.speaker, stimulus, settings.encoding_options)
        if request.regions and stimulus.further:
            raise InputError("`regions` are for an item of one picture. Use `partitions`.")
        for name, region in (request.regions or {}).items():
            region_mask(name, region, stimulus.referent, stimulus.picture.size)
        if request.foil is None:
            return None
        foil = self.speaker.tokenize(request.foil)
        check_methods(settings.methods)
        for sentence in given:
            check_foil(sentence, foil, self.speaker.tokenize)
        return foil

    def read(self, utterances: Sequence[Utterance], settings: Settings) -> list[Description]:
        """One teacher-forced pass, so that readouts belong to the words whatever chose them."""
        utterances, foils, contrasted = [*map(self._with_whole_foil, utterances)], [], []
        for row, utterance in enumerate(utterances):
            if (
                utterance.foil
                and (position := parting(utterance.sentence, utterance.foil)) is not None
            ):
                foils.append(replace(utterance, sentence=utterance.foil))
                contrasted.append((row, position))
        descriptions = self._attribute([*utterances, *foils], settings)
        descriptions, rivals = descriptions[: len(utterances)], descriptions[len(utterances) :]
        for utterance, description in zip(utterances, descriptions, strict=True):
            if settings.faithfulness:
                self._test_maps(utterance, description, settings.seed)
        for (row, position), rival in zip(contrasted, rivals, strict=True):
            _contrast(descriptions[row], rival, position)
        reduced: dict[Picture, Image] = {}  # the latest photograph, for its next box
        for utterance, description in zip(utterances, descriptions, strict=True):
            description.flags = flags_of(self._case(utterance, description, settings))
            if self.thumbnails:
                stimulus, picture = utterance.stimulus, utterance.stimulus.picture
                thumbnails = self.thumbnails_of(
                    stimulus, description.layout, settings, reduced.get(picture)
                )
                description.thumbnails = thumbnails.packed()
                reduced = {picture: thumbnails.photograph}
        self._add_effects(utterances, descriptions, settings)
        return descriptions

    def _with_whole_foil(self, utterance: Utterance) -> Utterance:
        if utterance.foil is None:
            return utterance
        foil = written_out(utterance.sentence, utterance.foil, self.speaker.tokenize)
        return replace(utterance, foil=foil, has_unclear_foil=foil is None)

    def thumbnails_of(
        self,
        stimulus: Stimulus,
        layout: PartitionLayout,
        settings: Settings,
        small: Image | None = None,
    ) -> Thumbnails:
        views = shown_views(self.speaker, stimulus, layout, settings.encoding_options)
        further = (picture.image for picture in stimulus.further)
        thumbnails = Thumbnails.of(
            stimulus.picture.image, views, small, further, stimulus.partitions
        )
        return replace(thumbnails, distractors=_distractor_boxes(stimulus))

    def _attribute(self, utterances: Sequence[Utterance], settings: Settings) -> list[Description]:
        if any(u.encoding.layout.shares_tokens for u in utterances) and settings.methods != (
            "shapley",
        ):
            raise InputError(
                "The place of this model's image tokens is not known, so only Shapley values can "
                "tell its regions apart. Use --method shapley, or give register_family a grid."
            )
        batch = Batch(
            self.speaker,
            [utterance.encoding for utterance in utterances],
            [utterance.sentence for utterance in utterances],
            [utterance.stimulus for utterance in utterances],
            settings.encoding_options,
            settings.coalitions,
            weights=AttentionWeights in settings.needs,
            values=AttentionValues in settings.needs,
            layers=settings.layers,
            original=settings.reads_as_the_authors,
            head_maps=settings.head_maps,
        )
        results = {method: attribute(method, batch) for method in settings.methods}
        if self.speaker.supports(NeutralRequest):
            self._find_sinks(batch, results, settings.relative_maps)
        log_probs = batch.by_word(batch.log_probs, add=True)
        for attributions in results.values():
            for attribution, word_log_probs in zip(attributions, log_probs, strict=True):
                if attribution.signed is not None:
                    attribution.baseline = word_log_probs - attribution.signed.sum(1)
        return [
            Description(
                utterance.stimulus.box if utterance.stimulus.has_box else None,
                utterance.sentence.text,
                _words(utterance.sentence, log_probs[index]),
                utterance.encoding.layout,
                utterance.encoding.visible,
                {method: attributions[index] for method, attributions in results.items()},
                question=utterance.stimulus.question,
                spans=_spans(utterance.stimulus),
                grids=_grids(utterance.stimulus),
            )
            for index, utterance in enumerate(utterances)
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
        encodings = [*map(cast(NeutralRequest, self.speaker).neutral, batch.referents)]
        empty = [self.speaker.tokenize("")] * len(encodings)
        neutral = replace(batch, encodings=encodings, sentences=empty)
        for method in mapped:
            levels = attribute(method, neutral)
            rows = zip(results[method], batch.owners, batch.encodings, strict=True)
            for result, owner, encoding in rows:
                account_for_sinks(result.decoder, levels[owner].decoder, encoding.layout, relative)

    def _test_maps(self, utterance: Utterance, description: Description, seed: int) -> None:
        key = f"{seed}{utterance.stimulus.box}"
        for attribution in description.attributions.values():
            if attribution.maps is not None:
                attribution.faithfulness = faithfulness(
                    self.speaker, utterance.encoding, utterance.sentence, attribution.maps, key
                )

    def _add_effects(
        self,
        utterances: Sequence[Utterance],
        descriptions: Sequence[Description],
        settings: Settings,
    ) -> None:
        options = replace(settings.encoding_options, attention=False, original=False)
        effects = Effects(self.speaker, options, settings.region_controls)
        pairs = zip(utterances, descriptions, strict=True)
        for _, group in groupby(pairs, lambda pair: id(pair[0].stimulus)):
            of_box, described = zip(*group, strict=True)
            first = of_box[0]
            if first.regions is None:
                continue
            sentences = [utterance.sentence for utterance in of_box]
            sentences += [
                u.foil for u, d in zip(of_box, described, strict=True) if u.foil and d.foil
            ]
            with caching_views(self.speaker):
                by_sentence = effects.of(first.stimulus, first.encoding, sentences, first.regions)
            of_foils = iter(by_sentence[len(of_box) :])
            for description, regions in zip(described, by_sentence, strict=False):
                description.regions = regions
                if description.foil:
                    for name, of_foil in next(of_foils).items():
                        contrast_effect(regions[name], of_foil, description.foil.position)

    def _case(self, utterance: Utterance, description: Description, settings: Settings) -> Case:
        checks = (attribution.sums_up for attribution in description.attributions.values())
        return Case(
            self.speaker.info,
            settings,
            utterance.sentence,
            location_values(utterance.stimulus.box, *utterance.stimulus.picture.size)[-1],
            description.hidden,
            utterance.encoding.layout,
            utterance.encoding.unsure_of_kind,
            utterance.foil,
            is_contrasted=description.foil is not None,
            has_unclear_foil=utterance.has_unclear_foil,
            sums_up=all(words.all() for words in checks if words is not None),
            reads_tokens=any(a.absence != REPAINT for a in description.attributions.values()),
            repaints=way_of(self.speaker, utterance.stimulus, settings.encoding_options) == REPAINT,
        )


def _contrast(description: Description, rival: Description, position: int) -> None:
    """The foil was read out in the same batch, and so under the same coalitions."""
    for method, attribution in description.attributions.items():
        if METHODS[method].signed:
            contrast(attribution, rival.attributions[method], position)
    description.foil = Foil(rival.expression, position, rival.words[position])


def _distractor_boxes(stimulus: Stimulus) -> tuple[Box, ...]:
    """For a figure. Malformed `objects` are refused only where a result depends on them."""
    try:
        return tuple(other.box for other in stimulus.with_distractors()[1:])
    except InputError:
        return ()


def _spans(stimulus: Stimulus) -> tuple[tuple[str, Span], ...]:
    if (partitions := stimulus.partitions) is None:
        return ()
    letters = partitions.letters.astype(int)
    runs = pairwise(np.flatnonzero(np.diff(letters, prepend=-1, append=-1)).tolist())
    return tuple((partitions.names[letters[a]], (a, b)) for a, b in runs if letters[a] != NOBODY)


def _grids(stimulus: Stimulus) -> tuple[Grid, ...]:
    if stimulus.partitions is None or (shape := stimulus.partitions.grid) is None:
        return ()
    return tuple(Grid(*shape, (0, 0, *picture.size)) for picture in stimulus.pictures)


def _words(sentence: TokenizedText, log_probs: np.ndarray) -> list[Word]:
    rows = enumerate(zip(sentence.spans, log_probs.tolist(), strict=True))
    return [
        Word(sentence.text[start:end], start, end, log_prob, start == end, i < sentence.counted)
        for i, ((start, end), log_prob) in rows
    ]
