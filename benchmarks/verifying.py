"""What `--verify` keeps of RefCOCO's val, against its quality, as a Markdown table.

    python benchmarks/verifying.py DATA [--judge NAME] [--tuning]

DATA is refcoco-mini. The verifier was tuned on the images whose id is a multiple of 3, which
--tuning takes; the table is of the others.
"""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import typer
from naming import holds, read_split

from modeling_reg.analysis.bootstrap import Bootstrap, estimate
from modeling_reg.inference.describer import Describer
from modeling_reg.inference.models import load_speaker
from modeling_reg.inference.settings import Settings
from modeling_reg.labelling.options import VerifyOptions
from modeling_reg.labelling.verify.candidates import candidates_of
from modeling_reg.labelling.verify.verifier import Verifier
from modeling_reg.listeners.loading import open_embedding_listener, open_listener
from modeling_reg.metrics.scoring import aggregate, score
from modeling_reg.speakers.options import SpeakerOptions
from modeling_reg.speakers.stimuli import open_stimuli
from modeling_reg.text.nouns import words_for
from modeling_reg.text.phrases import Phrase

DEFAULT = VerifyOptions(verify=True)
BLIND = "`--verify`, with no category known"
WAYS = {
    "`--verify-threshold 0`": replace(DEFAULT, threshold=0),
    "`--verify`": DEFAULT,
    "`--verify-threshold 0.8`": replace(DEFAULT, threshold=0.8),
    "`--verify-threshold 0.95`": replace(DEFAULT, threshold=0.95),
    BLIND: DEFAULT,
    "`--verify --use-category`": replace(DEFAULT, use_category=True),
}


def without_categories(row):
    return row | {"category": None, "objects": [one | {"category": None} for one in row["objects"]]}


@torch.no_grad()
def speak(rows):
    """For each way, each row's expression or an empty text."""
    speaker, listener = (
        load_speaker(None),
        open_embedding_listener(DEFAULT.listener, SpeakerOptions()),
    )
    greedy = Settings(()).fitted(speaker)
    beams = replace(greedy, decoding=DEFAULT.decoding(greedy.decoding))
    said = {"Greedy, unverified": [], **{way: [] for way in WAYS}}
    for row in rows:
        (stimulus,) = open_stimuli([row])
        said["Greedy, unverified"].append(Describer(speaker).speak([stimulus], greedy)[1][0].text)
        (seen,) = speaker.encode([stimulus], beams.encoding_options)
        (candidates,) = candidates_of(speaker, [seen], beams, DEFAULT.count())
        for way, options in WAYS.items():
            own = replace(stimulus, referent=without_categories(row)) if way == BLIND else stimulus
            kept, _ = Verifier(listener, options).choose(own, candidates, seen.unsure_of_kind)
            said[way].append(kept[0][0] if kept else "")
    pairs = zip(said["Greedy, unverified"], said["`--verify`"], strict=True)
    return said | {"Greedy, on the boxes that `--verify` keeps": [a * bool(b) for a, b in pairs]}


def uses_peoples_noun(text, sentences):
    noun = Phrase.of(text).noun
    return bool(noun) and any(holds(one, words_for(noun) or [noun]) for one in sentences)


def main(data: Path, judge: str = "bundled-small", tuning: bool = False) -> None:
    rows = [row for row in read_split(data, "val") if (row["image_id"] % 3 == 0) == tuning]
    images, people = [row["image_id"] for row in rows], [row["sentences"] for row in rows]
    said, bootstrap = speak(rows), Bootstrap(images)
    second = open_listener(SpeakerOptions(judge))
    verdicts = [
        second.hear([row], [[*texts, *row["sentences"]]])[0].verdicts
        for row, texts in zip(rows, zip(*said.values(), strict=True), strict=True)
    ]

    def percent(values, kept):
        draws = 100 * bootstrap.means(images, np.where(kept, np.array(values, float), np.nan))
        return "{:.0f} [{:.0f}, {:.0f}]".format(*estimate(draws))

    print(f"{len(rows)} referents in {len(set(images))} images.\n")
    print("| | Kept, % | Right kind, % | People's noun, % | CIDEr | Found, % | Shared |")
    print("|---" * 7 + "|")
    for column, (way, texts) in enumerate(said.items()):
        kept, pairs = np.array([*map(bool, texts)]), list(zip(texts, rows, strict=True))
        kinds = [holds(text, words_for(row["category"])) for text, row in pairs]
        nouns = [*map(uses_peoples_noun, texts, people)]
        found = [own[column].correct if own[column] else np.nan for own in verdicts]
        items = score(texts, people, dataset="refcoco", split="val", meteor=False).items
        (cider,) = aggregate(items, kept[None].astype(float))["cider"]
        uses = Counter((row["image_id"], text) for text, row in pairs if text)
        cells = [
            f"{100 * kept.mean():.0f}", percent(kinds, kept), percent(nouns, kept),
            f"{cider:.1f}", percent(found, kept), str(sum(n for n in uses.values() if n > 1)),
        ]  # fmt: skip
        print(f"| {way} | {' | '.join(cells)} |")
    theirs = [[one.correct if one else np.nan for one in own[len(said) :]] for own in verdicts]
    print(f"\nOf people's sentences, {judge} finds {percent([*map(np.mean, theirs)], True)}.")


if __name__ == "__main__":
    typer.run(main)
