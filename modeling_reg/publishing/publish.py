"""`refexp publish`: gather a repository's files, then list them, save them or upload them."""

import logging
import re
import shutil
import tempfile
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Literal

from huggingface_hub import RepoCard

import dataset_scripts
import modeling_reg
from dataset_scripts.prepare.parquet import SHARD
from dataset_scripts.readers.cards import CARD, MANIFEST, card_configs, card_header, read_manifest
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import as_stored
from modeling_reg.core.hub import on_hub
from modeling_reg.core.outputs import output_folder, refuse_existing
from modeling_reg.publishing.hub import Repository, check_repository_name
from modeling_reg.publishing.private_details import clean_tables, remove_paths

logger = logging.getLogger(__name__)


RepoType = Literal["model", "dataset", "space"]
Files = dict[str, Path]  # a name in the repository, and the file that goes there

# Files that an earlier version has and this one lacks. A stale shard would be read as more rows.
_STALE = {
    "model": None,
    "dataset": SHARD,
    "space": re.compile(r"(modeling_reg|dataset_scripts|model)/.+|plugins/\d\d_.+\.py"),
}

DISTRIBUTION = "refexp-partitions"

SPACE_FILES = Path(__file__).with_name("space-files")  # the repository's `space/` links to these


def publish(
    kind: RepoType,
    source: str | None,
    repo: str | None,
    *,
    private: bool | None = None,
    licence: str | None = None,
    plugins: Sequence[Path] = (),
    output: Path | None = None,
    dry_run: bool = False,
    overwrite: bool = False,
) -> dict[str, int]:
    """The size of each file. `source` is a prepared folder, or a model: None is the bundled one.

    Where `private` is None, a dataset is private, and the Hub decides for a model or a Space.
    """
    if private is None and kind == "dataset":
        private = True
    _check(kind, repo, plugins, output, dry_run)
    repository = Repository(repo, kind) if repo and not dry_run else None
    if repository:
        repository.check(private, overwrite)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        files = _gather(kind, source, plugins, folder)
        complete_card(folder / CARD, repo, licence)
        if output:
            with output_folder(output, False, lambda _: ()) as copy:
                for name, file in files.items():
                    (copy / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, copy / name)
            logger.info("Wrote %s", output)
        if repository:
            logger.info("Published at %s", repository.upload(files, private, _STALE[kind]))
        return {name: file.stat().st_size for name, file in files.items()}


def _check(
    kind: RepoType, repo: str | None, plugins: Sequence[Path], output: Path | None, dry_run: bool
) -> None:
    if repo is None and not dry_run:
        raise InputError("Say where to publish with --repo USER/NAME, or pass --dry-run.")
    if repo is not None:
        check_repository_name(repo, "--repo")
    if plugins and kind != "space":
        raise InputError(f"Only a Space runs plug-ins. Leave --plugin out for a {kind}.")
    if output:
        refuse_existing(output, False, lambda _: ())


def _gather(kind: RepoType, source: str | None, plugins: Sequence[Path], folder: Path) -> Files:
    """The card is always in `folder`. Tables, which are large, are there only if they changed."""
    files = {}
    if kind == "dataset":
        files = _dataset_files(source)
        shutil.copyfile(files[CARD], folder / CARD)
        clean_tables({n: file for n, file in files.items() if n not in (CARD, MANIFEST)}, folder)
    elif kind == "model":
        _write_model(source, folder, takes_adapter=True)
    else:
        write_space(folder, plugins)
        if source is not None:
            _write_model(source, folder / "model")
            remove_paths(folder / "model")
    remove_paths(folder)
    files |= {f.relative_to(folder).as_posix(): f for f in folder.rglob("*") if f.is_file()}
    return dict(sorted(files.items()))


