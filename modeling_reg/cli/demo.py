"""`refexp demo`: the app in a browser."""

import logging
from dataclasses import replace
from typing import Annotated, Any

import typer

from dataset_scripts.spec import DataSpec
from modeling_reg.cli.checks import check_data, check_detector, check_speaker
from modeling_reg.cli.options import Flags
from modeling_reg.core.errors import InputError
from modeling_reg.inference.settings import Settings
from modeling_reg.jobs.options import Listener
from modeling_reg.labelling.detect.options import DetectOptions
from modeling_reg.speakers.abilities import Prompted
from modeling_reg.speakers.options import SpeakerOptions

LOOPBACK = "127.0.0.1"


def command(
    data: Annotated[dict[str, Any], Flags(DataSpec)],
    speaker_options: SpeakerOptions,
    settings: Annotated[Settings, Flags(Settings, only=("style",))],
    detecting: DetectOptions,
    compare: Annotated[
        list[str] | None,
        typer.Option(
            "--compare",
            metavar="MODEL",
            help="A further model, to choose or to set beside --model. Repeatable.",
        ),
    ] = None,
    listener: Listener = None,
    host: Annotated[
        str, typer.Option("--host", help="0.0.0.0 lets other machines in, without a login.")
    ] = LOOPBACK,
    port: Annotated[
        int | None,
        typer.Option("--port", min=1, max=65535, help="Default: the first free one from 7860."),
    ] = None,
    browser: Annotated[bool, typer.Option("--open", help="Open the page in a browser.")] = False,
) -> None:
    """Drag a box on a photograph, and see what each word of its expression depended on.

    With --data, step through a dataset's referents. With --detect, a button finds objects.
    """
    if data and "source" not in data:
        raise InputError("The data options need a source. Add --data.")
    own, spec = speaker_options, DataSpec(**data) if data else None
    check_speaker(own, [*(compare or ()), listener])
    check_detector(detecting)
    if spec:
        check_data(spec)

    from modeling_reg.demo.app import build_demo, launch
    from modeling_reg.demo.record import Launch
    from modeling_reg.listeners.loading import named_listener
    from modeling_reg.speakers.loading import load_speaker

    # The options for vision-language models go to those that are.
    further = [replace(own, model=name, revision=None) for name in dict.fromkeys(compare or ())]
    speakers = [load_speaker(**vars(one), shared=bool(further)) for one in (own, *further)]
    speaker = speakers[0]
    if not any(isinstance(one, Prompted) for one in speakers):
        own.refuse_unfollowed(speaker.name)
    style, selection = settings.style and speaker.info.style_for(settings.style), None
    if spec:
        from dataset_scripts.sources import select

        selection = select(spec)
        style = speaker.info.style_for(style, selection.name)
    detector = None
    if detecting.detect:
        from modeling_reg.labelling.detect.detector import Detector

        detector = Detector(detecting, speaker_options.device)
    demo = build_demo(
        *speakers,
        splits=selection.splits if selection else None,
        style=style,
        detector=detector,
        listener=named_listener(listener or None, own, selection),
        started=Launch(own, spec, listener),
    )
    try:
        url = launch(demo, host, port, inbrowser=browser, quiet=True, prevent_thread_lock=True)
    except OSError:
        raise InputError(
            f"Cannot listen on {host}{f':{port}' if port else ''}. Choose another --port or --host."
        ) from None
    logging.getLogger(__name__).info("The demo is at %s (Ctrl+C stops it).", url)
    demo.block_thread()
