"""The scores as `evaluate` modules, which work offline and in `evaluate.combine`."""

from typing import Any, ClassVar

import datasets
import evaluate

from modeling_reg.metrics.scoring import score

INPUTS = """
Args:
    predictions: one expression for each referent.
    references: the list of sentences of each referent.
    dataset, split: names for the signature.
    protocol: "original" keeps the first n sentences, n being the fewest that a referent has.
    language: an ISO 639 code; METEOR is for "en" alone. By default it is told from the text.
Returns:
    The scores ×100 (None where undefined), their `signature`, and `notes` on them.
"""


class _Score(evaluate.Metric):
    keys: ClassVar[tuple[str, ...]]

    def _info(self) -> evaluate.MetricInfo:
        text = datasets.Value("string")
        return evaluate.MetricInfo(
            description=self.__doc__,
            citation="",
            inputs_description=INPUTS,
            features=[
                datasets.Features({"predictions": text, "references": datasets.List(text)}),
                datasets.Features({"predictions": text, "references": text}),
            ],
        )

    def _compute(
        self,
        *,
        predictions: list[str],
        references: list[Any],
        dataset: str = "unnamed",
        split: str = "unnamed",
        protocol: str = "default",
        language: str | None = None,
    ) -> dict[str, Any]:
        result = score(
            predictions,
            [[item] if isinstance(item, str) else item for item in references],
            dataset=dataset,
            split=split,
            protocol=protocol,
            language=language,
            meteor="meteor" in self.keys,
        ).to_dict()
        return {key: result[key] for key in (*self.keys, "signature", "notes")}


class Bleu(_Score):
    """Corpus BLEU-1 and BLEU-2 (Papineni et al. 2002), as in coco-caption."""

    keys = ("bleu1", "bleu2")


class Cider(_Score):
    """CIDEr-D (Vedantam et al. 2015), with word weights from the references given."""

    keys = ("cider",)


class Meteor(_Score):
    """METEOR 1.5 (Denkowski & Lavie 2014). Needs Java."""

    keys = ("meteor",)


class RougeL(_Score):
    """ROUGE-L (Lin 2004), as in coco-caption."""

    keys = ("rouge_l",)
