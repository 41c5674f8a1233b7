"""The options that say which speaker to load. Needs no torch."""

import os
import runpy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import yaml
from pydantic import SkipValidation

from modeling_reg.core import hub
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import as_stored
from modeling_reg.core.options import Option, check_device, check_options, refuse_without

PANEL = "Vision-language models"
PRECISIONS = ("float32", "bfloat16", "int8", "float16")
SERVER, SERVER_KEY = "A model behind a server", "REFEXP_SERVER_KEY"
DTYPE_KEYWORDS = ("dtype", "torch_dtype")  # transformers' names for `precision`
_DTYPES = {"float": "float32", "half": "float16"}  # torch's other names
_DEVICE_MAPS = ("auto", "balanced", "sequential", "cpu", "cuda", "mps")


def parse_processor_options(texts: Iterable[str]) -> dict[str, Any]:
    options = {}
    for text in texts:
        name, equals, value = text.partition("=")
        try:
            options[name.strip()] = yaml.safe_load(value)
        except yaml.YAMLError:
            equals = ""
        if not (equals and value.strip()):
            raise InputError(f"--processor-option {text}: write it as in do_image_splitting=false.")
    return options


def take_precision(keywords: dict[str, Any]) -> str | None:
    """Removes our keyword and transformers' two: names or torch's types. "auto" asks for none."""
    given = {key: keywords.pop(key, None) for key in ("precision", *DTYPE_KEYWORDS)}
    names = {key: str(value).removeprefix("torch.") for key, value in given.items()}
    asked = {
        key: _DTYPES.get(name, name) for key, name in names.items() if name not in ("None", "auto")
    }
    if asked.get("precision") == "int8":  # whose weights are held in float32
        asked = {key: name for key, name in asked.items() if name != "float32"}
    if len(set(asked.values())) > 1:
        both = " and ".join(f"{key}={name}" for key, name in asked.items())
        raise InputError(f"{both} contradict each other. Give one of them.")
    return next(iter(asked.values()), None)


@dataclass(frozen=True, eq=False)
class InMemory:
    """A model that is given as an object: a network, with any wrappers, or a `Speaker`."""

    model: Any
    processor: Any = None
    precision: str | None = None  # as it was asked for. None leaves the model's own
    source: str | None = None  # what `transformers.pipeline` loaded it from, if it is no user's

    @classmethod
    def taken_from(cls, keywords: dict[str, Any]) -> "InMemory | None":
        """Removes `processor`, and `model` unless it is a name."""
        processor = keywords.pop("processor", None)
        if not isinstance(keywords.get("model"), str | os.PathLike | None):
            return cls(keywords.pop("model"), processor, take_precision(dict(keywords)))
        if processor is not None:
            raise InputError(
                "processor is for a model in memory, and one that is named brings its own. Leave "
                "it out, or change it with processor_options."
            )
        return None


def processor_option(description: str, flag: str) -> Option:
    parse = parse_processor_options
    return Option(description, flag, PANEL, metavar="NAME=VALUE", parse=parse, repeats=True)


Model = Annotated[str | None, Option("Folder, Hub id or 'bundled-small'. Default: 'bundled'.")]
Device = Annotated[str | None, Option("cuda, cuda:N, mps or cpu. Default: the best found.")]
PLUGIN = Option("A Python file of yours that registers a partition or a family.", "--plugin")
_PROMPT = "views (the default), views-reversed, marked, or a template as text or a file."
_PRECISION = "Lower ones can be faster, but change some words and shares."
_REVISION = "A branch, tag or commit of the model. Any Hub id may be written as id@revision."
_PROCESSOR = "For the model's processor, e.g. do_image_splitting=false. Repeatable."


