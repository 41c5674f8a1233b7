"""The comparison of decodings and training objectives in docs/results/expressions.md.

    python benchmarks/pragmatics.py DATA RUNS          # train what RUNS lacks, and tune on val
    python benchmarks/pragmatics.py DATA RUNS --test   # then score the test splits

DATA is refcoco-mini: RefCOCO, RefCOCO+ and RefCOCOg, from docs/how-to/data.md. Every
speaker has the same frozen backbone, whose features are computed once and kept in training's cache.
"""

import argparse
import json
import logging
import subprocess
import sys
from dataclasses import astuple, dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from cached_speaker import CachedSpeaker

from dataset_scripts.distractors import distractors_of
from dataset_scripts.sources import select
from dataset_scripts.spec import DataSpec
from modeling_reg.analysis.bootstrap import Bootstrap, estimate
from modeling_reg.analysis.quality import MEASURES, accuracies, listener_columns
from modeling_reg.attribution.measures import delta
from modeling_reg.checkpoints.names import BUNDLED_LISTENER
from modeling_reg.core.images import open_image
from modeling_reg.core.outputs import atomic_file
from modeling_reg.decoding.rerank import rerank
from modeling_reg.decoding.search import search
from modeling_reg.decoding.settings import Decoding
from modeling_reg.inference.describer import Describer
from modeling_reg.inference.settings import Settings
from modeling_reg.listeners.loading import open_listener
from modeling_reg.metrics.diversity import diversity
from modeling_reg.metrics.scoring import aggregate, score
from modeling_reg.speakers.base import EncodingOptions
from modeling_reg.speakers.candidates import EncodingCache
from modeling_reg.speakers.options import SpeakerOptions
from modeling_reg.speakers.stimuli import open_stimuli

DATASETS = ("refcoco", "refcoco+")
RECIPES = Path(__file__).parents[1] / "recipes"
SOURCES = "--data {data} --data {data} --data {refcocog}"
SPEAKER = SOURCES + " --config {recipes}/bundled-small-ce.yaml"
FURTHER = (
    "--data {data} --name refcoco --name refcoco+ --from {runs}/ce --partition-dropout 0.15 "
    "--epochs 2 --objective"
)
COMPARISONS = "visual_comparison", "location_comparison"
TRAINING = {  # the options of `refexp train`
    "ce": SPEAKER,
    "comparison": f"{SPEAKER} --partitions target,location,context,{','.join(COMPARISONS)}",
    "layerwise": f"{SPEAKER} --set encoder_layers=2 --layerwise-connections",
    "mmi": f"{FURTHER} mmi",
    "slr": f"{FURTHER} slr --scst-baseline samples",
}
OTHERS = {  # the systems beside the cross-entropy speaker's decoders
    "MMI": ("mmi", Decoding()),
    "SCST": ("bundled-small", Decoding()),
    "SLR": ("slr", Decoding()),
    "SLR, rerank": ("slr", Decoding("rerank")),
    "Comparison": ("comparison", Decoding()),
    "Layer-wise": ("layerwise", Decoding()),
}
SHARES = {name: [name] for name in ("target", "location", "context")} | {"comparison": COMPARISONS}
LEAST_CIDER = 0.85  # of greedy's, on each dataset's val: the aim is 0.8, and test differs by chance
GRID = [
    *(Decoding("es", 1, lam, None, floor) for floor in (0, 0.1) for lam in (0.8, 0.7, 0.5, 0.3)),
    *(Decoding("rsa", 1, None, alpha, floor) for floor in (0, 0.1) for alpha in (1, 3, 5, 10)),
    *(Decoding("rerank", 10, lam) for lam in (0.5, 0.3, 0.1)),
]
BATCH_SIZE, MEMORY_BYTES = 32, 1 << 30


@dataclass
class Part:
    """The referents of one dataset's split that have distractors."""

    dataset: str
    split: str
    referents: list

    @classmethod
    def read(cls, data, splits):
        for name in DATASETS:
            for split, rows in select(DataSpec(str(data), name, splits)).splits.items():
                rows = [r for r in rows if distractors_of(r, r["width"], r["height"])]
                images = [open_image(row["image"]) for row in rows]
                pairs = zip(rows, images, strict=True)
                yield cls(name, split, [r | {"file": r["image"], "image": i} for r, i in pairs])

    @property
    def batches(self):
        starts = range(0, len(self.referents), BATCH_SIZE)
        return [self.referents[start : start + BATCH_SIZE] for start in starts]

    def cache_features(self, speaker):
        speaker.cache(
            candidate
            for row in self.referents
            for candidate in (row, *distractors_of(row, row["width"], row["height"]))
        )


