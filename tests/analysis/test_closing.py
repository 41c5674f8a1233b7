"""A prompted model's final punctuation and end token count in no figure."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
from pytest import approx

from modeling_reg.analysis.comparison import name_runs
from modeling_reg.analysis.folder import open_run
from modeling_reg.analysis.summary import summarise
from tests.analysis.handmade import Said, described, one, save_run


def test_words_that_do_not_count_are_saved_and_left_out(tmp_path):
    item = described(0, [Said("Yes", [0.8, 0, 0.2]), Said(".", [0, 0, 1]), Said("", [0, 0, 1])])
    words = item.descriptions[0].words
    words[1:] = [replace(word, log_prob=-20, is_counted=False) for word in words[1:]]
    groups = {"run": [save_run(tmp_path, [item])]}
    delta = one(summarise(groups), "shares", group="decoder", measure="delta")
    assert (delta["value"], delta["samples"]) == (approx(0.6), 1)
    assert name_runs(groups)[0].confidence[0] == approx(np.exp(-1))
    assert pd.read_parquet(tmp_path / "words.parquet")["is_counted"].tolist() == [
        True,
        False,
        False,
    ]


def test_the_closing_is_found_in_an_earlier_releases_folder(refexp, thaw, tmp_path):
    folder = thaw("bac094a") / "prompted"
    words = pd.read_parquet(folder / "words.parquet")
    stop = words.index[words["is_end"]][0] - 1
    words.loc[[0, stop], "word"] = "."  # only the last of these closes a sentence
    words.to_parquet(folder / "words.parquet")
    counted = words[~words["is_end"]].drop(stop)

    assert refexp("report", f"run={folder}", "--output", tmp_path / "out").status == 0
    summary = json.loads((tmp_path / "out/summary.json").read_bytes())
    share = one(summary, "shares", label="run", group="decoder", measure="share_target")
    assert (share["value"], share["samples"]) == (
        approx(counted["share_target"].mean()),
        len(counted),
    )
    sums = counted.groupby(["referent", "sentence"])["log_prob"].sum().groupby("referent").mean()
    assert open_run(folder).referents["log_prob"].tolist() == approx(sums.tolist())
