"""Which of a speaker's candidates are true of a box and of no other object in its picture."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import torch

from modeling_reg.core.boxes import Box, overlap
from modeling_reg.labelling.options import REASONS, VerifyOptions
from modeling_reg.labelling.verify.categories import (
    KIND_SLACK,
    RIVALS,
    beliefs_in,
    is_guessed,
    likeliest_kinds,
    renamed,
)
from modeling_reg.labelling.verify.claims import SLACK, Claim, claims_of, landmark_claim
from modeling_reg.labelling.verify.places import Places
from modeling_reg.listeners.embedding.listener import EmbeddingListener
from modeling_reg.speakers.stimuli import Stimulus
from modeling_reg.text.nouns import (
    PERSON,
    are_alike,
    is_noun,
    is_someone,
    name_of,
    true_names,
    worn_words,
)
from modeling_reg.text.phrases import Phrase, has_side_word, head_nouns
from modeling_reg.text.relations import Relation, relations_in
from modeling_reg.text.word_lists import (
    BASIC_COLOURS,
    SEX_OF,
    WORDS_OF_SEX,
)

SAME_OBJECT = 0.9  # IoU from which two boxes of one category are one object, annotated twice
TINY = 0.1  # of the target's area: people pass over another object that is smaller
MAY_BE_SOMEONE = 0.05  # the listener's probability for a person
BEYOND_DOUBT = 2  # clear leads in place, by which another object is no rival for the listener
KIN_SLACK = 4.0  # in SigLIP's logits: an object without a category is kin unless so far behind


class Candidate(NamedTuple):
    text: str
    log_prob: float


class Verification(NamedTuple):
    kept: list[tuple[str, float]]  # each with its sureness
    reason: str | None  # why there is none


class _Scene(NamedTuple):
    target: Stimulus
    kin: Sequence[Stimulus]  # the other objects that its noun alone might mean
    others: Sequence[Stimulus]  # with those
    is_named: bool  # by its class


@dataclass(frozen=True)
class Verifier:
    listener: EmbeddingListener
    options: VerifyOptions
    side_words: bool = True

    def choose(
        self, stimulus: Stimulus, candidates: Sequence[Candidate], is_unsure: bool
    ) -> Verification:
        """`is_unsure` is what the speaker says of the kind. The likeliest that pass are kept."""
        name = name_of(stimulus.referent.get("category")) if self.options.use_category else None
        ranked = sorted(candidates, key=lambda candidate: -candidate.log_prob)
        kind, belief = name, 1.0
        if name:
            phrases = [renamed(candidate.text, name) for candidate in ranked] + [Phrase((), name)]
            if is_guessed(stimulus.referent):
                (belief,) = beliefs_in([name], stimulus, self.listener)
        else:
            phrases = [Phrase.of(candidate.text) for candidate in ranked]
            odds = [math.exp(candidate.log_prob - ranked[0].log_prob) for candidate in ranked]
            kind, belief = self._kind(stimulus, phrases, odds)
            phrases = _of_the_likelier_sex(phrases, odds)
        if kind and ((is_unsure and not name) or belief < self.options.threshold or not belief):
            return Verification([], "unsure_of_kind")
        others = _others(stimulus)
        kin = self._kin(stimulus, others, kind, bool(name)) if kind else []
        scene = _Scene(stimulus, kin, others, bool(name))
        reason, kept, gists = "no_kind", [], set()
        if not kin:  # it needs no place, unless only the listener says that it is alone
            is_sure = (
                all(member.referent.get("category") for member in (stimulus, *others)) or not others
            )
            phrases = phrases * (not is_sure) + [phrase.without_places() for phrase in phrases]
        if not self.side_words:
            phrases = [p.without_places() if has_side_word(p.text) else p for p in phrases]
            phrases = [phrase for phrase in phrases if not has_side_word(phrase.text)]
        for phrase in dict.fromkeys(phrases):
            is_of_kind = phrase.noun and kind and are_alike(_kind_of(phrase.noun), kind)
            if not (is_of_kind and phrase.can_be_checked) or _gist(phrase) in gists:
                continue
            fault, sureness = self._judged(phrase, scene, belief)
            if not fault:
                kept.append((phrase.text, round(sureness, 4)))
                gists.add(_gist(phrase))
                if len(kept) == self.options.per_box:
                    break
            reason = max(reason, fault or reason, key=list(REASONS).index)
        return Verification(kept, None if kept else reason)

    def _kind(
        self, stimulus: Stimulus, phrases: Sequence[Phrase], odds: Sequence[float]
    ) -> tuple[str | None, float]:
        """The noun that the speaker believes in most, and how much; 0 if the listener objects."""
        mass: dict[str, float] = defaultdict(float)
        has_person = any(phrase.noun and is_someone(phrase.noun) for phrase in phrases)
        for phrase, weight in zip(phrases, odds, strict=True):
            if noun := phrase.noun:
                mass[PERSON if has_person and noun in worn_words() else _kind_of(noun)] += weight
        if not sum(mass.values()):
            return None, 0
        shares = {
            noun: sum(noun_mass for other, noun_mass in mass.items() if are_alike(noun, other))
            for noun in mass
        }
        kind = max(mass, key=lambda noun: (shares[noun], mass[noun]))
        belief = shares[kind] / sum(mass.values())
        if belief < self.options.threshold:
            return kind, belief
        # On a person SigLIP prefers whatever they wear or hold, so there it has little say.
        if kind == PERSON and beliefs_in([kind], stimulus, self.listener)[0] >= MAY_BE_SOMEONE:
            return kind, belief
        rivals = [noun for noun in mass if not are_alike(noun, kind)][:RIVALS]
        rivals += likeliest_kinds(stimulus, self.listener)[:1]  # all candidates may agree and err
        kind_logit, *logits = self.listener.logits([stimulus], [kind, *rivals])[:, 0].tolist()
        return kind, belief * (kind_logit >= max(logits) - KIND_SLACK)

    def _kin(
        self, stimulus: Stimulus, others: Sequence[Stimulus], kind: str, is_named: bool
    ) -> list[Stimulus]:
        """The other objects that the noun alone might mean."""
        category, area = stimulus.referent.get("category"), stimulus.box[2] * stimulus.box[3]
        kin, unknown = [], []
        for other in others:
            other_category = other.referent.get("category")
            if other.box[2] * other.box[3] < TINY * area:
                continue
            if not (category and other_category):
                unknown.append(other)
            elif other_category == category or _is_called(
                name_of(other_category) or "", kind, is_named
            ):
                kin.append(other)
        if unknown:
            first, *logits = self.listener.logits([stimulus, *unknown], [kind])[0].tolist()
            least = min(first, self.listener.config.fits_above) - KIN_SLACK
            kin += [other for other, logit in zip(unknown, logits, strict=True) if logit > least]
        return kin

    def _judged(self, phrase: Phrase, scene: _Scene, belief: float) -> tuple[str | None, float]:
        """Its fault, if it has one, and its sureness. The cheapest checks come first, since each
        new crop or caption costs a pass of a tower.
        """
        left, bare = _left_by_boxes(phrase, scene), phrase.unranked()[1]
        if left is None:
            return "not_true", 0
        claims = [*claims_of(bare, scene.is_named)]
        if left and not claims:
            return "ambiguous", 0
        if (sureness := belief * self._understood(phrase, scene)) < self.options.threshold:
            return "ambiguous", 0
        for claim in claims:
            margin, *rivals = self._margins(claim, [scene.target, *left])
            if margin < claim.least:
                return "not_true", 0
            left = [k for k, m in zip(left, rivals, strict=True) if not claim.is_false(m, margin)]
        if left:
            return "ambiguous", 0
        if not all(self._is_around(r, phrase, scene) for r in relations_in(phrase.relations)):
            return "not_true", 0
        return None, sureness

    def _is_around(self, relation: Relation, phrase: Phrase, scene: _Scene) -> bool:
        """Whether the listener finds the landmark, as it is described, on the proper side."""
        if _landmarks(relation, scene.others) and not Phrase.of(relation.landmark).looks:
            return True
        target, claim = scene.target, landmark_claim(phrase, relation.landmark)
        places = Places(*target.picture.size)
        crops = [replace(target, box=box) for box in places.around(relation.place, target.box)]
        margin, on_wrong_side = self._margins(claim, crops)
        return margin >= max(claim.least, on_wrong_side - SLACK)

    def _margins(self, claim: Claim, group: Sequence[Stimulus]) -> list[float]:
        logits = self.listener.logits(group, [*claim.captions, *claim.others])
        claimed, others = logits.split([len(claim.captions), len(claim.others)])
        return (claimed.amax(0) - others.amax(0)).tolist()

    def _understood(self, phrase: Phrase, scene: _Scene) -> float:
        """The listener's probability for the target, among those that its places leave in doubt."""
        target, places = scene.target, Places(*scene.target.picture.size)
        rivals = scene.kin if scene.is_named else scene.others
        far_behind = partial(
            places.rule_out, phrase.unranked()[1].places, target.box, by=BEYOND_DOUBT
        )
        group = [target, *(other for other in rivals if not far_behind(other.box))]
        if len(group) == 1:
            return 1.0
        (scores,), _ = self.listener.score_boxes(group, [phrase.text])
        return float(torch.tensor(scores).softmax(0)[0])


