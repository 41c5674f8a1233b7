"""`refexp demo`: the app in a browser."""

import logging
from typing import Annotated

import typer

from modeling_reg.cli import options
from modeling_reg.model.errors import InputError

LOOPBACK = "127.0.0.1"


def command(
    data: Annotated[
        str | None,
        typer.Option(
            "--data",
            help="Referents to step through, from any source.",
            rich_help_panel=options.DATA,
        ),
    ] = None,
    name: options.Name = None,
    split: options.Splits = None,
    images: options.Images = None,
    split_by: options.SplitBy = None,
    box_format: options.BoxFormat = None,
    skip_bad: options.SkipBad = False,
    limit: options.Limit = None,
    model: options.Model = None,
    style: options.Style = None,
    device: options.Device = None,
    plugin: options.Plugins = None,
    host: Annotated[
        str, typer.Option("--host", help="0.0.0.0 lets other machines in, without a login.")
    ] = LOOPBACK,
    port: Annotated[
        int | None,
        typer.Option("--port", min=1, max=65535, help="Default: the first free one from 7860."),
    ] = None,
    browser: Annotated[bool, typer.Option("--open", help="Open the page in a browser.")] = False,
) -> None:
    """Drag a box on a photograph, and see where each word of its expression came from."""
    from modeling_reg.demo.app import build_demo, launch
    from modeling_reg.describer import Describer
    from modeling_reg.model.extra_partitions import load_plugins

    if data is None and (name or split or images or split_by or box_format or skip_bad or limit):
        raise InputError("The data options need a source. Add --data.")
    load_plugins(plugin)
    describer = Describer.load(model, device)
    style, splits = style and describer.style_for(style), None
    if data is not None:
        from dataset_scripts.sources import select
        from dataset_scripts.spec import DataSpec

        spec = DataSpec(
            data, name, tuple(split or ()), images, split_by, box_format, skip_bad, limit
        )
        selection = select(spec)
        style, splits = describer.style_for(style, selection.name), selection.splits
    demo = build_demo(describer, splits, style)
    try:
        url = launch(demo, host, port, inbrowser=browser, quiet=True, prevent_thread_lock=True)
    except OSError:
        raise InputError(
            f"Cannot listen on {host}{f':{port}' if port else ''}. Choose another --port or --host."
        ) from None
    logging.getLogger(__name__).info("The demo is at %s (Ctrl+C stops it).", url)
    demo.block_thread()
