"""The demo's peak memory with thirty visitors at once, as a multiple of its peak with one.

    python benchmarks/visitors.py [--model DIR]

Each visitor uploads a 12-megapixel photograph and draws a box, through the requests that the page
makes. Exits with status 1 if two visitors get the same answer, or memory grows by more than half.
"""

import io
import json
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx2
import psutil
import typer
from PIL import Image

from dataset_scripts.builtin.examples import EXAMPLES

SIZE = (4000, 3000)
LARGEST_GROWTH = 1.5


def visit(web: httpx2.Client, photograph: bytes, box: list[int]) -> dict[str, Any]:
    """The readout that the page would get. `web` has the demo's address as its base."""
    config, session = web.get("config").json(), uuid.uuid4().hex

    def send(trigger: str, *data: Any, request: Any = None) -> Any:
        event = next(e for e in config["dependencies"] if trigger in dict(e["targets"]).values())
        asked = {"fn_index": event["id"], "data": data, "session_hash": session}
        asked["event_data"] = {"ticket": 1, "request": request}
        web.post("gradio_api/queue/join", json=asked).raise_for_status()
        with web.stream("GET", "gradio_api/queue/data", params={"session_hash": session}) as news:
            lines = [line for line in news.iter_lines() if '"process_completed"' in line]
        return json.loads(lines[0].removeprefix("data: "))["output"]["data"][0]["value"]

    (path,) = web.post("gradio_api/upload", files={"files": ("IMG_0001.jpg", photograph)}).json()
    scene = send("upload", {"path": path, "meta": {"_type": "gradio.FileData"}})
    return send("ask_readout", request={"key": scene["key"], "box": box, "options": {}})["panels"][
        0
    ]


def photograph(visitor: int) -> bytes:
    source = Image.open(list(EXAMPLES.values())[visitor % len(EXAMPLES)].path).convert("RGB")
    source.rotate(visitor).resize(SIZE).save(file := io.BytesIO(), "JPEG", quality=95)
    return file.getvalue()


def crowd(
    server: psutil.Process, web: httpx2.Client, photographs: list[bytes]
) -> tuple[list[float], int, float]:
    """Each visitor's log-probability, the server's peak bytes, and the seconds taken."""
    peak, over, start = 0, threading.Event(), time.perf_counter()

    def watch() -> None:
        nonlocal peak
        while not over.wait(0.005):
            peak = max(peak, server.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    with ThreadPoolExecutor(len(photographs)) as pool:
        got = list(pool.map(lambda one: visit(web, one, [800, 400, 2000, 2200]), photographs))
    over.set()
    return (
        [readout["sentences"][0]["log_prob"] for readout in got],
        peak,
        time.perf_counter() - start,
    )


def main(model: str | None = None, visitors: int = 30) -> None:
    photographs = [photograph(visitor) for visitor in range(visitors)]
    command = [sys.executable, "-m", "modeling_reg", "demo", *(["--model", model] if model else [])]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(w for line in server.stderr for w in line.split() if "//127.0.0.1:" in w)
            threading.Thread(target=server.stderr.read, daemon=True).start()
            with httpx2.Client(base_url=url, timeout=600) as web:
                alone, peak_of_one, seconds_of_one = crowd(server, web, photographs[:1])
                together, peak, seconds = crowd(server, web, photographs)
        finally:
            server.terminate()
    mixed = len(set(together)) < visitors or abs(together[0] - alone[0]) > 1e-5
    print(f"1 visitor: {peak_of_one / 1e6:,.0f} MB at peak, {seconds_of_one:.1f} s")
    print(f"{visitors} at once: {peak / 1e6:,.0f} MB at peak, {seconds:.1f} s for all")
    print(f"Memory ratio: {peak / peak_of_one:.2f} (at most {LARGEST_GROWTH})")
    print(f"Distinct answers: {len(set(together))} of {visitors}")
    raise typer.Exit(int(mixed or peak > LARGEST_GROWTH * peak_of_one))


if __name__ == "__main__":
    typer.run(main)
