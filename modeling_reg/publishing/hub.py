"""One repository on the Hugging Face Hub, and replacing its files in a single commit."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx2
from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled, RepositoryNotFoundError
from huggingface_hub.utils import validate_repo_id

from modeling_reg.core.errors import InputError
from modeling_reg.core.hub import access

ATTRIBUTES = ".gitattributes"  # the Hub's own file
LOG_IN = "Run `hf auth login`, or set HF_TOKEN, with a token that may write there."
HOST_ELSEWHERE = (
    "To host the demo elsewhere, write its folder with `refexp publish space --dry-run --output "
    "DIR`, and there run `pip install -r requirements.txt` and `python app.py`."
)


def check_repository_name(name: str, flag: str) -> None:
    try:
        validate_repo_id(name)
        _owner, _name = name.split("/")
    except ValueError:
        raise InputError(
            f"{flag} {name}: give USER/NAME, in letters, digits, '-', '_' and '.'."
        ) from None


class Repository:
    """The Hub is the one that HF_ENDPOINT names, if that is set."""

    def __init__(self, name: str, kind: str) -> None:
        self.name, self.kind, self.api = name, kind, HfApi(token=access().token)

    def check(self, private: bool | None, overwrite: bool, flag: str = "--repo") -> None:
        """Refuse, before any work, what would expose or replace something unasked."""
        if not isinstance(access().token, str) and get_token() is None:
            raise InputError(f"Publishing {self.name} needs a Hugging Face account. {LOG_IN}")
        with self._explained():
            try:
                info: Any = self.api.repo_info(self.name, repo_type=self.kind)
            except RepositoryNotFoundError:
                return
        self._refuse_public(info, private, flag)
        # What the Hub puts into a new repository, such as one whose first upload broke off.
        initial = {ATTRIBUTES, "README.md"} if self.kind == "space" else {ATTRIBUTES}
        if not overwrite and {file.rfilename for file in info.siblings or ()} - initial:
            raise InputError(
                f"{self.name} already holds files. Choose another {flag}, or pass --overwrite "
                "to replace those of the same names; its history keeps the old ones."
            )

    def _refuse_public(self, info: Any, private: bool | None, flag: str = "--repo") -> None:
        if private and not info.private:
            anyway = " If anyone may have the photographs, pass --public."
            raise InputError(
                f"{self.name} exists and is public, so it would not be private. Make it private "
                f"in its settings, or choose another {flag}.{anyway * (self.kind == 'dataset')}"
            )

    def upload(
        self, files: Mapping[str, Path], private: bool | None, ours: re.Pattern[str] | None
    ) -> str:
        """Gives the address, and who can see it. Of the repository's other files, those that match
        `ours` are deleted.
        """
        with self._explained():
            url = self.api.create_repo(
                self.name,
                repo_type=self.kind,
                private=private,  # None respects an organisation's default
                exist_ok=True,
                space_sdk="gradio" if self.kind == "space" else None,
            )
            info: Any = self.api.repo_info(self.name, repo_type=self.kind)
        self._refuse_public(info, private)  # it may have been made since `check`
        with self._explained():
            others = {file.rfilename for file in info.siblings or ()} - set(files)
            stale = filter(ours.fullmatch, others) if ours else ()
            changes: list[Any] = [CommitOperationDelete(name) for name in sorted(stale)]
            changes += [CommitOperationAdd(name, file) for name, file in files.items()]
            message = "Publish with refexp-partitions"
            self.api.create_commit(self.name, changes, commit_message=message, repo_type=self.kind)
        return f"{url} ({'private' if info.private else 'public'})"

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (HfHubHTTPError, OfflineModeIsEnabled, httpx2.HTTPError, ValueError) as error:
            remedy = "Check the connection, and run the same command again."
            status = error.response.status_code if isinstance(error, HfHubHTTPError) else None
            if status in (401, 403):
                remedy = LOG_IN
            elif status == 402:
                remedy = f"The Hub asks for a paid plan. {HOST_ELSEWHERE * (self.kind == 'space')}"
            elif isinstance(error, ValueError) and "README.md" in str(error):
                remedy = "Mend the card or --license, and run the command again."
            reason = " ".join(str(error).split())
            raise InputError(f"Could not publish {self.name}: {reason}\n{remedy}") from error
