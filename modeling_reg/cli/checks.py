"""Mistakes that show without torch, which `datasets` loads too. Each is found again later, for
callers from Python; here it is found before the wait.
"""

from collections.abc import Iterable
from pathlib import Path

from dataset_scripts.boxes import parse_format
from dataset_scripts.images.finder import check_images_place
from dataset_scripts.places import check_source
from dataset_scripts.spec import DataSpec
from modeling_reg.checkpoints.names import BUNDLED, bundle_named, check_revision, checked_model
from modeling_reg.core.options import check_device
from modeling_reg.jobs.options import JobOptions
from modeling_reg.labelling.detect.options import DetectOptions
from modeling_reg.speakers.options import SpeakerOptions, plugin_files
from modeling_reg.speakers.vlm.prompts import read_prompt


def check_data(spec: DataSpec) -> None:
    check_source(spec.source)
    check_images_place(spec.images)
    if spec.box_format:
        parse_format(spec.box_format)


def check_models(*names: str | Path | None) -> None:
    for name in filter(None, names):
        checked_model(name)


def check_speaker(options: SpeakerOptions, others: Iterable[str | None] = ()) -> None:
    """`others` are the command's further models, which may be the ones that take a prompt."""
    others = [*filter(None, others)]
    check_models(options.model, *others)
    check_revision(options.model or BUNDLED, options.revision)
    check_device(options.device)
    plugin_files(options.plugins)
    if (name := bundle_named(options.model or BUNDLED)) and not others:
        options.refuse_unfollowed(name)
    if options.prompt is not None:
        read_prompt(options.prompt)


def check_detector(options: DetectOptions) -> None:
    check_models(options.detector if options.detect else None)


def check_job(options: JobOptions) -> None:
    check_speaker(options.speaker, (options.listener, options.rerank_listener))
    check_data(options.data)
