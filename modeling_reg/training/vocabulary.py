"""A tokeniser of whole words, made from the training sentences."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from modeling_reg.text.spelling import keep_spacing, keeps_spacing

SPECIAL = {"pad_token": "[PAD]", "unk_token": "[UNK]", "cls_token": "[CLS]", "sep_token": "[SEP]"}


def has_whole_words(tokenizer: Any) -> bool:
    return isinstance(tokenizer.backend_tokenizer.model, models.WordLevel)


def word_tokenizer(
    sentences: Iterable[str],
    min_count: int = 1,
    base: Any = None,
    spacing: bool = True,
    nouns: Sequence[str] = (),
) -> Any:
    """Lower-case words seen `min_count` times, and `nouns`. The words of `base` keep their ids.

    Without `spacing` the tokens are those of release f35214b, for going on with its runs.
    """
    backend = Tokenizer(models.WordLevel())
    if spacing:
        keep_spacing(backend, [*nouns, *(base.get_vocab() if base else ())])
    else:
        backend.normalizer = normalizers.BertNormalizer(lowercase=True, strip_accents=False)
        backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    normalizer, splitter = backend.normalizer, backend.pre_tokenizer
    counts = Counter(
        word
        for sentence in sentences
        for word, _ in splitter.pre_tokenize_str(normalizer.normalize_str(sentence))
    )
    vocabulary = base.get_vocab() if base else {word: i for i, word in enumerate(SPECIAL.values())}
    if base and spacing and not keeps_spacing(base.backend_tokenizer):
        vocabulary = _respelled(base)
    for word in sorted(counts, key=lambda word: (-counts[word], word)):
        if counts[word] >= min_count:
            vocabulary.setdefault(word, len(vocabulary))
    for noun in nouns:
        vocabulary.setdefault(noun, len(vocabulary))
    backend.model = models.WordLevel(vocabulary, unk_token=SPECIAL["unk_token"])
    return PreTrainedTokenizerFast(tokenizer_object=backend, **SPECIAL)


def _respelled(base: Any) -> dict[str, int]:
    """Each punctuation mark takes the spaces that it was written out with, and accents compose."""
    known, vocabulary = base.get_vocab(), {}
    for word, number in known.items():
        new = unicodedata.normalize("NFC", word)
        if len(word) == 1 and not word.isalnum() and word.isascii():
            new = base.convert_tokens_to_string(["a", word, "s"])[1:-1]
        vocabulary[word if new in known else new] = number
    return vocabulary