class Study:
    def __init__(self, data, runs, splits):
        self.runs, self.parts = runs, list(Part.read(data, splits))
        self.describers, self.lists = {}, {}
        self.listener = open_listener(SpeakerOptions(BUNDLED_LISTENER))
        self.rows = pd.DataFrame(
            {"dataset": part.dataset, "image_id": row["image_id"]}
            for part in self.parts
            for row in part.referents
        )
        self.bootstrap = Bootstrap(self.rows["image_id"])
        self.images = list(self.rows.itertuples(index=False))  # the datasets share their images

    def _load(self, name):
        speaker = CachedSpeaker(self.runs / name if name in TRAINING else name)
        for part in self.parts:
            part.cache_features(speaker)
        return speaker

    def describer(self, name):
        if name not in self.describers:
            describer = self.describers[name] = Describer(self._load(name))
            describer.cache = EncodingCache(describer.speaker, MEMORY_BYTES)
        return self.describers[name]

    def hear(self, texts, spoken=True):
        """`texts` holds a list for each referent."""
        texts, hearings = iter(texts), []
        for part in self.parts:
            for batch in part.batches:
                hearings += self.listener.hear(batch, [next(texts) for _ in batch])
        return self.rows.assign(**listener_columns(hearings, spoken))

    def measure(self, expressions):
        """Draws of CIDEr and listener accuracy for each dataset, and under None for both."""
        heard, texts = self.hear([text] for text in expressions), iter(expressions)
        scores = [
            score(
                [next(texts) for _ in part.referents],
                [row["sentences"] for row in part.referents],
                dataset=part.dataset,
                split=part.split,
                meteor=False,
            )
            for part in self.parts
        ]
        items, found = pd.concat([own.items for own in scores], ignore_index=True), {}
        for name, chosen in self.subsets.items():
            statistic = partial(aggregate, items[chosen])
            found[name] = {
                "cider": self.bootstrap.apply(heard["image_id"][chosen], statistic)["cider"],
                "accuracy": accuracies(heard[chosen], self.bootstrap)["accuracy"].draws,
            }
        return found

    @cached_property
    def subsets(self):
        everything = {None: np.ones(len(self.rows), bool)}
        return everything | {name: (self.rows["dataset"] == name).to_numpy() for name in DATASETS}

    def speak(self, decoding):
        """The cross-entropy speaker's words alone."""
        describer, texts = self.describer("ce"), []
        speaker, beams, longest = describer.speaker, decoding.beams, Settings.max_new_tokens
        for part in self.parts:
            for batch in part.batches:
                stimuli = open_stimuli(batch)
                rivals = [stimulus.with_distractors() for stimulus in stimuli]
                groups = describer.cache.encode(rivals, EncodingOptions(part.dataset))
                if decoding.name == "rerank":  # every λ chooses from the same lists
                    if (key := (len(texts), beams)) not in self.lists:
                        options = {"num_beams": beams, "num_return_sequences": beams}
                        self.lists[key] = speaker.beam_search(
                            [g[0] for g in groups], longest, **options
                        )
                    found = rerank(speaker, groups, self.lists[key], decoding.lam)
                else:
                    found = search(speaker, stimuli, groups, decoding, longest)
                texts += [wording.text for wording in found]
        return texts


def train_missing(data, runs, names):
    places = {"data": data, "runs": runs, "recipes": RECIPES}
    places["refcocog"] = table if (table := data / "refcocog.jsonl").exists() else data
    for name in names:
        record = runs / name / "training.json"
        if not (record.exists() and json.loads(record.read_text(encoding="utf-8"))["finished"]):
            own = [word.format(**places) for word in TRAINING[name].split()]
            command = [sys.executable, "-m", "modeling_reg", "train", "--output", runs / name]
            subprocess.run([*command, *own], check=True)


def label(decoding):
    parts = [
        decoding.lam is not None and f"λ {decoding.lam:g}",
        decoding.rationality and f"α {decoding.rationality:g}",
        decoding.plausibility and f"plausibility {decoding.plausibility:g}",
        decoding.num_beams not in (None, 1) and f"{decoding.num_beams} beams",
    ]
    return ", ".join([decoding.name, *filter(None, parts)])


def tune(data, runs):
    """Print the grid on val; give each decoder's best setting per plausibility, best first."""
    study = Study(data, runs, ("val",))
    path = runs / f"pragmatics-val-{study.describer('ce').speaker.fingerprint}.json"
    spoken = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}

    @cache
    def result(decoding):
        key = str(astuple(decoding))
        if key not in spoken:
            spoken[key] = study.speak(decoding)
            with atomic_file(path) as scratch:
                scratch.write_text(json.dumps(spoken), encoding="utf-8")
        measured = study.measure(spoken[key])
        return {
            "accuracy": measured[None]["accuracy"][0],
            "cider": [measured[name]["cider"][0] for name in DATASETS],
            **diversity(spoken[key], study.images),
        }

    def ratios(found):
        return np.divide(found["cider"], result(Decoding())["cider"])

    print(f"val: {len(study.rows)} referents in {len(study.bootstrap.images)} images\n")
    _header("Decoding", "Accuracy", "CIDEr / greedy", "Words", "Vocabulary")
    for decoding in (Decoding(), Decoding("beam"), *GRID):
        found = result(decoding)
        _row(
            label(decoding),
            f"{found['accuracy']:.1f}",
            ", ".join(f"{ratio:.2f}" for ratio in ratios(found)),
            f"{found['mean_length']:.1f}",
            found["vocabulary_size"],
        )
    allowed = [decoding for decoding in GRID if ratios(result(decoding)).min() >= LEAST_CIDER]
    best = {}
    for decoding in sorted(allowed, key=lambda decoding: -result(decoding)["accuracy"]):
        best.setdefault((decoding.name, decoding.plausibility), decoding)
    print("\nChosen, best first:", "; ".join(map(label, best.values())))
    for (name, plausibility), decoding in best.items():
        if not plausibility and decoding != Decoding(name):
            print(f"The package's default differs: {label(Decoding(name))}")
    return list(best.values())


