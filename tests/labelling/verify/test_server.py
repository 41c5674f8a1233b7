"""`generate --server`, against servers on loopback: one that is scripted, and a real one."""

import base64
import io
import json
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from PIL import Image
from skimage import data

from tests.labelling.verify.doubles import ColourListener, painted

LEFT, RIGHT = (10, 30, 40, 40), (150, 30, 40, 40)
KEY = "sk-not-for-any-output"


def lines(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]


def pictures_in(body):
    content = body["messages"][0]["content"]
    urls = [part["image_url"]["url"] for part in content if "image_url" in part]
    return [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in urls]


def completion(text, finish="stop"):
    message = {"role": "assistant", "content": text}
    return 200, {}, {"choices": [{"index": 0, "finish_reason": finish, "message": message}]}


def by_colour(body):
    red, _, blue = pictures_in(body)[-1].getpixel((20, 20))
    return completion(f"The object is a {'red' if red > blue else 'blue'} dog on a lawn.")


@pytest.fixture
def serve():
    """Gives a server whose `script` answers each request with a picture, and that keeps `seen`."""
    with ExitStack() as stack:

        def serve(script=by_colour, greeting=lambda _: completion("Hi")):
            class Handler(BaseHTTPRequestHandler):
                def do_POST(self):
                    body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                    server.headers.append(self.headers)
                    has_picture = "image_url" in json.dumps(body)
                    server.seen += [body] * has_picture
                    status, headers, answer = (script if has_picture else greeting)(body)
                    self.send_response(status)
                    for header in headers.items():
                        self.send_header(*header)
                    self.end_headers()
                    self.wfile.write(json.dumps(answer).encode())

                def log_message(self, *_):
                    pass

            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
            server.seen, server.headers = [], []
            server.handle_error = lambda *_: None  # of a client that has given up
            server.url = f"http://127.0.0.1:{server.server_port}/v1"
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            stack.callback(server.shutdown)
            return server

        yield serve


