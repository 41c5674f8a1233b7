"""ROUGE-L (Lin 2004), as coco-caption computes it."""

from collections.abc import Sequence

from pycocoevalcap.rouge.rouge import Rouge

from modeling_reg.text.tokenizer import tokenize


def rouge_l(expression: str, references: Sequence[str]) -> float:
    """One item's score, from 0 to 1. The corpus score is the mean."""
    candidate, *sentences = (" ".join(tokenize(text)) for text in (expression, *references))
    return Rouge().calc_score([candidate], sentences) if candidate else 0.0
