"""A tokeniser of whole words from the training sentences, and how much of them one can say."""

import logging
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

from modeling_reg.core.errors import InputError
from modeling_reg.metrics.special_tokens import marker_note
from modeling_reg.model.processing_reg import RegProcessor
from modeling_reg.text.spelling import keep_spacing, keeps_spacing
from modeling_reg.text.tokenizer import tokenize
from modeling_reg.training.corpus import Corpus, TrainingExample

logger = logging.getLogger(__name__)

SPECIAL = {"pad_token": "[PAD]", "unk_token": "[UNK]", "cls_token": "[CLS]", "sep_token": "[SEP]"}


MAX_UNKNOWN, WARN_UNKNOWN = 0.5, 0.1  # shares of unknown tokens


def has_whole_words(tokenizer: Any) -> bool:
    return isinstance(tokenizer.backend_tokenizer.model, models.WordLevel)


def word_tokenizer(
    sentences: Iterable[str], min_count: int = 1, base: Any = None, nouns: Sequence[str] = ()
) -> Any:
    """Lower-case words seen `min_count` times, and `nouns`. The words of `base` keep their ids."""
    backend = Tokenizer(models.WordLevel())
    keep_spacing(backend, [*nouns, *(base.get_vocab() if base else ())])
    normalizer, splitter = backend.normalizer, backend.pre_tokenizer
    counts = Counter(
        word
        for sentence in sentences
        for word, _ in splitter.pre_tokenize_str(normalizer.normalize_str(sentence))
    )
    vocabulary = base.get_vocab() if base else {word: i for i, word in enumerate(SPECIAL.values())}
    if base and not keeps_spacing(base.backend_tokenizer):
        vocabulary = _respelled(base)
    for word in sorted(counts, key=lambda word: (-counts[word], word)):
        if counts[word] >= min_count:
            vocabulary.setdefault(word, len(vocabulary))
    for noun in nouns:
        vocabulary.setdefault(noun, len(vocabulary))
    backend.model = models.WordLevel(vocabulary, unk_token=SPECIAL["unk_token"])
    return PreTrainedTokenizerFast(tokenizer_object=backend, **SPECIAL)


def _respelled(base: Any) -> dict[str, int]:
    """A vocabulary of release f35214b in today's spelling, with the same ids. Each punctuation mark
    takes the spaces that it was written out with, and accents compose.
    """
    known, vocabulary = base.get_vocab(), {}
    for word, number in known.items():
        new = unicodedata.normalize("NFC", word)
        if len(word) == 1 and not word.isalnum() and word.isascii():
            new = base.convert_tokens_to_string(["a", word, "s"])[1:-1]
        vocabulary[word if new in known else new] = number
    return vocabulary


def check_coverage(corpus: Corpus, processor: RegProcessor, min_word_count: int) -> None:
    """A model never says an unknown token, so it cannot learn a sentence that is mostly such."""
    remedy = "BERT's tokens do not fit this language. Use --preset small, without --from."
    if has_whole_words(processor.tokenizer):
        lower = f", or lower --min-word-count (now {min_word_count})" * (min_word_count > 1)
        remedy = f"Add sentences{lower}."
    validation = _by_style(corpus.val)
    for style, sentences in _by_style(corpus.train).items():
        share, val_share = (_unknown(part, processor) for part in (sentences, validation[style]))
        message = (
            f"{style}: {share:.1%} of the training tokens and {val_share:.1%} of the validation "
            f"tokens are unknown to the vocabulary of {len(processor.tokenizer):,}."
        )
        if share > MAX_UNKNOWN:
            raise InputError(f"{message} {remedy}")
        if share > WARN_UNKNOWN or val_share > MAX_UNKNOWN:
            logger.warning(f"{message} {remedy}")
        else:
            logger.info(message)
        if note := marker_note(sentences, "sentences", "The model would say them: remove them."):
            logger.warning(f"{style}: {note}")
        _warn_of_respelling(style, sentences, processor)


def _by_style(examples: Sequence[TrainingExample]) -> dict[str, list[str]]:
    sentences: dict[str, list[str]] = defaultdict(list)
    for example in examples:
        for style, texts in example.sentences.items():
            sentences[style] += texts
    return sentences


def _unknown(sentences: list[str], processor: RegProcessor) -> float:
    rows = processor.tokenize(sentences).input_ids if sentences else []
    unknown = sum(ids.count(processor.tokenizer.unk_token_id) for ids in rows)
    return unknown / max(1, sum(map(len, rows)))


def _warn_of_respelling(style: str, sentences: list[str], processor: RegProcessor) -> None:
    """BERT drops accents, and does not keep the spaces around punctuation."""
    if has_whole_words(processor.tokenizer):
        return
    changed = [
        (sentence, respelled)
        for sentence, ids in zip(sentences, processor.tokenize(sentences).input_ids, strict=True)
        if processor.tokenizer.unk_token_id not in ids
        and tokenize(respelled := processor.decode(ids)) != tokenize(sentence)
    ]
    if changed:
        logger.warning(
            f"{style}: BERT's tokens cannot spell {len(changed):,} of {len(sentences):,} "
            f"sentences: “{changed[0][0]}” comes back as “{changed[0][1]}”. "
            "--preset small keeps every spelling."
        )