def _kind_of(noun: str) -> str:
    return PERSON if is_someone(noun) else noun


def _left_by_boxes(phrase: Phrase, scene: _Scene) -> list[Stimulus] | None:
    """The kin that its places, rank and relations do not rule out. None if one of them is false."""
    target, places = scene.target, Places(*scene.target.picture.size)
    (rank, phrase), boxes = phrase.unranked(), [other.box for other in scene.kin]
    if not places.are_true(phrase.places, target.box, boxes):
        return None
    if rank and not places.has_rank(rank, target.box, boxes):
        return None
    left = [k for k in scene.kin if not (rank or places.rule_out(phrase.places, target.box, k.box))]
    for relation in relations_in(phrase.relations):
        if not _landmarks(relation, scene.others):  # which nobody boxed
            continue
        boxed = _landmarks(relation, [target, *scene.others])
        fit, *rivals = (
            places.relation(relation.place, member.box, [b for b in boxed if b != member.box])
            for member in (target, *left)
        )
        if fit <= 0:
            return None
        left = [k for k, rival in zip(left, rivals, strict=True) if fit < 1 or rival > -1]
    return left


def _of_the_likelier_sex(phrases: Sequence[Phrase], odds: Sequence[float]) -> list[Phrase]:
    """A crop often shows two people, so the listener may confirm a guess but not reverse it."""
    sexes = [SEX_OF.get(phrase.noun or "") for phrase in phrases]
    pairs = list(zip(sexes, odds, strict=True))
    likelier = max(
        WORDS_OF_SEX, key=lambda sex: sum(weight for guess, weight in pairs if guess == sex)
    )
    return [phrase for phrase, sex in zip(phrases, sexes, strict=True) if sex in (None, likelier)]


