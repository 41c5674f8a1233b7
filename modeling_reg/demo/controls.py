"""The page's settings, and the pipeline options that they stand for."""

from collections.abc import Sequence
from typing import Any

import gradio as gr

from dataset_scripts.options import Option, options_of
from modeling_reg.attribution.methods import methods_of
from modeling_reg.decoding.settings import DECODINGS, Decoding, tuning_options
from modeling_reg.demo.service import MAX_CHARACTERS
from modeling_reg.settings import Settings
from modeling_reg.speakers.info import Ability, SpeakerInfo

OPTIONS = options_of(Settings) | tuning_options()


class Controls:
    """Draws itself into the `gr.Blocks` that is being built."""

    def __init__(self, info: SpeakerInfo, style: str | None) -> None:
        self.views, styles = info.views, info.styles
        usable = {name: own for name, own in DECODINGS.items() if not info.lacks(own.needs)}
        # A decoding's sliders, and where they start.
        self.tuning = {name: own.defaults for name, own in usable.items()}
        self.tuning["sample"] = {**self.tuning["sample"], "seed": Settings.seed}
        with gr.Row():
            method = gr.Dropdown(methods_of(info), label="Method", filterable=False, min_width=175)
            wording = gr.Dropdown(
                styles,
                value=style,
                label=OPTIONS["style"].label,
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
            hide = gr.CheckboxGroup(
                info.partitions, label=OPTIONS["hide"].label, visible=Ability.HIDING in info.has
            )
            relative = gr.Checkbox(
                label=OPTIONS["relative_maps"].label, visible=Ability.NEUTRAL in info.has
            )
            with gr.Row():
                noise = {
                    f"noise {view}": _slider(
                        OPTIONS["noise"], 0, label=f"{OPTIONS['noise'].label} {view}"
                    )
                    for view in self.views
                }
            decoding = gr.Dropdown(
                [(own.label, name) for name, own in usable.items()],
                label="Decoding",
                info="Draw distractors on the photograph for those that use them.",
                filterable=False,
            )
            tuning = {
                f"{name} {option}": _slider(
                    OPTIONS[option],
                    start,
                    visible=name == Decoding.name,
                    low=usable[name].fewest_beams * (option == "num_beams"),
                )
                for name, defaults in self.tuning.items()
                for option, start in defaults.items()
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
        choices["relative_maps"] = relative
        self.fields = {"expression": expression} | choices | noise | tuning
        changing = (choices | noise | tuning).values()
        self.triggers = [expression.submit, *(field.change for field in changing)]

    def read(self, values: Sequence[Any]) -> dict[str, Any]:
        """The `expression` and `options` of a request, from the values of `fields`."""
        given = dict(zip(self.fields, values, strict=True))
        options = {
            name: given[name] for name in ("method", "style", "hide", "decoding", "relative_maps")
        }
        options["noise"] = {view: level for view in self.views if (level := given[f"noise {view}"])}
        decoding = given["decoding"]
        options |= {option: given[f"{decoding} {option}"] for option in self.tuning[decoding]}
        return {"expression": given["expression"], "options": options}


def _slider(option: Option, start: float, low: float = 0, **props: Any) -> gr.Slider:
    low, high = max(low, option.low or 0), option.high or 10 * max(start, 1)
    high, step = option.slider or (high, 1 if isinstance(start, int) else (high - low) / 20)
    props = {"label": option.label or option.help} | props
    return gr.Slider(low, max(high, start), start, step=step, **props)
