"""What was run, as the page and the tables' captions say it."""

from modeling_reg.analysis.folder import Run
from modeling_reg.analysis.run_info import ListenerInfo, ModelInfo


def brief(seeds: list[Run]) -> str:
    """In a few words, what a label's figures rest on."""
    run, settings = seeds[0], seeds[0].info.settings
    parts = [
        f"{settings.decoding_name} decoding" if run.is_generated else "human expressions",
        run.info.is_own_listener and "the speaker as its own listener",
        f"{settings.protocol} protocol",
        settings.style not in (None, run.info.dataset) and f"style {settings.style}",
        run.prompt and f"prompt {run.prompt}",
        run.info.model.precision != "float32" and run.info.model.precision,
        settings.relative_maps and "relative maps",
        run.layers and f"layers {'+'.join(map(str, run.layers))}",
        not run.counts_end and f"without the {'closing' if run.prompt else 'end token'}",
        len(seeds) > 1 and f"mean ± SD of {len(seeds)} seeds",
    ]
    return ", ".join(part for part in parts if isinstance(part, str))


def _listener(listener: ListenerInfo | None) -> str:
    if not listener:
        return "none"
    parts = [
        listener.fingerprint != listener.name and listener.fingerprint,
        listener.style and f"style {listener.style}",
        listener.prompt_name and f"prompt {listener.prompt_name}",
        listener.precision != "float32" and listener.precision,
        listener.judges_itself and "the speaker itself",
    ]
    return ", ".join(part for part in (listener.name, *parts) if isinstance(part, str) and part)


def _prompted(model: ModelInfo) -> dict[str, str]:
    if model.prompt is None:
        return {}
    options = [f"{name}={value}" for name, value in model.processor_options.items()]
    return {
        "Prompt": f"{model.prompt_name}: {model.prompt}",
        "Revision": model.revision or "unknown",
        "Processor options": ", ".join(options) or "none",
    }


def facts_of(run: Run) -> dict[str, str]:
    info, settings = run.info, run.info.settings
    decoding = [f"{key} {v}" for key, v in settings.decoding_values.items()]
    seen = run.referents.loc[run.referents["in_training"], "image_id"].nunique()
    overlap = f"{seen:,} of {run.referents['image_id'].nunique():,} images"
    return {
        "Model": f"{info.model.name} ({info.model.fingerprint})",
        **_prompted(info.model),
        "Precision": info.model.precision,
        "Data": f"{info.dataset}: "
        + ", ".join(f"{name} ({own.referents:,})" for name, own in info.splits.items()),
        "Seen in training": overlap
        if info.model.records_training_images
        else "unknown: the checkpoint does not list its training images",
        "Expressions": ", ".join(decoding).removeprefix("name ")
        if run.is_generated
        else "the dataset's sentences",
        "Listener": _listener(info.listener),
        "Style": settings.style or "none",
        "Protocol": settings.protocol,
        "Partitions": ", ".join(f"{name} ({size})" for name, size in run.size_ranges().items()),
        "Layers": ", ".join(map(str, run.layers or ())) or "all",
        "End token": "counted"
        if run.counts_end
        else "left out" + ", as is final punctuation" * bool(run.prompt),
        "Parser": info.parser.label,
        "Signatures": " ".join(split.signature or "" for split in info.splits.values()).strip()
        or "not scored",
    }
