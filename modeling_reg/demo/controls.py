"""The page's settings, and the pipeline options that they stand for."""

from collections.abc import Sequence
from typing import Any

import gradio as gr

from modeling_reg.attribution.result import METHOD_NAMES
from modeling_reg.decoding.settings import DEFAULTS
from modeling_reg.demo.service import MAX_BEAMS, MAX_CHARACTERS
from modeling_reg.describer import Describer

DECODING_LABELS = {
    "greedy": "Greedy",
    "beam": "Beam search",
    "sample": "Sampling",
    "es": "Emitter-suppressor (uses distractors)",
    "rsa": "Incremental RSA (uses distractors)",
    "rerank": "Reranking (uses distractors)",
}
TUNING = DEFAULTS | {"sample": {"seed": 0}}  # a decoding's sliders, and where they start


class Controls:
    """Draws itself into the `gr.Blocks` that is being built."""

    def __init__(self, describer: Describer, style: str | None) -> None:
        self.views, styles = list(describer.model.encoder.views), describer.processor.styles
        with gr.Row():
            method = gr.Dropdown(METHOD_NAMES, label="Method", filterable=False, min_width=175)
            wording = gr.Dropdown(
                styles,
                value=style,
                label="Wording",
                filterable=False,
                min_width=130,
                visible=len(styles) > 1,
            )
            expression = gr.Textbox(
                label="Score your own expression",
                placeholder="Type one and press Enter",
                max_length=MAX_CHARACTERS,
                max_lines=1,
                scale=2,
                min_width=220,
            )
        with gr.Accordion("Hide a partition, add noise, change the decoding", open=False):
            hide = gr.CheckboxGroup(describer.layout.names, label="Hide from the model")
            with gr.Row():
                noise = {
                    f"noise {view}": gr.Slider(0, 1, 0, step=0.05, label=f"Noise on the {view}")
                    for view in self.views
                }
            decoding = gr.Dropdown(
                [(DECODING_LABELS.get(name, name), name) for name in TUNING],
                label="Decoding",
                info="Draw distractors on the photograph for the last three.",
                filterable=False,
            )
            tuning = {
                f"{name} {option}": _slider(name, option)
                for name, options in TUNING.items()
                for option in options
            }
        decoding.change(
            lambda name: [gr.update(visible=key.startswith(f"{name} ")) for key in tuning],
            decoding,
            list(tuning.values()),
            queue=False,
            show_progress="hidden",
            api_visibility="private",
        )
        choices = {"method": method, "style": wording, "hide": hide, "decoding": decoding}
        self.fields = {"expression": expression} | choices | noise | tuning
        changing = (choices | noise | tuning).values()
        self.triggers = [expression.submit, *(field.change for field in changing)]

    def read(self, values: Sequence[Any]) -> dict[str, Any]:
        """The `expression` and `options` of a request, from the values of `fields`."""
        given = dict(zip(self.fields, values, strict=True))
        options = {name: given[name] for name in ("method", "style", "hide", "decoding")}
        options["noise"] = {view: level for view in self.views if (level := given[f"noise {view}"])}
        decoding = given["decoding"]
        options |= {option: given[f"{decoding} {option}"] for option in TUNING[decoding]}
        return {"expression": given["expression"], "options": options}


def _slider(decoding: str, option: str) -> gr.Slider:
    low, high, step, label = {
        "num_beams": (2 if decoding == "rerank" else 1, MAX_BEAMS, 1, "Beams"),
        "lam": (0, 1, 0.05, "λ (1 ignores distractors)"),
        "rationality": (0, 10, 0.25, "Rationality (0 ignores distractors)"),
        "plausibility": (0, 1, 0.05, "Plausibility (rules out unlikely words)"),
        "seed": (0, 100, 1, "Seed"),
    }[option]
    start = TUNING[decoding][option]
    return gr.Slider(low, max(high, start), start, step=step, label=label, visible=False)
