"""A dataset on the Hugging Face Hub, as a local folder."""

import re
from pathlib import Path

from modeling_reg.model.errors import InputError


def is_hub_id(text: str) -> bool:
    """Whether a name that is no local path could be one. A mistyped path should not go online."""
    match = re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*", text, re.ASCII)
    is_file = re.search(r"\.(csv|tsv|json|jsonl|gz|parquet|zip|txt|p|ya?ml)$", text, re.I)
    return bool(match and not is_file and not Path(match[1]).exists())


def snapshot(repository: str, patterns: list[str] | None) -> Path:
    """The newest revision's matching files; without a network, those that were fetched before."""
    import httpx2
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(repository, repo_type="dataset", allow_patterns=patterns))
    except (OSError, ValueError, httpx2.HTTPError) as error:
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise InputError(
            f"{repository} is no file or folder here, and fetching it from the Hugging Face Hub "
            f"failed: {reason}\nCheck the name and the connection; a private or gated dataset "
            "needs `hf auth login`."
        ) from None
