"""How firm a finding is: the same test on parts of its samples, and under the other methods."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from modeling_reg.analysis.findings import KEY, TOO_FEW, Claim, Record, direction
from modeling_reg.analysis.folder import Test, splits_of
from modeling_reg.analysis.statistic import Statistic, record
from modeling_reg.attribution.methods import METHODS

OPPOSITE = {"holds": "reversed", "reversed": "holds"}


class Part(NamedTuple):
    by: str  # position, split, effect, or which commonest word
    name: str
    where: str  # after "it reverses"
    keep: Test
    source: str  # after "most of it comes from"
    rest: Test  # the samples that are not from that source


def _is_affected(rows: pd.DataFrame) -> pd.Series:
    return ~rows["hardly_affected"].astype(bool)


_AFFECTED = Part(
    "effect",
    "words that the picture affects",
    "for the words that the picture affects",
    _is_affected,
    "words that the picture hardly affects",
    _is_affected,
)


def firmness(claim: Claim) -> tuple[Record, list[Record]]:
    """The finding with its `caveats`, and a record for each part."""
    whole = claim.seeds()
    finding, caveats, records = claim.judged(whole), [], []
    for part in () if claim.untestable else _parts(claim):
        if not (seeds := claim.seeds(lambda _, own=part: own.keep)):  # type: ignore[misc]
            caveats += [f"all of it comes from {part.source}"] * (part is _AFFECTED and bool(whole))
            continue
        own = claim.judged(seeds)
        records.append(claim.names | {"by": part.by, "part": part.name} | own)
        if finding["verdict"] not in OPPOSITE:
            caveats += [_reverses(part.where, own)] * (own["verdict"] == "reversed")
            continue
        if direction(own) == OPPOSITE[finding["verdict"]]:
            caveats.append(_reverses(part.where, own))
        rest = claim.seeds(lambda _, own=part: own.rest)  # type: ignore[misc]
        if _is_mostly_gone(whole, rest):
            caveats.append(f"most of it comes from {part.source}")
    return claim.names | finding | {"caveats": caveats}, records


def across_methods(findings: Sequence[Record]) -> list[Record]:
    """A further caveat wherever another method finds the opposite."""

    def caveats(own: Record) -> list[str]:
        return [
            _reverses(f"under {other['method']}", other)
            for other in findings
            if all(other[name] == own[name] for name in KEY if name != "method")
            and direction(other) == OPPOSITE.get(own["verdict"])
        ]

    return [own | {"caveats": own["caveats"] + caveats(own)} for own in findings]


def statement(finding: Record) -> str:
    """The verdict with its caveats, or with the reason why there can be none."""
    if reason := finding.get("reason"):
        return f"{finding['verdict']}: {reason[0].lower()}{reason[1:-1]}"
    verdict, caveats = finding["verdict"], "; ".join(finding["caveats"])
    if not caveats:
        return verdict
    return f"{verdict}, but {caveats}" if verdict in OPPOSITE else f"{verdict}; {caveats}"


def _reverses(where: str, part: Record) -> str:
    if part["verdict"] == TOO_FEW:
        return f"it seems to go the other way {where}, on few images"
    return f"it goes the other way {where}"


def _is_mostly_gone(whole: Sequence[Statistic], rest: Sequence[Statistic]) -> bool:
    """The rest keeps under half of the excess over chance, and that loss is beyond noise."""
    if len(rest) != len(whole):  # some seed has nothing else, so nothing can be compared
        return False
    excess = record(whole)["excess"]
    loss = record([own - other for own, other in zip(whole, rest, strict=True)])
    ends = loss["excess_low"], loss["excess_high"]
    return None not in ends and loss["excess"] / excess > 0.5 and min(e / excess for e in ends) > 0


def _parts(claim: Claim) -> Iterator[Part]:
    if claim.side == "decoder":
        yield from _positions(claim.finding == "head_nouns")
    splits = splits_of(claim.runs)
    yield from map(_split, splits if len(splits) > 1 else ())
    if claim.side == "decoder":
        words = [own.rows for run in claim.runs if (own := run.samples("decoder", claim.method))]
        for role in ("head", "subordinate") if claim.finding == "head_nouns" else (None,):
            yield from _commonest(pd.concat(words), role) if words else ()
        if METHODS[claim.method].signed and any(rows["hardly_affected"].any() for rows in words):
            yield _AFFECTED


def _positions(of_nouns: bool) -> Iterator[Part]:
    def first(rows: pd.DataFrame) -> pd.Series:
        # A subordinate noun is hardly ever first, so first heads are set against them all.
        return (rows["position"] == 0) | ((rows["role"] == "subordinate") & of_nouns)

    def later(rows: pd.DataFrame) -> pd.Series:
        return rows["position"] > 0

    for name, own, rest in (("first words", first, later), ("later words", later, first)):
        yield Part("position", name, f"for {name}", own, name, rest)


def _split(name: str) -> Part:
    def within(rows: pd.DataFrame) -> pd.Series:
        return rows["split"] == name

    return Part("split", name, f"in {name}", within, f"the split {name}", lambda r: ~within(r))


def _commonest(words: pd.DataFrame, role: str | None) -> Iterator[Part]:
    def spelled(rows: pd.DataFrame) -> pd.Series:
        return rows["word"].str.lower().where(rows["role"] == role if role else ~rows["is_end"])

    for word in spelled(words).mode()[:1]:

        def rest(rows: pd.DataFrame, word: str = word) -> pd.Series:
            return spelled(rows) != word

        source = f"the {role} noun “{word}”" if role else f"the word “{word}”"
        by = f"commonest {role} noun" if role else "commonest word"
        yield Part(by, f"without “{word}”", f"without {source}", rest, source, rest)
