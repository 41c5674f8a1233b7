"""METEOR 1.5 (Denkowski & Lavie 2014). Java aligns the words; the formula is applied here, so that
a resample needs no Java and no locale comes to read a decimal point.
"""

import atexit
import contextlib
import os
import queue
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from importlib.resources import files

import numpy as np

from modeling_reg.text.tokenizer import tokenize

# The program's parameters for English.
ALPHA, BETA, GAMMA, DELTA = 0.85, 0.2, 0.6, 0.75
STAGE_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])  # exact, stem, synonym, paraphrase

STATISTICS = (
    "meteor_length",
    "meteor_reference_length",
    "meteor_matched",
    "meteor_reference_matched",
    "meteor_chunks",
    "meteor_aligned",
)

TIMEOUT = 180.0  # seconds to wait for any one answer; the first includes loading the paraphrases
FIELDS = 23  # numbers in an answer
REMEDY = (
    "It needs Java 8 or later, with 2 GB of memory, as `java` on the PATH: for example "
    "`apt install default-jre-headless` or `conda install -c conda-forge openjdk`."
)


def meteor_statistics(
    expressions: Sequence[str], references: Sequence[Sequence[str]]
) -> np.ndarray:
    """[items, STATISTICS], each against its best reference. Raises MeteorUnavailable."""
    # Tokens hold no line break and a bar is a token by itself, so no text can forge a separator.
    lines = [
        " ||| ".join(["SCORE", *(" ".join(tokenize(text)) for text in (*item, expression))])
        for expression, item in zip(expressions, references, strict=True)
    ]
    answers = np.array(_ask(lines))
    words, function_words = answers[:, 0:2], answers[:, 2:4]  # [items, expression or reference]
    matches = answers[:, 4:20].reshape(-1, 4, 2, 2)  # [items, stage, content or function, side]
    chunks, aligned = answers[:, 20], answers[:, 21:23]

    lengths = DELTA * (words - function_words) + (1 - DELTA) * function_words
    matched = np.einsum("iskd,s,k->id", matches, STAGE_WEIGHTS, [DELTA, 1 - DELTA])
    in_one_piece = (chunks == 1) & (matches.sum(axis=(1, 2)) == words).all(axis=1)
    return np.column_stack([lengths, matched, np.where(in_one_piece, 0, chunks), aligned.mean(1)])


def meteor_from_sums(sums: Mapping[str, np.ndarray]) -> np.ndarray:
    """METEOR, from 0 to 1, of corpora whose STATISTICS sum to `sums`."""
    with np.errstate(divide="ignore", invalid="ignore"):
        precision = sums["meteor_matched"] / sums["meteor_length"]
        recall = sums["meteor_reference_matched"] / sums["meteor_reference_length"]
        mean = precision * recall / (ALPHA * precision + (1 - ALPHA) * recall)
        penalty = GAMMA * (sums["meteor_chunks"] / sums["meteor_aligned"]) ** BETA
    return np.where(sums["meteor_aligned"] == 0, 0.0, mean * (1 - penalty))


class MeteorUnavailable(RuntimeError):
    """Java is missing or does not work. The message gives the cause and the remedy."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"METEOR is unavailable: {cause}. {REMEDY}")


class _Program:
    """The program that pycocoevalcap ships. It is slow to start, so one copy is kept."""

    def __init__(self, java: str) -> None:
        home = files("pycocoevalcap.meteor")
        jar, paraphrases = home / "meteor-1.5.jar", home / "data" / "paraphrase-en.gz"
        locale = ["-Duser.language=en", "-Duser.country=US", "-Dfile.encoding=UTF-8"]
        # Left to itself, the program misses its paraphrases where their path has a space.
        options = ["-", "-", "-stdio", "-l", "en", "-norm", "-a", str(paraphrases)]
        self.failure: str | None = None
        self._complaints = tempfile.TemporaryFile()  # noqa: SIM115 (a pipe could fill and block)
        self._process = subprocess.Popen(
            [java, "-Xmx2G", *locale, "-jar", str(jar), *options],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._complaints,
        )

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def ask(self, lines: Sequence[str]) -> list[list[float]]:
        # Pipes have no portable timeout, so a thread does the talking and this one the waiting.
        answers: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._talk, args=(lines, answers), daemon=True).start()
        try:
            return [self._parse(answers.get(timeout=TIMEOUT)) for _ in lines]
        except queue.Empty:
            self.failure = f"Java gave no answer in {TIMEOUT:g} seconds"
            self.stop()
            raise MeteorUnavailable(self.failure) from None
        except BaseException:
            self.stop()  # an answer left in the pipe would be taken for the next question's
            raise

    def _talk(self, lines: Sequence[str], answers: "queue.SimpleQueue[bytes]") -> None:
        assert self._process.stdin and self._process.stdout
        with contextlib.suppress(OSError, ValueError):
            for line in lines:
                self._process.stdin.write(line.encode("utf-8") + b"\n")
                self._process.stdin.flush()
                answer = self._process.stdout.readline()
                while answer.startswith(b"["):  # the virtual machine's own warnings
                    answer = self._process.stdout.readline()
                answers.put(answer)
        answers.put(b"")

    def _parse(self, answer: bytes) -> list[float]:
        with contextlib.suppress(ValueError):
            if len(numbers := [float(field) for field in answer.split()]) == FIELDS:
                return numbers
        self._complaints.seek(0)
        complaint = " ".join((answer + self._complaints.read(300)).decode(errors="replace").split())
        raise MeteorUnavailable(
            f"Java failed ({complaint})" if complaint else "Java ended without an answer"
        )

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._complaints.close()


_lock = threading.Lock()
_programs: dict[tuple[int, str], _Program] = {}  # by process id too: a fork must not share pipes


def _program() -> _Program:
    java = shutil.which("java")
    if java is None:
        raise MeteorUnavailable("Java was not found")
    key = (os.getpid(), java)
    program = _programs.get(key)
    if program and program.failure:  # waiting once for a Java that hangs is enough
        raise MeteorUnavailable(program.failure)
    if program is None or program.has_ended:
        try:
            program = _programs[key] = _Program(java)
        except OSError as error:
            raise MeteorUnavailable(f"{java} does not start ({error.strerror})") from None
    return program


def _ask(lines: Sequence[str]) -> list[list[float]]:
    """The program's answer to each line of its protocol. Raises MeteorUnavailable."""
    with _lock:
        return _program().ask(lines)


@atexit.register
def stop() -> None:
    """End the program and free its memory. The next question starts it again."""
    for key in [key for key in _programs if key[0] == os.getpid()]:
        _programs.pop(key).stop()
