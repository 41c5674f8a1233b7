"""The METEOR 1.5 program that pycocoevalcap ships. It is slow to start, so one copy is kept."""

import atexit
import contextlib
import os
import queue
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from importlib.resources import files

TIMEOUT = 180.0  # seconds to wait for any one answer; the first includes loading the paraphrases
FIELDS = 23  # numbers in an answer
REMEDY = (
    "It needs Java 8 or later, with 2 GB of memory, as `java` on the PATH: for example "
    "`apt install default-jre-headless` or `conda install -c conda-forge openjdk`."
)


class MeteorUnavailable(RuntimeError):
    """Java is missing or does not work. The message gives the cause and the remedy."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"METEOR is unavailable: {cause}. {REMEDY}")


class _Program:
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
        said = " ".join((answer + self._complaints.read(300)).decode(errors="replace").split())
        raise MeteorUnavailable(f"Java failed ({said})" if said else "Java ended without an answer")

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


def ask(lines: Sequence[str]) -> list[list[float]]:
    """The program's answer to each line of its protocol. Raises MeteorUnavailable."""
    with _lock:
        return _program().ask(lines)


@atexit.register
def stop() -> None:
    """End the program and free its memory. The next question starts it again."""
    for key in [key for key in _programs if key[0] == os.getpid()]:
        _programs.pop(key).stop()