def _write_model(source: str | None, folder: Path, takes_adapter: bool = False) -> None:
    """Loading and saving checks the weights, and leaves logs and optimiser states behind."""
    from transformers.utils import cached_file

    from modeling_reg.checkpoints.adapters import Adapter, adapter_config
    from modeling_reg.checkpoints.bundle import locate
    from modeling_reg.checkpoints.cards import TrainingSummary, model_card
    from modeling_reg.checkpoints.loading import load_checkpoint
    from modeling_reg.checkpoints.provenance import read_training_images
    from modeling_reg.checkpoints.saving import save_checkpoint

    name = locate(source)
    if (saved := adapter_config(name)) and takes_adapter:
        adapter = Adapter.read(name, saved)
        adapter.check_publishable()
        adapter.copy_to(folder)
        return
    model, processor = load_checkpoint(name)
    repository, hub_keywords = on_hub(name)
    card_file = cached_file(
        repository, CARD, **hub_keywords, _raise_exceptions_for_missing_entries=False
    )
    card = Path(card_file).read_text(encoding="utf-8-sig") if card_file else ""
    card = card if card.strip() else model_card(model, TrainingSummary("Not recorded."))
    save_checkpoint(folder, model, processor, card, read_training_images(name))


def _dataset_files(source: str | None) -> Files:
    folder = as_stored(source or "")
    if source is None or not read_manifest(folder) or not card_configs(folder):
        raise InputError(
            f"{source or 'Nothing'} was given, which is no prepared dataset. "
            "Give the --output folder of `refexp prepare`."
        )
    files = [folder / CARD, folder / MANIFEST]
    for patterns in card_configs(folder).values():
        for _, pattern in patterns:
            leaves = Path(pattern).is_absolute() or ".." in Path(pattern).parts
            tables = [] if leaves else [file for file in folder.glob(pattern) if file.is_file()]
            counts = {file.stem.rpartition("-of-")[2] for file in tables if "-of-" in file.stem}
            if not tables or counts - {f"{len(tables):05d}"}:
                raise InputError(f"{folder} lacks tables {pattern}. Run `refexp prepare` again.")
            files += tables
    return {file.relative_to(folder).as_posix(): file for file in files}


def complete_card(path: Path, repo: str | None, licence: str | None) -> None:
    text = path.read_text(encoding="utf-8-sig")
    if repo:
        text = text.replace("FOLDER_OR_HUB_ID", repo).replace("folder_or_hub_id", f'"{repo}"')
    if licence:
        card_header(path)  # within our limits, which the Hub's reader lacks
        card = RepoCard(text)
        card.data["license"] = licence
        text = str(card)
    path.write_text(text, encoding="utf-8", newline="\n")


def write_space(folder: Path, plugins: Sequence[Path] = ()) -> None:
    """A Space that runs as it is. It carries this package's code, which no index provides."""
    distribution = metadata.distribution(DISTRIBUTION)
    needed = [line for line in distribution.requires or () if "extra ==" not in line]
    card = (SPACE_FILES / "README.md").read_text(encoding="utf-8")
    texts = {
        "app.py": (SPACE_FILES / "app.py").read_text(encoding="utf-8"),
        "README.md": re.sub("(?<=sdk_version: ).*", metadata.version("gradio"), card),
        "requirements.txt": "".join(f"{line}\n" for line in needed),
    }
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8", newline="\n")
    for file in distribution.files or ():
        if file.name == "LICENSE":
            (folder / file.name).write_bytes(file.read_binary())
    for package in (modeling_reg, dataset_scripts):
        litter = shutil.ignore_patterns("__pycache__", ".*")
        shutil.copytree(package.__path__[0], folder / package.__name__, ignore=litter)
    for index, plugin in enumerate(plugins):
        if not plugin.is_file():
            raise InputError(f"--plugin {plugin}: there is no such file. Check the path.")
        (folder / "plugins").mkdir(exist_ok=True)
        shutil.copyfile(plugin, folder / "plugins" / f"{index:02d}_{plugin.stem}.py")
