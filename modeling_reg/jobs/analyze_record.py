"""What `refexp analyze` records of how it was run: its options and models as a `RunInfo`."""

from dataclasses import asdict
from importlib.metadata import version

from datasets import Dataset

from dataset_scripts.distractors import distractors_of
from modeling_reg import __version__
from modeling_reg.analysis.run_info import (
    ConditionInfo,
    ListenerInfo,
    ModelInfo,
    OtherOrderInfo,
    ParserInfo,
    RunInfo,
    SettingsInfo,
    recorded_source,
)
from modeling_reg.analysis.tidy import saved_name
from modeling_reg.core.private_paths import short_name
from modeling_reg.jobs.analyze_tables import (
    BatchWork,
    Describers,
)
from modeling_reg.jobs.conditions import Condition
from modeling_reg.jobs.edits import edit_name
from modeling_reg.jobs.items import Survey
from modeling_reg.jobs.job import Job
from modeling_reg.jobs.listening import about_listener
from modeling_reg.jobs.options import AnalyzeOptions
from modeling_reg.partitions.painting import DEGRADATIONS
from modeling_reg.speakers.abilities import Prompted
from modeling_reg.speakers.base import Speaker
from modeling_reg.text.language import language_of
from modeling_reg.text.roles import ROLES_VERSION


def in_other_order(speaker: Speaker, prompt: str | None = None) -> Speaker | None:
    return speaker.reordered(prompt) if isinstance(speaker, Prompted) else None


def _without_distractors(rows: Dataset) -> int:
    needed = rows.select_columns(["bbox", "category", "objects", "width", "height"])
    return sum(
        row["bbox"] is None or not distractors_of(row, row["width"], row["height"])
        for row in needed
    )


def _model_info(speaker: Speaker, job: Job) -> ModelInfo:
    is_named = not job.options.speaker.in_memory  # else its files need not be what was run
    return ModelInfo(
        name=speaker.name if is_named else f"{short_name(speaker.name)} (in memory)",
        fingerprint=job.recorded(speaker.model_fingerprint),
        speaker_fingerprint=job.recorded(speaker.fingerprint),
        training_protocol=speaker.info.training_protocol,
        partition_dropout=speaker.info.partition_dropout,
        only_repaints=speaker.info.only_repaints,
        nouns_from_attention=speaker.info.nouns_from_attention,
        records_training_images=bool(job.trained_images),
        **speaker.about(),
    )


def _condition_info(condition: Condition, describers: Describers) -> ConditionInfo:
    info = ConditionInfo(**vars(condition))
    if edit := condition.changes.get("edit"):
        info.changes["edit"] = edit_name(edit)
    if prompt := condition.changes.get("prompt"):
        info.prompt = describers[prompt].speaker.about()["prompt"]
    return info


def _settings_info(options: AnalyzeOptions, job: Job) -> SettingsInfo:
    settings = asdict(job.settings)
    for unused in ("hide", *DEGRADATIONS, "head_maps"):
        del settings[unused]
    for optional in ("absence", "coalitions"):
        if settings[optional] is None:
            del settings[optional]
    if job.reranker:
        settings["decoding"]["rerank_listener"] = job.reranker.name
    return SettingsInfo(**settings, expressions=options.expressions)


def run_info(options: AnalyzeOptions, work: BatchWork, survey: Survey) -> RunInfo:
    """Its splits and its layout are known only at the end, and are empty until then."""
    job, parser, speaker, splits = (
        work.job,
        work.parser,
        work.job.speaker,
        work.job.selection.splits,
    )
    other_order = listener = None
    if work.other_order:
        other_order = OtherOrderInfo(
            model=_model_info(work.other_order[None].speaker, job), splits={}
        )
    if job.listener:
        choosers = job.choosers if work.generated else []
        listener = ListenerInfo(**about_listener(job.listener, choosers))
    model = _model_info(speaker, job)
    sentences = (text for rows in splits.values() for texts in rows["sentences"] for text in texts)
    libraries = ("torch", "transformers", "datasets", "spacy", "numpy")
    info = RunInfo(
        dataset=job.selection.name,
        data=job.selection.fingerprint,
        source=recorded_source(options.read_data, options.output),
        model=model,
        has_orders=bool(other_order or (survey.all_have_boxes and in_other_order(speaker))),
        other_order=other_order,
        reversed_blindly=bool(
            other_order and not (options.reversed_prompt or model.reverses_safely)
        ),
        listener=listener,
        settings=_settings_info(options, job),
        conditions=[_condition_info(condition, work.describers) for condition in work.conditions],
        object_effects=options.object_effects,
        columns={title: saved_name(title) for title in job.selection.columns},
        parser=ParserInfo(
            name=options.spacy_model,
            version=parser.version if parser else None,
            language=parser.language if parser else None,
            roles=ROLES_VERSION,
        ),
        gallery=bool(work.gallery),
        versions={"refexp-partitions": __version__} | {name: version(name) for name in libraries},
        language=options.language or language_of(sentences),
        splits={},
        layout=[],
        processes=job.processes.count,
    )
    if work.itemised:
        info.kinds, info.item_prompts = dict(survey.kinds), list(survey.prompts)
    decodings = [settings.decoding for settings in (job.settings, *options.variants)]
    names = {decoding.name for decoding in decodings if decoding.uses_distractors}
    if work.generated and names:
        info.needs_distractors = " or ".join(sorted(names))
        info.without_distractors = job.processes.from_main(
            lambda: sum(map(_without_distractors, splits.values()))
        )
    return info
