"""Fetching RefCOCO's annotations and COCO's images from servers that sometimes fail."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import httpx2
import tenacity
from filelock import FileLock
from tqdm import tqdm

from dataset_scripts.coco_names import coco_file_name
from dataset_scripts.readers.refer import zipped_datasets
from modeling_reg.core.cache import cache_folder, digest
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import MAX_IMAGE_BYTES, is_whole_zip
from modeling_reg.core.images import verified_size

logger = logging.getLogger(__name__)

# UNC's own server is gone, and images.cocodataset.org has a certificate for another name.
_ARCHIVED = "https://web.archive.org/web/{}/https://bvisionweb1.cs.unc.edu/licheng/referit/data"
ANNOTATION_MIRRORS = {
    "refcoco": _ARCHIVED.format("20220413011718"),
    "refcoco+": _ARCHIVED.format("20220413011656"),
    "refcocog": _ARCHIVED.format("20220413012904"),
}
IMAGE_MIRROR = "https://s3.amazonaws.com/images.cocodataset.org/train2014"

RETRIES = 5  # further rounds over the mirrors
FIRST_WAIT = 0.5  # seconds before the first of them; it doubles each time
_LONGEST_ASKED_WAIT = 60  # seconds, of those that a server asks for
_WORKERS = 16
_GIVE_UP_AFTER = 32  # images in a row that failed: the server is down, so stop asking

StatedSize = tuple[int | None, int | None]


class _Failure(Exception):
    def __init__(self, reason: str, *, lasting: bool = False, wait: float = 0) -> None:
        super().__init__(reason)
        self.lasting, self.wait = lasting, wait


def images_folder() -> Path:
    return cache_folder("downloads") / "train2014"


def _client() -> httpx2.Client:
    # Byte ranges count the file's own bytes only if it is not compressed on the way.
    headers = {"Accept-Encoding": "identity"}
    return httpx2.Client(headers=headers, follow_redirects=True, timeout=30)


def _urls(mirrors: Sequence[str], file_name: str) -> list[str]:
    for mirror in mirrors:
        if not mirror.startswith(("http://", "https://")):
            raise InputError(f"The mirror {mirror} is no address. Start it with https://.")
    return [f"{mirror.rstrip('/')}/{file_name}" for mirror in mirrors]


def _transfer(client: httpx2.Client, url: str, part: Path, progress: tqdm | None) -> None:
    """Complete `part`, going on from its end if the server allows that."""
    have = part.stat().st_size if part.exists() else 0
    with client.stream("GET", url, headers={"Range": f"bytes={have}-"} if have else {}) as reply:
        status = reply.status_code
        if status == 416:  # nothing is left to send; verification decides
            return
        if status not in (200, 206):
            wait = reply.headers.get("Retry-After", "")
            lasting = status < 500 and status not in (408, 429)
            raise _Failure(
                f"HTTP {status}", lasting=lasting, wait=int(wait) if wait.isdecimal() else 0
            )
        if "text/html" in reply.headers.get("Content-Type", ""):
            raise _Failure("a web page came instead of the file")
        have = have if status == 206 else 0
        if progress is not None:
            progress.reset(have + int(reply.headers.get("Content-Length", 0)) or None)
            progress.update(have)
        with part.open("ab" if have else "wb") as file:
            for block in reply.iter_bytes():
                file.write(block)
                if file.tell() > MAX_IMAGE_BYTES:
                    raise _Failure("the file is implausibly large", lasting=True)
                if progress is not None:
                    progress.update(len(block))


def _fetch(
    client: httpx2.Client,
    urls: Sequence[str],
    target: Path,
    verify: Callable[[Path], None],
    stop: threading.Event,
    progress: tqdm | None = None,
) -> str | None:
    """`target` appears only once verified. Returns why it did not."""
    part = target.with_name(f"{target.name}.part")
    hopeful, reasons = list(urls), {}

    def try_each_mirror() -> None:
        if stop.is_set():
            raise _Failure("not tried", lasting=True)
        asked_wait = 0.0
        for url in list(hopeful):
            try:
                _transfer(client, url, part, progress)
                return verify(part)
            except (httpx2.HTTPError, httpx2.InvalidURL) as error:  # what came so far is kept
                reasons[url] = str(error) or type(error).__name__
            except _Failure as failure:
                reasons[url], asked_wait = str(failure), max(asked_wait, failure.wait)
                if failure.lasting:
                    hopeful.remove(url)
            except InputError as error:
                reasons[url] = str(error).replace(str(part), "that came").partition(". ")[0]
                part.unlink(missing_ok=True)
        listing = "; ".join(f"{url}: {reason}" for url, reason in reasons.items())
        raise _Failure(listing, lasting=not hopeful, wait=asked_wait)

    try:
        _retrying(stop)(try_each_mirror)
    except _Failure as failure:
        return str(failure)
    part.replace(target)
    return None


def _retrying(stop: threading.Event) -> tenacity.Retrying:
    def wait(state: Any) -> float:
        asked = min(state.outcome.exception().wait, _LONGEST_ASKED_WAIT)
        return max(asked, tenacity.wait_exponential(FIRST_WAIT)(state))

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda e: isinstance(e, _Failure) and not e.lasting),
        stop=tenacity.stop_after_attempt(1 + RETRIES),
        wait=wait,
        sleep=tenacity.sleep_using_event(stop),
        reraise=True,
    )


def _verify_zip(path: Path) -> None:
    if not (is_whole_zip(path) and zipped_datasets(path)):
        raise InputError("what came is not the whole official zip")


def _verify_image(stated: StatedSize, path: Path) -> None:
    size = verified_size(path.read_bytes(), str(path))
    if None not in stated and size != stated:
        raise InputError(f"the image is {size[0]}x{size[1]}, not {stated[0]}x{stated[1]}")


def fetch_annotations(name: str, mirrors: Sequence[str]) -> Path:
    """The official zip of refcoco, refcoco+ or refcocog. Given mirrors replace the default."""
    urls = _urls(mirrors or [ANNOTATION_MIRRORS[name]], f"{name}.zip")
    target = cache_folder("downloads") / digest(urls) / f"{name}.zip"
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_suffix(".lock")):
        if target.exists():
            try:
                _verify_zip(target)
                return target
            except InputError:
                target.unlink()
        with _client() as client, tqdm(desc=target.name, unit="B", unit_scale=True) as progress:
            reason = _fetch(client, urls, target, _verify_zip, threading.Event(), progress)
    if reason:
        copy = "jxu124/" + name.replace("+", "plus")
        raise InputError(
            f"{target.name} could not be downloaded ({reason}).\nRun the command again to go on, "
            f"pass --annotations-mirror, or use the Hub's copy: `refexp prepare {copy} "
            "--download-images`."
        )
    return target


def fetch_images(sizes: Mapping[int, StatedSize], mirrors: Sequence[str], skip_bad: bool) -> None:
    """Bring the train2014 images with these ids into `images_folder`, unless they are there."""
    folder = images_folder()
    folder.mkdir(parents=True, exist_ok=True)
    stop, failures, in_a_row = threading.Event(), [], 0
    with FileLock(folder.with_suffix(".lock")), _client() as client:
        missing = [number for number in sizes if not (folder / coco_file_name(number)).exists()]
        if not missing:
            return

        def fetch(number: int) -> str | None:
            name, verify = coco_file_name(number), partial(_verify_image, sizes[number])
            return _fetch(
                client, _urls(mirrors or [IMAGE_MIRROR], name), folder / name, verify, stop
            )

        logger.info(f"Downloading {len(missing):,} of {len(sizes):,} images to {folder}.")
        pool = ThreadPoolExecutor(_WORKERS)
        try:
            results = pool.map(fetch, missing)
            for reason in tqdm(results, total=len(missing), desc="Images", mininterval=1):
                in_a_row = in_a_row + 1 if reason else 0
                failures += [reason] if reason else []
                if in_a_row == _GIVE_UP_AFTER:
                    break
        finally:  # also on Ctrl-C, which must not wait for thousands of queued images
            stop.set()
            pool.shutdown(cancel_futures=True)
    if failures and (in_a_row == _GIVE_UP_AFTER or not skip_bad):
        listing = "".join(f"\n  {reason}" for reason in failures[:5])
        raise InputError(
            f"{len(failures):,} of {len(missing):,} images could not be downloaded:{listing}\n"
            "The others are kept, so run the command again to go on. Or pass --images-mirror, "
            "--images with a copy of COCO, or --skip-bad."
        )
