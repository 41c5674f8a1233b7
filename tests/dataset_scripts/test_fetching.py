"""How much of a dataset on the Hub is fetched, from which revision, and with what."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dataset_scripts import load_referents
from dataset_scripts.sources import select
from dataset_scripts.spec import DataSpec
from modeling_reg import InputError, load_analysis

NAME, SPLITS, PICTURES = "someone/dogs", ("train", "validation", "test"), 24


@pytest.fixture
def copy(tmp_path, photo):
    """Two boxes in each picture, a row group for each picture, and no ids."""

    def write(name="dogs", word="dog", card=True):
        (folder := tmp_path / name / "data").mkdir(parents=True)
        for start, split in enumerate(SPLITS):
            pictures = [photo(size=(300, 200), seed=100 * start + n) for n in range(PICTURES)]
            rows = [
                {"image": {"bytes": picture, "path": None}, "bbox": box, "sentences": [word]}
                for n, picture in enumerate(pictures)
                for box in ([9 * n, start, 50, 40], [9 * n, 100, 50 + start, 40])
            ]
            file = folder / f"{split}-00000-of-00001.parquet"
            pq.write_table(pa.Table.from_pylist(rows), file, row_group_size=2)
        if card:
            files = [{"split": split, "path": f"data/{split}-*"} for split in SPLITS]
            header = {"configs": [{"config_name": "default", "data_files": files}]}
            (folder.parent / "README.md").write_text(f"---\n{json.dumps(header)}\n---\n")
        return folder.parent

    return write


def fetched(server):
    return {split for split in SPLITS for path, _ in server.requests if f"/{split}-0" in path}


def content(rows):
    return [(row["bbox"], row["sentences"], row["image"].tobytes()) for row in rows]


@pytest.mark.parametrize("card", [True, False])
def test_only_the_splits_in_use_are_fetched(copy, push, server, card):
    push(folder := copy(card=card), NAME)
    rows = load_referents(NAME, split="val")
    assert fetched(server) == {"validation"}
    assert content(rows) == content(load_referents(folder, split="val"))
    selection = select(DataSpec(NAME))
    assert (list(selection.splits), fetched(server)) == (["test"], {"validation", "test"})
    assert set(selection.available) == {"train", "val", "test"}


def test_a_misspelt_split_is_refused_before_any_table_is_fetched(copy, push, server):
    push(copy(), NAME)
    with pytest.raises(InputError, match=r"no split vall\. Choose from train, val, test"):
        load_referents(NAME, split="vall")
    assert not fetched(server)


@pytest.mark.parametrize("card", [True, False])
def test_streaming_gives_the_first_rows_for_a_small_part_of_the_bytes(copy, push, server, card):
    push(folder := copy(card=card), NAME)
    rows = load_referents(NAME, split="test", limit=3, streaming=True)
    assert content(rows) == content(load_referents(folder, split="test", limit=3))
    assert server.sent < next(folder.glob("data/test*")).stat().st_size / 3
    server.requests.clear()
    assert content(load_referents(NAME, split="test", limit=3, streaming=True)) == content(rows)
    assert not fetched(server)


def test_streaming_says_what_it_needs(copy, push, table):
    with pytest.raises(InputError, match="how many with --limit"):
        load_referents(NAME, streaming=True)
    with pytest.raises(InputError, match="for a dataset on the Hub"):
        load_referents(copy(), streaming=True, limit=1)
    push(table("image,x,y,w,h\na.jpg,1,1,9,9\n", "text/test.csv").parent, NAME)
    with pytest.raises(InputError, match="reads Parquet files"):
        load_referents(NAME, streaming=True, limit=1)


def test_a_streamed_analysis_claims_no_total(copy, push, refexp, untrained_folder, tmp_path):
    push(copy(), NAME)
    own = "--model", untrained_folder, "--max-new-tokens", 2, "--no-meteor", "--streaming"
    done = refexp("analyze", "--data", NAME, "--limit", 3, *own, "--output", tmp_path / "out")
    assert done.status == 0, done.said
    assert "|referents:3/?|" in json.dumps(load_analysis(tmp_path / "out").summary)


def test_a_revision_a_token_and_a_cache_are_followed(copy, push, server, tmp_path):
    push(copy("new"), NAME), push(copy("old", "puppy"), NAME, "v1")
    own = {"split": "val", "limit": 1, "token": "hf_mine", "cache_dir": tmp_path / "mine"}
    assert load_referents(NAME, revision="v1", **own)[0]["sentences"] == ["puppy"]
    assert load_referents(f"{NAME}@v1", streaming=True, **own)[0]["sentences"] == ["puppy"]
    assert load_referents(NAME, **own)[0]["sentences"] == ["dog"]
    assert server.tokens == {"Bearer hf_mine"}
    assert len(list((tmp_path / "mine").glob("*dogs/snapshots/*/data/*.parquet"))) == 2
    with pytest.raises(InputError, match="Give one of them"):
        load_referents(f"{NAME}@v1", revision="v2")


def test_a_token_is_used_and_recorded_nowhere(
    copy, push, server, refexp, untrained_folder, tmp_path
):
    push(copy(), NAME)
    data, output = ("--data", NAME, "--limit", 2, "--token", "hf_mine"), tmp_path / "out"
    runs = {
        "analyze": ("--model", untrained_folder, "--max-new-tokens", 2, "--no-meteor"),
        "train": ("--preset", "tiny", "--max-steps", 1),
    }
    for command, own in runs.items():
        done = refexp(command, *data, *own, "--output", output / command)
        assert (done.status, "hf_mine" in done.said) == (0, False), done.said
    assert server.tokens == {"Bearer hf_mine"}
    assert not [f for f in output.rglob("*") if f.is_file() and b"hf_mine" in f.read_bytes()]


def test_rows_are_scored_alike_whichever_splits_were_fetched(
    copy, push, refexp, untrained_folder, tmp_path
):
    """Ids that the source lacks are counted over the splits that were read."""
    push(folder := copy(), NAME)
    scores, first_ids = [], set()
    for number, source in enumerate((folder, NAME)):
        file = tmp_path / f"{number}.jsonl"
        own = "--model", untrained_folder, "--max-new-tokens", 2, "--limit", 4
        assert refexp("generate", "--data", source, *own, "--output", file).status == 0
        first_ids.add(json.loads(file.read_text().splitlines()[0])["ref_id"])
        for other in (folder, NAME):
            done = refexp("score", file, "--data", other, "--no-meteor", "--json")
            assert done.status == 0, done.said
            scores.append(json.loads(done.out)["signature"])
    assert len(first_ids) == 2
    assert all("|referents:4/48|" in signature for signature in scores)
