import pytest


def rare(count):
    """Each sentence becomes four words, of which `count` occur nowhere else."""
    numbers = iter(range(10**6))
    return lambda sentences: [
        " ".join([f"w{next(numbers)}" for _ in range(count)] + ["red"] * (4 - count))
        for _ in sentences
    ]


def test_a_mostly_unknown_vocabulary_is_refused(refexp, table, tmp_path):
    options = ("--preset", "tiny", "--min-word-count", 3, "--output", tmp_path / "run")
    done = refexp("train", "--data", table(reword=rare(3)), *options)
    assert done.status == 2
    assert "75.0% of the training tokens" in done.said
    assert "--min-word-count" in done.said
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("count", "level", "said"), [(0, "INFO", "0.0%"), (1, "WARNING", "25.0%")])
def test_the_share_of_unknown_tokens_is_reported(run, table, caplog, count, level, said):
    caplog.set_level("INFO", "modeling_reg")
    run(data=table(reword=rare(count)), min_word_count=3, max_steps=1)
    wanted = f"own: {said} of the training tokens"
    assert [record.levelname for record in caplog.records if wanted in record.message] == [level]


@pytest.mark.hub
def test_berts_tokens_are_said_to_drop_accents(run, table, caplog):
    shape = {"partitions": ["location"], "encoder_layers": 1, "decoder_layers": 1, "head_size": 8}
    data = table(reword=lambda _: ["grüne Tasse"])
    run(data=data, preset="paper", model=shape, max_steps=1)
    assert "“grüne Tasse” comes back as “grune tasse”" in caplog.text


def test_markers_in_the_sentences_draw_a_warning(run, table, caplog):
    run(data=table(reword=lambda _: ["START red cup END"]), max_steps=1)
    assert "sentences hold markers such as START" in caplog.text