@pytest.fixture
def generate(refexp, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("REFEXP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("modeling_reg.speakers.vlm.server.FIRST_WAIT", 0)
    monkeypatch.setattr(
        "modeling_reg.jobs.generate.open_embedding_listener", lambda *_: ColourListener()
    )
    painted([(LEFT, "red"), (RIGHT, "blue")]).save("a.jpg", quality=100, comment="at home")
    Path("boxes.csv").write_text(
        "image,x,y,w,h,category\na.jpg,10,30,40,40,dog\na.jpg,150,30,40,40,<image> dog\n"
    )
    common = "generate", "--data", "boxes.csv", "--output", "out.jsonl"
    return lambda url, *more, model="/srv/big": refexp(
        *common, "--server", url, "--model", model, *more
    )


def test_each_box_gets_its_own_answer_and_no_probability(generate, serve):
    server = serve()
    done = generate(server.url)
    assert done.status == 0, done.said
    assert [(r["expression"], r["log_prob"], r["model"]) for r in lines("out.jsonl")] == [
        (f"The object is a {colour} dog on a lawn.", None, "/srv/big") for colour in ("red", "blue")
    ]
    assert {(body["model"], body["temperature"]) for body in server.seen} == {("/srv/big", 0)}
    pictures = pictures_in(server.seen[0])
    assert [picture.size for picture in pictures] == [(200, 100), (40, 40)]
    assert not any("comment" in picture.info for picture in pictures)


def test_verifying_asks_by_class_and_keeps_the_phrase(generate, serve, refexp):
    server = serve(lambda _: completion("Sure! It is the dog to the left of another dog."))
    done = generate(server.url, "--verify", "--use-category", "--candidates", 3)
    assert done.status == 0, done.said
    assert lines("out.jsonl")[0]["expression"] == "dog to the left of another dog"
    requests = [body["messages"][0]["content"][-1]["text"] for body in server.seen]
    assert sorted(text.partition(" in one")[0] for text in requests) == [
        *["Describe the < image> dog"] * 3, *["Describe the dog"] * 3,
    ]  # fmt: skip
    assert len({body.get("seed") for body in server.seen}) == 3
    assert {body["max_tokens"] for body in server.seen} == {48}
    assert refexp("export", "out.jsonl", "--format", "odvg", "--output", "t.jsonl").status == 0


def test_answers_that_were_cut_off_are_not_kept(generate, serve):
    done = generate(serve(lambda _: completion("a red dog", "length")).url, "--verify")
    assert [row["expression"] for row in lines("out.jsonl")] == [None, None]
    assert "Raise --max-new-tokens" in done.said


def test_requests_run_together_up_to_their_limit(generate, serve):
    together, running, most = threading.Barrier(3, timeout=30), [], []

    def script(body):
        running.append(body)
        most.append(len(running))
        together.wait()
        running.pop()
        return by_colour(body)

    done = generate(serve(script).url, "--verify", "--candidates", 3, "--server-requests", 3)
    assert (done.status, max(most)) == (0, 3), done.said


def test_passing_faults_are_retried(generate, serve):
    late = threading.Event()
    faults = [lambda: (429, {}, {}), lambda: (503, {}, {}), lambda: late.wait(30), lambda: 1 / 0]
    server = serve(lambda body: faults.pop()() if faults else by_colour(body))
    done = generate(server.url, "--server-timeout", 2, "--server-requests", 1)
    late.set()
    assert (done.status, len(server.seen)) == (0, 6), done.said


def test_a_job_that_a_server_stopped_continues_on_another(generate, serve):
    first = serve(lambda body: by_colour(body) if len(first.seen) == 1 else (500, {}, "No memory"))
    done = generate(first.url, "--batch-size", 1)
    assert (done.status, len(first.seen), Path("out.jsonl").exists()) == (2, 6, False)
    assert "No memory" in done.said and "then continues" in done.said
    second = serve()
    assert generate(second.url, "--batch-size", 1).status == 0
    assert (len(second.seen), len(lines("out.jsonl"))) == (1, 2)


def test_the_key_goes_to_the_server_and_nowhere_else(generate, serve, monkeypatch):
    monkeypatch.setenv("REFEXP_SERVER_KEY", KEY)
    refused = generate(serve(greeting=lambda _: (401, {}, f"Wrong key {KEY}")).url)
    assert "REFEXP_SERVER_KEY" in refused.said
    server = serve(lambda _: completion(f"dog {KEY}"))
    done = generate(server.url, "--format", "odvg")
    assert {headers["Authorization"] for headers in server.headers} == {f"Bearer {KEY}"}
    assert KEY not in refused.said + done.said + done.out
    files = [file.read_bytes() for file in Path().rglob("*") if file.is_file()]
    assert not any(secret.encode() in file for file in files for secret in (KEY, server.url))


def test_no_other_key_or_address_is_used(generate, serve, monkeypatch):
    server, other = serve(), serve()
    for name in ("HF_TOKEN", "OPENAI_API_KEY"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("http_proxy", other.url.removesuffix("/v1"))
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert generate(server.url).status == 0
    assert KEY not in "".join(map(str, server.headers))
    moved = serve(lambda _: (307, {"Location": f"{other.url}/chat/completions"}, {}))
    assert "redirects" in generate(moved.url, "--overwrite").said
    assert other.headers == []


def test_mistakes_are_refused_before_a_photograph_is_sent(generate, serve, refexp):
    sound, unknown = serve(), serve(greeting=lambda _: (404, {}, "No such model"))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for options, message in [
            ([f"http://127.0.0.1:{closed.getsockname()[1]}"], "cannot be reached"),
            ([unknown.url], "Check --model"),
            ([serve(greeting=lambda _: (200, {}, "<html>")).url], "OpenAI-compatible"),
            (["127.0.0.1:8000"], "whole address"),
            (["http://127.0.0.1:port"], "whole address"),
            ([sound.url.replace("//", f"//me:{KEY}@")], "plain address"),
            ([f"{sound.url}?key={KEY}"], "plain address"),
            ([sound.url, "--decoding", "beam"], "decodes by itself"),
            ([sound.url, "--device-map", "auto"], "cannot reach a server"),
            ([sound.url, "--prompt", "{marked}{answer}The"], "Change --prompt"),
        ]:
            done = generate(*options)
            assert (done.status, message in done.said, KEY in done.said) == (2, True, False), done
    bare = "generate", "--data", "boxes.csv", "--output", "out.jsonl"
    assert "needs --model" in refexp(*bare, "--server", sound.url).said
    assert "is for --server" in refexp(*bare, "--server-requests", 2).said
    assert sound.seen + unknown.seen == []


@pytest.mark.hub
@pytest.mark.processes
def test_smolvlm_behind_transformers_serve(refexp, tmp_path):
    """Its copy does not tile pictures, which would take a CPU minutes."""
    patterns = ["*.json", "*.txt", "model.safetensors"]
    stored = Path(snapshot_download("HuggingFaceTB/SmolVLM-256M-Instruct", allow_patterns=patterns))
    (model := tmp_path / "smol").mkdir()
    for file in stored.iterdir():
        if file.name == "preprocessor_config.json":
            settings = json.loads(file.read_bytes()) | {"do_image_splitting": False}
            (model / file.name).write_text(json.dumps(settings))
        else:
            (model / file.name).symlink_to(file)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    command = [Path(sys.executable).with_name("transformers"), "serve", model, "--device", "cpu"]
    command += ["--dtype", "float32", "--host", address[0], "--port", str(address[1])]
    with subprocess.Popen(command) as server:
        try:
            while not is_listening(address):
                assert server.poll() is None
                time.sleep(0.2)
            Image.fromarray(data.chelsea()).save(tmp_path / "cat.png")
            (tmp_path / "box.csv").write_text("image,x,y,w,h\ncat.png,20,5,400,290\n")
            options = "--data", tmp_path / "box.csv", "--output", tmp_path / "out.jsonl"
            options += "--server", "http://{}:{}/v1".format(*address), "--model", model
            done = refexp("generate", *options, "--prompt", "{target}What animal is this?")
        finally:
            server.kill()
    assert done.status == 0, done.said
    assert "cat" in lines(tmp_path / "out.jsonl")[0]["expression"].lower()


def is_listening(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0
