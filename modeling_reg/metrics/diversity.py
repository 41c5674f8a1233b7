"""What overlap scores do not show: how varied expressions are, and how often they are ambiguous."""

from collections import Counter
from collections.abc import Sequence

from modeling_reg.text.tokenizer import tokenize


def diversity(
    expressions: Sequence[str], image_ids: Sequence[int | str]
) -> dict[str, float | None]:
    """Distinct words, mean length in words, and `same_as_neighbour`: of the referents that share
    their image with another, the percentage that also share their expression with one.
    """
    sentences = [tuple(tokenize(expression)) for expression in expressions]
    uses = Counter(zip(image_ids, sentences, strict=True))
    in_company = sum(count for count in Counter(image_ids).values() if count > 1)
    ambiguous = sum(count for count in uses.values() if count > 1)
    return {
        "vocabulary_size": len({word for sentence in sentences for word in sentence}),
        "mean_length": sum(map(len, sentences)) / len(sentences) if sentences else None,
        "same_as_neighbour": 100 * ambiguous / in_company if in_company else None,
    }
