"""What was run, as the page and the tables' captions say it."""

from collections.abc import Mapping
from typing import Any

from modeling_reg.analysis.folder import Run


def brief(seeds: list[Run]) -> str:
    """In a few words, what a label's figures rest on."""
    run, settings = seeds[0], seeds[0].info["settings"]
    parts = [
        "human expressions"
        if settings["expressions"] == "references"
        else f"{settings['decoding']['name']} decoding",
        (run.info.get("listener") or {}).get("judges_itself") and "the speaker as its own listener",
        f"{settings['protocol']} protocol",
        settings["style"] not in (None, run.info["dataset"]) and f"style {settings['style']}",
        run.prompt and f"prompt {run.prompt}",
        run.precision != "float32" and run.precision,
        settings.get("relative_maps") and "relative maps",
        run.layers and f"layers {'+'.join(map(str, run.layers))}",
        not run.counts_end and f"without the {'closing' if run.prompt else 'end token'}",
        len(seeds) > 1 and f"mean ± SD of {len(seeds)} seeds",
    ]
    return ", ".join(part for part in parts if isinstance(part, str))


def _listener(about: Mapping[str, Any] | None) -> str:
    if not about:
        return "none"
    parts = [
        about["fingerprint"] != about["name"] and about["fingerprint"],
        about["style"] and f"style {about['style']}",
        about.get("prompt_name") and f"prompt {about['prompt_name']}",
        about.get("precision", "float32") != "float32" and about["precision"],
        about["judges_itself"] and "the speaker itself",
    ]
    return ", ".join(part for part in (about["name"], *parts) if part)


def _prompted(model: Mapping[str, Any]) -> dict[str, str]:
    if "prompt" not in model:
        return {}
    options = [f"{name}={value}" for name, value in model["processor_options"].items()]
    return {
        "Prompt": f"{model['prompt_name']}: {model['prompt']}",
        "Revision": model["revision"] or "unknown",
        "Processor options": ", ".join(options) or "none",
    }


def facts_of(run: Run) -> dict[str, str]:
    info, settings = run.info, run.info["settings"]
    decoding = [f"{key} {v}" for key, v in settings["decoding"].items() if v is not None]
    seen = run.referents.loc[run.referents["in_training"], "image_id"].nunique()
    overlap = f"{seen:,} of {run.referents['image_id'].nunique():,} images"
    return {
        "Model": f"{info['model']['name']} ({info['model']['fingerprint']})",
        **_prompted(info["model"]),
        "Precision": run.precision,
        "Data": f"{info['dataset']}: "
        + ", ".join(f"{name} ({own['referents']:,})" for name, own in info["splits"].items()),
        "Seen in training": overlap
        if info["model"]["records_training_images"]
        else "unknown: the checkpoint does not list its training images",
        "Expressions": "the dataset's sentences"
        if settings["expressions"] == "references"
        else ", ".join(decoding).removeprefix("name "),
        "Listener": _listener(info.get("listener")),
        "Style": settings["style"] or "none",
        "Protocol": settings["protocol"],
        "Partitions": ", ".join(f"{name} ({size})" for name, size in run.size_ranges().items()),
        "Layers": ", ".join(map(str, run.layers or ())) or "all",
        "End token": "counted"
        if run.counts_end
        else "left out" + ", as is final punctuation" * bool(run.prompt),
        "Parser": run.parser,
        "Signatures": " ".join(s["signature"] or "" for s in info["splits"].values()).strip()
        or "not scored",
    }
