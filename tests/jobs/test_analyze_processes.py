"""Two processes, and a killed one, give the tables of a single undisturbed process."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from dataset_scripts.spec import DataSpec
from modeling_reg.core.errors import InputError
from modeling_reg.inference.settings import Settings
from modeling_reg.jobs.analyze import run_analysis
from modeling_reg.jobs.options import AnalyzeOptions
from modeling_reg.report import write
from modeling_reg.speakers.loading import FAMILIES
from modeling_reg.speakers.options import SpeakerOptions
from tests.blank import save_blank
from tests.speakers.watched import watched

ROOT, THIS_FILE = (
    Path(__file__).parents[2],
    (sys.executable, "-m", "tests.jobs.test_analyze_processes"),
)
REFERENTS = 21  # seven batches of three


def run(model, output, die_after=None, **changes):
    """Beside the output, each process lists the referents that it worked on."""
    done = []

    def listed(referents, conditions):
        new = [referent["ref_id"] for referent in referents if referent["ref_id"] not in done]
        if new and len(done) == die_after:
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        done.extend(new)

    job = AnalyzeOptions(
        output=Path(output),
        data=DataSpec("scenes:200", limit=REFERENTS),
        speaker=SpeakerOptions(str(model)),
        batch_size=3,
        settings=Settings(methods=("attention", "shapley"), max_new_tokens=4),
        noise="context=0.5",
        meteor=False,
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(FAMILIES, "watched", watched(listed))
        patch.setattr(write, "save_figure", save_blank)
        run_analysis(replace(job, **changes))
    job.output.with_name(f"{os.getpid()}.done").write_text(json.dumps(done), encoding="utf-8")


def work_done(folder):
    return [json.loads(path.read_text(encoding="utf-8")) for path in folder.glob("*.done")]


@pytest.fixture(scope="module")
def alone(untrained_folder, tmp_path_factory):
    output = tmp_path_factory.mktemp("alone") / "out"
    run(untrained_folder, output)
    return output


def assert_same_tables(folder, expected):
    names = sorted(path.relative_to(expected) for path in expected.rglob("*.parquet"))
    assert names == sorted(path.relative_to(folder) for path in folder.rglob("*.parquet"))
    assert len(names) == 12
    # Processes may use other numbers of threads, which moves the last digits.
    for name in names:
        tables = (pd.read_parquet(place / name) for place in (folder, expected))
        pd.testing.assert_frame_equal(*tables, atol=1e-4)
    found, wanted = (json.loads((p / "summary.json").read_bytes()) for p in (folder, expected))
    for name, records in wanted["tables"].items():
        assert found["tables"][name] == [pytest.approx(record, abs=1e-4) for record in records]


@pytest.mark.processes
@pytest.mark.skipif(sys.platform != "linux", reason="Accelerate's test launcher forks")
def test_two_processes_give_the_tables_of_one(untrained_folder, alone, tmp_path):
    command = [*THIS_FILE, "two", untrained_folder, tmp_path / "out"]
    subprocess.run(command, check=True, timeout=600, cwd=ROOT)
    first, second = sorted(work_done(tmp_path), key=len)
    assert (len(first), len(second)) == (9, 12)
    assert sorted(first + second) == sorted(*work_done(alone.parent))
    assert_same_tables(tmp_path / "out", alone)


@pytest.mark.processes
def test_a_killed_run_resumes_to_the_same_tables(untrained_folder, alone, tmp_path):
    output = tmp_path / "out"
    command = [*THIS_FILE, "die", untrained_folder, output]
    assert subprocess.run(command, check=False, timeout=600, cwd=ROOT).returncode != 0
    assert not output.exists()
    with pytest.raises(InputError, match="expressions was generated, and is now references"):
        run(untrained_folder, output, expressions="references")
    run(untrained_folder, output)
    assert [len(done) for done in work_done(tmp_path)] == [REFERENTS - 9]
    assert_same_tables(output, alone)
    assert not output.with_name("out.unfinished").exists()


if __name__ == "__main__":
    if sys.argv[1] == "two":
        from accelerate import debug_launcher

        debug_launcher(run, args=tuple(sys.argv[2:]), num_processes=2)
    else:
        run(*sys.argv[2:], die_after=9)
