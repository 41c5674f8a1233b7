"""The page's settings, and the pipeline options that they stand for."""

from collections.abc import Sequence
from typing import Any

import gradio as gr

from modeling_reg.attribution.result import METHOD_NAMES
from modeling_reg.demo.service import MAX_BEAMS, MAX_CHARACTERS
from modeling_reg.describer import Describer

# A decoding's label, and the sliders that apply to it.
DECODINGS = {
    "greedy": ("Greedy", ()),
    "beam": ("Beam search", ("num_beams",)),
    "sample": ("Sampling", ("seed",)),
    "es": ("Emitter-suppressor (uses distractors)", ("lam",)),
    "rsa": ("Incremental RSA (uses distractors)", ("rationality",)),
    "rerank": ("Reranking (uses distractors)", ("num_beams", "lam")),
}


class Controls:
    """Draws itself into the `gr.Blocks` that is being built."""

    def __init__(self, describer: Describer, style: str | None) -> None:
        self.views, styles = list(describer.model.encoder.views), describer.processor.styles
        with gr.Row():
            method = gr.Dropdown(METHOD_NAMES, label="Method", filterable=False, min_width=130)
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
                [(label, name) for name, (label, _) in DECODINGS.items()],
                label="Decoding",
                info="Draw distractors on the photograph for the last three.",
                filterable=False,
            )
            tuning = {
                "num_beams": gr.Slider(2, MAX_BEAMS, 5, step=1, label="Beams"),
                "lam": gr.Slider(0, 1, 0.7, step=0.05, label="λ (1 ignores distractors)"),
                "rationality": gr.Slider(0, 5, 1, step=0.25, label="Rationality (0 ignores them)"),
                "seed": gr.Slider(0, 100, 0, step=1, label="Seed"),
            }
        for slider in tuning.values():
            slider.visible = False
        decoding.change(
            lambda name: [gr.update(visible=key in DECODINGS[name][1]) for key in tuning],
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
        names = ("method", "style", "hide", "decoding", *DECODINGS[given["decoding"]][1])
        noise = {view: level for view in self.views if (level := given[f"noise {view}"])}
        options = {name: given[name] for name in names} | {"noise": noise}
        return {"expression": given["expression"], "options": options}
