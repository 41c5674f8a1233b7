"""A report's runs one by one, each under a name, with their objects numbered alike."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from modeling_reg.analysis.comparison import object_numbers
from modeling_reg.analysis.folder import Run, Samples, View
from modeling_reg.analysis.summary import Groups


@dataclass(frozen=True)
class Member:
    label: str
    name: str  # its label, and its number if that has several seeds
    run: Run
    is_first_seed: bool
    objects: pd.Series  # each referent's object, by a number that all runs give it

    @property
    def words(self) -> Samples:
        """Under its first method; they are the same under all."""
        words = self.run.samples("decoder", self.run.methods[0])
        assert words
        return words

    @cached_property
    def confidence(self) -> pd.Series:
        """Each referent's, as `refexp generate` defines it: always with the end token."""
        words = replace(self, run=replace(self.run, view=View())).words
        return np.exp(words.rows.groupby("referent")["log_prob"].mean().astype(float))


def cast_of(groups: Groups) -> list[Member]:
    named = [
        (label, label + f" #{number}" * (len(runs) > 1), run, number == 1)
        for label, runs in groups.items()
        for number, run in enumerate(runs, 1)
    ]
    numbers = object_numbers([run for *_, run, _ in named])
    return [Member(*own, objects) for own, objects in zip(named, numbers, strict=True)]
