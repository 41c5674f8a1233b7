import base64
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import datasets
import pytest
from huggingface_hub import constants

TOKEN = "hf_standin"


class StandIn(BaseHTTPRequestHandler):
    """As much of the Hub as an upload needs. Weights and tables go by Git LFS, as they do there."""

    def log_message(self, *_):
        pass

    def reply(self, body, status=200, **headers):
        content = json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def do_GET(self):
        self.server.requests.append(self.path)
        key = self.path.partition("?")[0].removeprefix("/api/")
        if key not in self.server.repos:
            return self.reply({}, 404, **{"X-Error-Code": "RepoNotFound"})
        repo = self.server.repos[key]
        files = [{"rfilename": name} for name in repo["files"]]
        self.reply({"id": key.partition("/")[2], "private": repo["private"], "siblings": files})

    def do_PUT(self):
        self.server.blobs[self.path[1:]] = self.rfile.read(int(self.headers["Content-Length"]))
        self.reply({})

    def do_POST(self):
        hub, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        hub.requests.append(self.path)
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.reply({"error": "This token may only read"}, 403)
        if self.path.endswith("/commit/main"):
            return self.commit(self.path[len("/api/") : -len("/commit/main")], body)
        asked = json.loads(body)
        if self.path == "/api/repos/create" and asked["organization"] == "free":
            self.reply({"error": "Gradio Spaces need a subscription. " * 12 + "See pricing."}, 402)
        elif self.path == "/api/repos/create":
            key = f"{asked['type']}s/{asked['organization']}/{asked['name']}"
            new = {"private": asked.get("visibility") == "private", "sdk": asked.get("sdk")}
            status = 409 if key in hub.repos else 200
            hub.repos.setdefault(key, new | {"files": {".gitattributes": b""}})
            self.reply({"url": f"{hub.url}/{key.removeprefix('models/')}"}, status)
        elif self.path.endswith("/preupload/main"):
            for file in asked["files"]:
                large = file["path"].endswith((".safetensors", ".parquet"))
                file |= {"uploadMode": "lfs" if large else "regular", "shouldIgnore": False}
            self.reply(asked)
        elif self.path.endswith("/objects/batch"):
            for blob in asked["objects"]:
                blob["actions"] = {"upload": {"href": f"{hub.url}/{blob['oid']}"}}
            self.reply({"objects": asked["objects"]})
        else:
            self.reply({}, 200 if self.path == "/api/validate-yaml" else 404)

    def commit(self, key, body):
        if self.server.down:
            return self.reply({"error": "Try later"}, 503)
        files = self.server.repos[key]["files"]
        for line in map(json.loads, body.splitlines()):
            kind, value = line["key"], line["value"]
            if kind == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif kind == "lfsFile":
                files[value["path"]] = self.server.blobs[value["oid"]]
            elif kind == "deletedFile":
                del files[value["path"]]
        place = f"{self.server.url}/{key.removeprefix('models/')}"
        self.reply({"commitUrl": f"{place}/commit/{'0' * 40}", "commitOid": "0" * 40})


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    """In every test here the Hub is a stand-in on loopback, and no other name can be looked up."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), StandIn)
    server.url = f"http://127.0.0.1:{server.server_port}"
    server.repos, server.blobs, server.requests, server.down = {}, {}, [], False
    look_up, outside = socket.getaddrinfo, []

    def loopback_only(host, *arguments, **options):
        if host != "127.0.0.1":
            outside.append(host)
            raise OSError(f"{host} is not the stand-in")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    for name in ("HF_HUB_DISABLE_XET", "HF_HUB_DISABLE_TELEMETRY"):
        monkeypatch.setattr(constants, name, True)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()
    assert outside == []


def downloaded(repo, folder):
    for name, content in repo["files"].items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder
