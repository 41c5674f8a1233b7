import hashlib
import io
import json
import logging
import pickle
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
from huggingface_hub import constants
from PIL import Image

from dataset_scripts.prepare import download
from dataset_scripts.sources import select
from dataset_scripts.spec import DataSpec

CLOSED_PORT = "http://127.0.0.1:9"


@pytest.fixture(autouse=True)
def isolated(tmp_path_factory, monkeypatch, caplog):
    """Each test has an empty cache, and no default address leads off this machine."""
    monkeypatch.setenv("REFEXP_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    for variable in ("REFEXP_ANNOTATIONS_MIRROR", "REFEXP_IMAGES_MIRROR"):
        monkeypatch.delenv(variable, raising=False)
    mirrors = dict.fromkeys(download.ANNOTATION_MIRRORS, CLOSED_PORT)
    monkeypatch.setattr(download, "ANNOTATION_MIRRORS", mirrors)
    monkeypatch.setattr(download, "IMAGE_MIRROR", CLOSED_PORT)
    monkeypatch.setattr(download, "RETRIES", 4)
    monkeypatch.setattr(download, "FIRST_WAIT", 0)
    monkeypatch.setattr(constants, "ENDPOINT", CLOSED_PORT)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path_factory.mktemp("hub")))
    caplog.set_level(logging.INFO, "dataset_scripts")


@pytest.fixture(scope="session")
def photo():
    """JPEG bytes of seeded noise, 200 by 100 unless told; also saved if given a path."""

    def make(path=None, size=(200, 100), seed=0, kind="JPEG", **options):
        pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)
        buffer = io.BytesIO()
        Image.fromarray(pixels).save(buffer, kind, **options)
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(buffer.getvalue())
        return buffer.getvalue()

    return make


@pytest.fixture(scope="session")
def read():
    """The rows of every split of a source, each with its split's name."""

    def rows(source, need_images=True, **options):
        selection = select(DataSpec(str(source), **options), need_images=need_images, default="all")
        return [row | {"split": name} for name, part in selection.splits.items() for row in part]

    return rows


@pytest.fixture
def table(tmp_path, photo):
    """Write text, bytes or JSON Lines beside the images a.jpg and b.jpg."""
    photo(tmp_path / "a.jpg"), photo(tmp_path / "b.jpg", seed=1)

    def write(content, name="boxes.csv"):
        if isinstance(content, list):
            content, name = "".join(json.dumps(row) + "\n" for row in content), "boxes.jsonl"
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def official(tmp_path, photo):
    """The `refer` layout: refcoco and refcoco+ over images 1 to 4, one for each split."""
    root = tmp_path / "refer data"
    images, annotations, refs = [], [], []
    for number, split in enumerate(("train", "val", "testA", "testB"), 1):
        name = f"COCO_train2014_{number:012d}.jpg"
        photo(root / "images" / "train2014" / name, seed=number)
        images.append({"id": number, "file_name": name, "width": 200, "height": 100})
        for slot, (box, crowd) in enumerate(
            [([10, 20, 50, 40], 0), ([120.5, 5, 70, 90], 0), ([0, 0, 200, 100], 1)]
        ):
            ids = {"id": 10 * number + slot, "image_id": number, "category_id": 18}
            annotations.append(ids | {"bbox": box, "iscrowd": crowd, "segmentation": [[1, 2, 3]]})
        for slot, side in enumerate(("left", "right")):
            refs.append(
                {
                    "ref_id": 100 + len(refs),
                    "ann_id": 10 * number + slot,
                    "image_id": number,
                    "file_name": name.replace(".jpg", f"_{slot}.jpg"),
                    "split": split,
                    "sentences": [{"raw": f"{side} Dog!", "sent": f"{side} dog", "tokens": []}],
                }
            )
    categories = [{"id": 18, "name": "dog"}]
    instances = {"images": images, "annotations": annotations, "categories": categories}
    for name, kept in (("refcoco", refs), ("refcoco+", refs[::2])):
        (root / name).mkdir()
        (root / name / "instances.json").write_text(json.dumps(instances))
        (root / name / "refs(unc).p").write_bytes(pickle.dumps(kept, protocol=2))
    return root


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        self.server.requests.append((path, self.headers.get("Range")))
        self.server.tokens.add(self.headers.get("Authorization"))
        faults = self.server.faults.get(path)
        fault = faults.pop(0) if faults else None
        body, headers = self.server.files.get(path), dict(self.server.headers.get(path, {}))
        status = 200
        if fault == "503" or body is None:
            status, body = (503 if fault else 404), b"no"
        elif fault in ("html", "html as the file"):
            body = b"<html>Please try later</html>"
            headers["Content-Type"] = "text/html" if fault == "html" else "image/jpeg"
        elif self.headers.get("Range") and fault != "no ranges":
            first, last = self.headers["Range"][6:].split("-")
            status, body = 206, body[int(first) : int(last) + 1 if last else None]
        if fault == "half, as if whole":
            body = body[: len(body) // 2]
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.server.sent += len(body)
            self.wfile.write(body[: len(body) // 2] if fault == "half" else body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64


@pytest.fixture
def server():
    """Serves `files` on loopback, after answering with each of a path's `faults` in turn."""
    with Server(("127.0.0.1", 0), Handler) as running:
        running.files, running.faults, running.headers, running.requests = {}, {}, {}, []
        running.tokens, running.sent = set(), 0
        running.url = f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


@pytest.fixture
def push(server, monkeypatch):
    """Serve a folder as a new revision of a dataset."""
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)

    def serve(folder, repository, revision="main"):
        files = {
            path.relative_to(folder).as_posix(): path.read_bytes()
            for path in folder.rglob("*")
            if path.is_file()
        }
        commit, tree = hashlib.sha1(b"".join(files.values())).hexdigest(), []
        for name, data in files.items():
            blob = hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()
            tree.append({"type": "file", "path": name, "size": len(data), "oid": blob})
            path = f"/datasets/{repository}/resolve/{commit}/{name}"
            server.files[path] = data
            server.headers[path] = {"ETag": f'"{blob}"', "X-Repo-Commit": commit}
        api = f"/api/datasets/{repository}"
        for name in (revision, commit):
            about = {"id": repository, "sha": commit}
            server.files[f"{api}/revision/{name}"] = json.dumps(about).encode()
        server.files[f"{api}/tree/{commit}"] = json.dumps(tree).encode()
        server.files[f"{api}/tree/{commit}/data"] = json.dumps(
            [entry for entry in tree if entry["path"].startswith("data/")]
        ).encode()

    return serve
