"""How much of the training sentences a vocabulary can say."""

import logging
from collections import defaultdict
from collections.abc import Sequence

from modeling_reg.core.errors import InputError
from modeling_reg.metrics.markers import marker_note
from modeling_reg.model.processing_reg import RegProcessor
from modeling_reg.text.tokenizer import tokenize
from modeling_reg.training.corpus import Corpus, Example
from modeling_reg.training.vocabulary import has_whole_words

logger = logging.getLogger(__name__)

HOPELESS, NOTABLE = 0.5, 0.1  # shares of unknown tokens


def check_coverage(corpus: Corpus, processor: RegProcessor, min_word_count: int) -> None:
    """A model never says an unknown token, so it cannot learn a sentence that is mostly such."""
    remedy = "BERT's tokens do not fit this language. Use --preset small, without --from."
    if has_whole_words(processor.tokenizer):
        lower = f", or lower --min-word-count (now {min_word_count})" * (min_word_count > 1)
        remedy = f"Add sentences{lower}."
    validation = _by_style(corpus.val)
    for style, sentences in _by_style(corpus.train).items():
        share, later = (_unknown(own, processor) for own in (sentences, validation[style]))
        said = (
            f"{style}: {share:.1%} of the training tokens and {later:.1%} of the validation tokens "
            f"are unknown to the vocabulary of {len(processor.tokenizer):,}."
        )
        if share > HOPELESS:
            raise InputError(f"{said} {remedy}")
        if share > NOTABLE or later > HOPELESS:
            logger.warning(f"{said} {remedy}")
        else:
            logger.info(said)
        if note := marker_note(sentences, "sentences", "The model would say them: remove them."):
            logger.warning(f"{style}: {note}")
        _warn_of_respelling(style, sentences, processor)


def _by_style(examples: Sequence[Example]) -> dict[str, list[str]]:
    sentences: dict[str, list[str]] = defaultdict(list)
    for example in examples:
        for style, own in example.sentences.items():
            sentences[style] += own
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
        (sentence, said)
        for sentence, ids in zip(sentences, processor.tokenize(sentences).input_ids, strict=True)
        if processor.tokenizer.unk_token_id not in ids
        and tokenize(said := processor.decode(ids)) != tokenize(sentence)
    ]
    if changed:
        logger.warning(
            f"{style}: BERT's tokens cannot spell {len(changed):,} of {len(sentences):,} "
            f"sentences: “{changed[0][0]}” comes back as “{changed[0][1]}”. "
            "--preset small keeps every spelling."
        )
