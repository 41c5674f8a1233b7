from tests.speakers.sharpened import build, describer, next_word, referents  # noqa: F401
