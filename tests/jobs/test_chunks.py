import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest
from datasets import Dataset

from modeling_reg.core.errors import InputError
from modeling_reg.jobs import chunks as chunks_module
from modeling_reg.jobs.chunks import run_chunks
from modeling_reg.jobs.processes import join_processes

SIZES = {"testA": 11, "empty": 0, "testB": 4}
EXPECTED = [(split, n, n - n % 3) for split, size in SIZES.items() for n in range(size)]


def splits(sizes=SIZES):
    return {name: Dataset.from_dict({"n": list(range(size))}) for name, size in sizes.items()}


class Work:
    """Notes the batch and the process of every row, and can fail at a given call."""

    def __init__(self, fail_at=None, error=KeyboardInterrupt):
        self.calls, self.fail_at, self.error = [], fail_at, error

    def __call__(self, split, rows):
        if len(self.calls) == self.fail_at:
            raise self.error
        self.calls.append((split, rows[0]["n"]))
        shared = {"split": split, "batch": rows[0]["n"], "pid": os.getpid()}
        tables = {"rows": pa.Table.from_pylist([{**row, **shared} for row in rows])}
        if split == "testB":
            tables["rare"] = pa.table({"size": [len(rows)]})
        return tables


def run(folder, work, data=None, **options):
    options = {"identity": {"model": "a"}, "batch_size": 3, "label": "Testing", **options}
    return run_chunks(data or splits(), work, folder=folder, **options)


def rows_of(chunks):
    return [row for table in chunks.tables("rows") for row in table.to_pylist()]


def summary(rows):
    return [(row["split"], row["n"], row["batch"]) for row in rows]


def interrupt(folder, **options):
    with pytest.raises(KeyboardInterrupt):
        run(folder, Work(fail_at=2), **options)


def test_every_row_comes_back_once_in_order(tmp_path):
    chunks = run(tmp_path / "work", Work())
    assert summary(rows_of(chunks)) == EXPECTED
    assert [table["size"].to_pylist() for table in chunks.tables("rare")] == [[3], [1]]
    chunks.discard()
    assert list(tmp_path.iterdir()) == []


def test_chunks_hold_whole_batches_and_stay_small(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks_module, "MOST_ROWS", 10)
    with run(tmp_path, Work(), splits({"all": 1001})) as chunks:
        assert max(map(len, chunks.tables("rows"))) == 9
        assert summary(rows_of(chunks)) == [("all", n, n - n % 3) for n in range(1001)]


def test_a_rerun_after_ctrl_c_does_only_the_rest(tmp_path):
    interrupt(tmp_path)
    work = Work()
    with run(tmp_path, work) as chunks:
        assert summary(rows_of(chunks)) == EXPECTED
    assert work.calls == [("testA", 6), ("testA", 9), ("testB", 0), ("testB", 3)]


def test_a_full_disk_loses_one_chunk_at_most(tmp_path, monkeypatch):
    work = Work()

    def fsync(descriptor):
        if len(work.calls) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", fsync)
        run(tmp_path, work)
    again = Work()
    with run(tmp_path, again) as chunks:
        assert summary(rows_of(chunks)) == EXPECTED
    assert again.calls[0] == work.calls[-1]


@pytest.mark.parametrize("damage", ["cut", "flip"])
def test_a_damaged_chunk_is_done_again(tmp_path, damage):
    run(tmp_path, Work()).close()
    victim = sorted(tmp_path.glob("*.chunk"))[1]
    content = bytearray(victim.read_bytes())
    content[200] ^= 1
    victim.write_bytes(content[:100] if damage == "cut" else content)
    work = Work()
    with run(tmp_path, work) as chunks:
        assert summary(rows_of(chunks)) == EXPECTED
    assert work.calls == [("testA", 3)]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"identity": {"model": "b", "set": {"beams": (1,)}}}, "model was a, and is now b"),
        ({"identity": {"model": "a", "set": {"beams": (2,)}}}, "set.beams was"),
        ({"batch_size": 4}, "batch size was 3"),
        ({"data": splits({"testA": 12})}, "referents was"),
    ],
)
def test_other_settings_are_refused_by_name_and_nothing_is_lost(tmp_path, change, named):
    first = {"identity": {"model": "a", "set": {"beams": (1,)}}}
    interrupt(tmp_path, **first)
    with pytest.raises(InputError, match=named):
        run(tmp_path, Work(), **{**first, **change})
    work = Work()
    run(tmp_path, work, **first).close()
    assert len(work.calls) == 4


@pytest.mark.parametrize(("model", "calls"), [("a", 4), ("b", 6)])
def test_restart_drops_only_work_that_does_not_fit(tmp_path, model, calls):
    interrupt(tmp_path)
    work = Work()
    run(tmp_path, work, identity={"model": model}, restart=True).close()
    assert len(work.calls) == calls


def test_a_newer_format_is_refused(tmp_path):
    interrupt(tmp_path)
    (tmp_path / "job.json").write_text('{"format_version": 99}', encoding="utf-8")
    with pytest.raises(InputError, match="this version of refexp cannot read"):
        run(tmp_path, Work())


def test_the_unfinished_work_of_a_release_is_refused_and_kept(tmp_path):
    (tmp_path / "job.json").write_text('{"format_version": 1, "identity": {}}', encoding="utf-8")
    (tmp_path / "000000.chunk").write_bytes(b"a zip")
    with pytest.raises(InputError, match=r"cannot read\. Run the earlier command"):
        run(tmp_path, Work())
    assert (tmp_path / "000000.chunk").read_bytes() == b"a zip"


def test_a_chunk_that_is_damaged_while_the_job_runs_is_named(tmp_path):
    with run(tmp_path, Work()) as chunks:
        (tmp_path / "000001.chunk").write_bytes(b"")
        with pytest.raises(InputError, match=r"000001\.chunk is damaged"):
            rows_of(chunks)


def test_a_job_that_saved_nothing_leaves_nothing(tmp_path):
    with pytest.raises(InputError, match="bad row"):
        run(tmp_path / "work", Work(fail_at=0, error=InputError("bad row")))
    assert list(tmp_path.iterdir()) == []


def test_two_jobs_never_share_a_folder(tmp_path):
    with run(tmp_path, Work()) as first:
        with pytest.raises(InputError, match="Another job"):
            run(tmp_path, Work(), identity={"model": "b"}, restart=True)
        assert summary(rows_of(first)) == EXPECTED


def test_a_folder_of_other_things_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(InputError, match="holds other things"):
        run(tmp_path, Work(), restart=True)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def one_of_two(folder):
    # As under a plain `torchrun`, where Accelerate by itself would run two separate jobs.
    del os.environ["ACCELERATE_USE_CPU"]
    with pytest.raises(InputError, match="model was a"):
        run(folder, Work(), identity={"model": "b"})
    chunks = run(folder, Work())
    result = rows_of(chunks) if chunks else None
    report = folder.parent / f"{join_processes().index}.json"
    report.write_text(json.dumps(result), encoding="utf-8")


@pytest.mark.processes
@pytest.mark.skipif(sys.platform != "linux", reason="Accelerate's test launcher forks")
def test_two_processes_finish_what_one_began(tmp_path):
    interrupt(tmp_path / "work")
    subprocess.run([sys.executable, __file__, tmp_path / "work"], check=True, timeout=300)
    main, other = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    assert summary(main) == EXPECTED
    assert other is None
    assert len({row["pid"] for row in main} - {os.getpid()}) == 2


if __name__ == "__main__":
    from accelerate import debug_launcher

    debug_launcher(one_of_two, args=(Path(sys.argv[1]),), num_processes=2)