@dataclass(frozen=True)
class ServerOptions:
    server: Annotated[
        str | None,
        Option(
            "An OpenAI-compatible one that runs --model, e.g. http://localhost:8000/v1. The "
            f"photographs are sent there. Its key, if any, is read from {SERVER_KEY}.",
            panel=SERVER,
            metavar="URL",
        ),
    ] = None
    requests: Annotated[
        int, Option("How many requests run at a time.", "--server-requests", SERVER, 1, 100)
    ] = 8
    timeout: Annotated[
        float, Option("Seconds to wait for an answer.", "--server-timeout", SERVER, 0.1)
    ] = 120

    def __post_init__(self) -> None:
        check_options(self)
        refuse_without(self, "server")
        if self.server is None:
            return
        if not {"@", "?", "#"}.isdisjoint(self.server):  # messages show the address
            raise InputError(f"--server takes a plain address. Put any key in {SERVER_KEY}.")
        try:
            address = urlsplit(self.server)
            is_sound = address.hostname and address.port != 0 and self.server.isprintable()
        except ValueError:
            is_sound = False
        if not (is_sound and self.server.startswith(("http://", "https://"))):
            raise InputError("Give --server as a whole address, as in http://localhost:8000/v1.")


@dataclass(frozen=True)
class SpeakerOptions:
    """Which model to load, and how. `ModelOptions` looks for the files that they name."""

    model: Model = None
    device: Annotated[Device, SkipValidation] = None  # from Python, also a number or torch's own
    plugins: Annotated[tuple[Path, ...], PLUGIN] = ()
    prompt: Annotated[str | None, Option(_PROMPT, panel=PANEL), SkipValidation] = None
    processor_options: Annotated[
        Mapping[str, Any] | None, processor_option(_PROCESSOR, "--processor-option")
    ] = None
    precision: Annotated[str, Option(_PRECISION, choices=PRECISIONS)] = "float32"
    device_map: Annotated[
        str | None,
        Option("'auto' spreads the model over GPUs and the CPU.", panel=PANEL),
        SkipValidation,
    ] = None
    revision: Annotated[str | None, Option(_REVISION, panel=hub.PANEL)] = None
    trust_remote_code: Annotated[
        bool, Option("Run the code that the model comes with.", panel=PANEL)
    ] = False
    in_memory: InMemory | None = None  # from Python, in place of `model`
    served: ServerOptions | None = None  # where `model` runs, if not here

    def __post_init__(self) -> None:
        object.__setattr__(self, "precision", str(self.precision).removeprefix("torch."))
        if not isinstance(self.processor_options, Mapping | None):
            raise InputError('Give processor_options as in {"do_image_splitting": False}.')
        if not isinstance(self.trust_remote_code, bool):
            raise InputError("Give trust_remote_code as True or False.")
        check_options(self)
        check_device(self.device)
        if isinstance(self.device_map, str) and not self.device_map.startswith(_DEVICE_MAPS):
            raise InputError(f"Unknown --device-map '{self.device_map}'. Use auto.")
        for name in ("device_map", "revision") if self.in_memory else ():
            if getattr(self, name):
                raise InputError(
                    f"{name} cannot apply to a model in memory. Give it to from_pretrained."
                )
        if self.served:
            self._check_served()
        if self.device_map and self.device is not None:
            raise InputError("--device-map and --device both place the model. Give one of them.")

    def _check_served(self) -> None:
        if not self.model:
            raise InputError("--server needs --model: the name by which the server knows it.")
        given = [flag for flag in self.vlm_flags if flag != "--prompt"]
        if given := given + ["--revision"] * bool(self.revision):
            raise InputError(f"{given[0]} cannot reach a server. Set it there, and leave it out.")

    def beside(self, model: str | Path | None) -> "SpeakerOptions | None":
        """For another model of the command, if there is one: on this device, in this precision."""
        if model is None:
            return None
        return SpeakerOptions(str(model), self.device, precision=self.precision)

    @property
    def vlm_flags(self) -> list[str]:
        """Those that were given, of the flags that only a vision-language model follows."""
        given = {
            "--prompt": self.prompt is not None,
            "--processor-option": self.processor_options,
            "--device-map": self.device_map,
        }
        return [flag for flag, value in given.items() if value]

    def refuse_vlm_flags(self, name: str) -> None:
        if flags := self.vlm_flags:
            raise InputError(
                f"{flags[0]} is for vision-language models, and {name} is none. Leave it out."
            )


def plugin_files(paths: Iterable[Path] | None) -> list[Path]:
    files = [*map(as_stored, paths or ())]
    for path in files:
        if not path.is_file():
            raise InputError(f"--plugin {path}: there is no such file. Check the path.")
    return files


def load_plugins(paths: Iterable[Path] | None) -> None:
    """Run the user's own Python files, which call `register_partition`."""
    for path in plugin_files(paths):
        runpy.run_path(str(path))
