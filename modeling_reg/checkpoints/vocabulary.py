"""Tokenisers: BERT's for the paper's model, and whole words for the small ones."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from modeling_reg.checkpoints.hub import fetching

BERT = "google-bert/bert-base-uncased"
SPECIAL = {"pad_token": "[PAD]", "unk_token": "[UNK]", "cls_token": "[CLS]", "sep_token": "[SEP]"}


def bert_tokenizer() -> Any:
    with fetching(BERT):
        return AutoTokenizer.from_pretrained(BERT)


def has_whole_words(tokenizer: Any) -> bool:
    return isinstance(tokenizer.backend_tokenizer.model, models.WordLevel)


def word_tokenizer(sentences: Iterable[str], min_count: int = 1, base: Any = None) -> Any:
    """Lower-case words seen `min_count` times. The words of `base` keep their ids."""
    normalizer = normalizers.BertNormalizer(lowercase=True, strip_accents=False)
    splitter = pre_tokenizers.BertPreTokenizer()
    counts = Counter(
        word
        for sentence in sentences
        for word, _ in splitter.pre_tokenize_str(normalizer.normalize_str(sentence))
    )
    vocabulary = base.get_vocab() if base else {word: i for i, word in enumerate(SPECIAL.values())}
    for word in sorted(counts, key=lambda word: (-counts[word], word)):
        if counts[word] >= min_count:
            vocabulary.setdefault(word, len(vocabulary))
    backend = Tokenizer(models.WordLevel(vocabulary, unk_token=SPECIAL["unk_token"]))
    backend.normalizer, backend.pre_tokenizer = normalizer, splitter
    return PreTrainedTokenizerFast(tokenizer_object=backend, **SPECIAL)
