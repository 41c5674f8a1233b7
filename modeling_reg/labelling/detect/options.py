"""The options of `--detect`. Needs no torch."""

from dataclasses import dataclass
from typing import Annotated

from modeling_reg.core.errors import InputError
from modeling_reg.core.options import Option, check_options, options_of

PANEL = "Detection"
DETECTOR = "facebook/detr-resnet-50"


@dataclass(frozen=True)
class DetectOptions:
    detect: Annotated[bool, Option("Find the boxes with a detector.", "--detect", PANEL)] = False
    detector: Annotated[str, Option("Its Hub id or folder.", panel=PANEL)] = DETECTOR
    threshold: Annotated[
        float, Option("The least score of a detection.", "--detect-threshold", PANEL, 0, 1)
    ] = 0.8
    classes: Annotated[
        tuple[str, ...],
        Option("Describe only this class. Repeatable. Default: all.", "--detect-class", PANEL),
    ] = ()

    def __post_init__(self) -> None:
        check_options(self)
        for name, option in options_of(DetectOptions).items():
            if not self.detect and getattr(self, name) != getattr(DetectOptions, name):
                raise InputError(f"{option.flag(name)} is for --detect. Add that, or leave it out.")
