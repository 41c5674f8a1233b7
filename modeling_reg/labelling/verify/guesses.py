"""A class that a detector gave, checked against every kind of thing that has a name.

A detector must choose among its own classes, so its score says nothing of a thing that it never
learned: to one that knows COCO, a tiger is a sure zebra.
"""

import json
from functools import cache

from dataset_scripts.readers.column_names import SCORES
from dataset_scripts.readers.tables import column_key
from dataset_scripts.records import Referent
from modeling_reg.labelling.verify.categories import is_someone
from modeling_reg.listeners.embedding.listener import EmbeddingListener
from modeling_reg.speakers.stimuli import Stimulus
from modeling_reg.text.nouns import PERSON, kind_of, kinds

KIND_SLACK = 3.0  # in SigLIP's logits, by which another noun may suit the crop better
RIVALS = 3

# Listed kinds of which a class is true as well, since a duck is a bird.
_NARROWER = {
    "ball": "baseball, basketball, football, golf ball, soccer ball, tennis ball, volleyball",
    "bear": "polar bear, panda",
    "bed": "bunk bed",
    "bird": "chicken, cockatoo, crane, crow, duck, eagle, finch, flamingo, goose, grouse, gull, "
    "hawk, heron, hummingbird, jay, kingfisher, magpie, ostrich, owl, parrot, peacock, pelican, "
    "penguin, pheasant, pigeon, puffin, quail, robin, rooster, sandpiper, sparrow, stork, swan, "
    "toucan, turkey, vulture, woodpecker",
    "boat": "canoe, ferry, gondola, kayak, raft, sailboat, ship, speedboat, yacht",
    "cake": "cupcake",
    "car": "convertible, jeep, limousine, police car, race car, taxi",
    "chair": "armchair, high chair, rocking chair",
    "cow": "ox",
    "sandwich": "burger",
    "sheep": "ram",
    "table": "desk",
    "tie": "bow tie",
    "train": "locomotive, tram",
    "truck": "fire truck, garbage truck, tow truck",
}


def is_guessed(referent: Referent) -> bool:
    """Whether its category is a detector's: of `--detect`, or of a file that gives it a score."""
    columns = {*map(column_key, json.loads(referent.get("columns") or "{}"))}
    is_scored = not (SCORES.isdisjoint(columns) or referent.get("sentences"))
    return is_scored or "detector_score" in referent or "detectorscore" in columns


def belief_in(name: str, stimulus: Stimulus, listener: EmbeddingListener) -> float:
    """The listener's probability that the box shows a thing of that class."""
    logits = listener.kind_logits(stimulus, [kind.caption for kind in kinds()])
    if listed := _kinds_called(name):
        return float(logits.softmax(0)[listed].sum())
    # The list may have it under another word, so the words are compared with the likeliest kinds'.
    rivals = [kinds()[index].words[0] for index in logits.topk(RIVALS).indices]
    named = listener.logits([stimulus], [name, *rivals])[:, 0]
    return float((named[0] - named[1:].max() + KIND_SLACK).sigmoid())


@cache
def _kinds_called(name: str) -> list[int]:
    """Places in `kinds`. Empty for a name that the list lacks."""
    index = kind_of(PERSON if kind_of(name) is None and is_someone(name) else name)
    if index is None:
        return []
    narrower = map(kind_of, _NARROWER.get(kinds()[index].words[0], "").split(", "))
    return [index, *filter(None, narrower)]