def shares(study, descriptions):
    """Draws of the decoder's attention shares and Δ over all words, and their chance levels."""
    names = descriptions[0].layout.names
    images = np.repeat(study.rows["image_id"], [len(d.words) for d in descriptions])
    own = np.concatenate([d.attributions["attention"].decoder.shares for d in descriptions])
    even = np.array([d.chance for d in descriptions for _ in d.words])

    def columns(values):
        sums = (values[:, np.isin(names, parts)].sum(1) for parts in SHARES.values())
        return np.column_stack([*sums, delta(values, names)])

    return [study.bootstrap.means(images, columns(values)) for values in (own, even)]


def compare(data, runs, decodings, splits):
    study = Study(data, runs, splits)
    systems = {"Cross-entropy": ("ce", Decoding())}
    defaults = map(Decoding, ("beam", "consensus", "es", "rsa", "rerank"))
    systems |= {label(decoding): ("ce", decoding) for decoding in (*defaults, *decodings)} | OTHERS
    quality, allocation, variety = {}, {}, {}
    for title, (name, decoding) in systems.items():
        settings, describer = Settings(("attention",), decoding=decoding), study.describer(name)
        descriptions = [
            description
            for part in study.parts
            for batch in part.batches
            for description in describer.describe(batch, replace(settings, style=part.dataset))
        ]
        texts = [description.expression for description in descriptions]
        quality[title], allocation[title] = study.measure(texts), shares(study, descriptions)
        variety[title] = diversity(texts, study.images)
        describer.cache.kept.clear()

    base = quality["Cross-entropy"]
    humans = study.hear((r["sentences"] for p in study.parts for r in p.referents), spoken=False)
    for name, chosen in study.subsets.items():
        images = humans["image_id"][chosen].nunique()
        print(
            f"\n{name or 'Both'}, {'+'.join(splits)}: {chosen.sum()} referents, {images} images\n"
        )
        _header("System", "CIDEr", "Ratio to first", "Listener accuracy", "Difference to first")
        for title, found in quality.items():
            own, first = found[name], base[name]
            _row(
                title,
                _cell(own["cider"]),
                "" if found is base else _cell(own["cider"] / first["cider"], ".2f"),
                _cell(own["accuracy"]),
                "" if found is base else _cell(own["accuracy"] - first["accuracy"], "+.1f"),
            )
        for measure, statistic in accuracies(humans[chosen], study.bootstrap).items():
            _row(MEASURES[measure], "", "", _cell(statistic.draws), "")

    names, first = [*SHARES, "Δ"], allocation["Cross-entropy"][0]
    print("\nAttention shares of the decoder, both datasets\n")
    _header("System", *names, "Chance")
    for title, (own, even) in allocation.items():
        chance = ", ".join(f"{value:.2f}" for value in even[0])
        _row(title, *(_cell(draws, ".2f") for draws in own.T), chance)
    print("\nTheir differences to the first\n")
    _header("System", *names)
    for title, (own, _) in list(allocation.items())[1:]:
        _row(title, *(_cell(draws, "+.3f") for draws in (own - first).T))
    print()
    _header("System", "Vocabulary", "Words", "Same as a neighbour, %")
    for title, own in variety.items():
        numbers = f"{own['mean_length']:.1f}", f"{own['same_as_neighbour']:.1f}"
        _row(title, own["vocabulary_size"], *numbers)


def _cell(draws, form=".1f"):
    numbers = ("–" if value is None else format(value, form) for value in estimate(draws))
    return "{} [{}, {}]".format(*numbers).replace("-", "−")


def _header(*cells):
    _row(*cells)
    print("|" + "---|" * len(cells))


def _row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path, help="The folder of the checkpoints.")
    parser.add_argument("--test", action="store_true", help="Score the test splits too.")
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    train_missing(options.data, options.runs, TRAINING if options.test else ["ce"])
    with torch.no_grad():
        chosen = tune(options.data, options.runs)
        if options.test:
            compare(options.data, options.runs, chosen, ("testA", "testB"))


if __name__ == "__main__":
    main()