def _others(stimulus: Stimulus) -> list[Stimulus]:
    """All other objects, of whatever category."""
    referent = stimulus.referent
    boxes = [
        other["bbox"]
        for other in referent["objects"]
        if other["category"] != referent["category"]
        or overlap(other["bbox"], stimulus.box) < SAME_OBJECT
    ]
    return replace(stimulus, referent={**referent, "distractors": boxes}).with_distractors()[1:]


def _landmarks(relation: Relation, objects: Sequence[Stimulus]) -> list[Box]:
    """The boxes of the kind that it names."""
    nouns = head_nouns(relation.landmark)
    names = [(name_of(other.referent.get("category")) or "").lower() for other in objects]
    return [
        other.box
        for other, name in zip(objects, names, strict=True)
        if name and any(_is_called(name, n, False) or n in true_names(name) for n in nouns)
    ]


def _is_called(name: str, kind: str, is_named: bool) -> bool:
    """The user's classes exclude each other, unless one is part of another's name: "bear"."""
    name, kind = name.lower(), kind.lower()
    return f" {name}".endswith(f" {kind}") or (not is_named and are_alike(name, kind))


def _gist(phrase: Phrase) -> frozenset[str]:
    """Equal for two that differ only in order, in small words or in synonyms."""
    looks = {word.replace("grey", "gray") for word in phrase.looks}
    looks -= {
        word for word in looks - {*BASIC_COLOURS} - worn_words() if is_noun(word)
    }  # "pizza slice"
    if looks.intersection(BASIC_COLOURS):
        looks -= worn_words()
    relations = {f"{place} {head_nouns(words)}" for place, words in relations_in(phrase.relations)}
    return (phrase.places - {"corner"}) | looks | relations
