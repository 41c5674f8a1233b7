"""`analyze` from Python: the command's options, as keywords."""

import difflib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_origin

from dataset_scripts.sources import source_text
from dataset_scripts.spec import DataSpec
from modeling_reg.analysis.saved import Analysis, load_analysis
from modeling_reg.core.errors import InputError
from modeling_reg.core.hub import HubAccess
from modeling_reg.core.options import check_options, hints_of, options_of, split_hint
from modeling_reg.decoding.settings import Decoding
from modeling_reg.inference.settings import Settings
from modeling_reg.jobs.analyze_options import AnalyzeOptions, run_analysis
from modeling_reg.jobs.conditions import listed, noise_texts
from modeling_reg.jobs.options import JobOptions
from modeling_reg.speakers.options import SpeakerOptions

# Where two have an option of one name, the later one gets it.
_OWNERS = (Decoding, Settings, SpeakerOptions, JobOptions, DataSpec, AnalyzeOptions)


def analyze(data: Any, *, output: str | os.PathLike[str], **options: Any) -> Analysis | None:
    """`refexp analyze`. A keyword is a flag's name, and takes a list where the flag repeats.

    Of several processes, all but the main one get None.
    """
    hub, given = HubAccess.taken_from(options), _by_owner(options)
    source = source_text(data, given[DataSpec].get("splits", ()), given[DataSpec].get("limit"))
    spec = DataSpec(source, **given[DataSpec])
    check_options(spec)
    job = JobOptions(spec, SpeakerOptions(**given[SpeakerOptions]), **given[JobOptions])
    check_options(job)
    settings = Settings(decoding=Decoding(**given[Decoding]), **given[Settings])
    folder = Path(output).expanduser()
    with hub.applied():
        summary = run_analysis(job, folder, settings, AnalyzeOptions(**given[AnalyzeOptions]))
    return load_analysis(folder) if summary else None


def _by_owner(options: Mapping[str, Any]) -> dict[type, dict[str, Any]]:
    known = {
        spelling: (owner, name)
        for owner in _OWNERS
        for name, option in options_of(owner).items()
        for spelling in (name, option.flag(name).partition("/")[0][2:].replace("-", "_"))
        if name != "source"
    } | {"conditions": (AnalyzeOptions, "condition")}
    given: dict[type, dict[str, Any]] = {owner: {} for owner in _OWNERS}
    for keyword, value in options.items():
        if keyword not in known:
            meant = difflib.get_close_matches(keyword, known, 1)
            remedy = f"Did you mean {meant[0]}?" if meant else "See `refexp analyze --help`."
            raise InputError(f"Unknown option {keyword}. {remedy}")
        owner, name = known[keyword]
        if name in given[owner]:
            raise InputError(f"{keyword} is given twice, under two names. Give one.")
        if value is not None:
            given[owner][name] = _as_flag(name, split_hint(hints_of(owner)[name])[0], value)
    return given


def _as_flag(name: str, kind: Any, value: Any) -> Any:
    if name == "noise" and isinstance(value, Mapping):
        value = noise_texts(value)
    if name == "hide":  # names in an inner list are hidden together
        value = [",".join(map(str, listed(own))) for own in listed(value)]
    if name == "plugins":
        value = [Path(own) for own in listed(value)]
    if get_origin(kind) is tuple or name == "layers":
        return tuple(listed(value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value
