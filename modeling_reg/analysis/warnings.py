"""What a reader must know before trusting a run's figures, or setting runs side by side."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from dataset_scripts.records import counted
from modeling_reg.analysis.comparison import (
    are_divided_alike,
    bootstrap_over,
    knows_pictures,
    shared_objects,
)
from modeling_reg.analysis.findings import FEWEST_IMAGES
from modeling_reg.analysis.folder import SIDES, Groups, Run
from modeling_reg.analysis.quality import JUDGES_ITSELF, listener_warnings
from modeling_reg.analysis.run_info import PAPER_KINDS, ListenerInfo, RunInfo
from modeling_reg.inference.flags import FLAGS
from modeling_reg.text.language import ENGLISH
from modeling_reg.text.roles import ROLES_VERSION, missing_model_message
from modeling_reg.text.spelling import word_spans

T = TypeVar("T")

_ALIKE: dict[str, Callable[[Run], Any]] = {
    "protocol": lambda run: run.info.settings.protocol,
    "expressions": lambda run: run.info.settings.expressions,
    "precision": lambda run: run.info.model.precision,
    "layers": lambda run: ",".join(map(str, run.layers or ())) or "all",
    "end token": lambda run: "counted" if run.counts_end else "left out",
    "parser": lambda run: run.info.parser.label,
    "partition sizes, on which α-norm and chance depend": lambda run: "+".join(
        run.size_ranges().values() if run.info.has_paper_partitions else ()
    ),
    "--absence": lambda run: run.info.settings.absence or "the model's default",
    "--coalitions": lambda run: run.info.settings.coalitions or "the default",
}
_ALIKE_IF_PROMPTED: dict[str, Callable[[Run], Any]] = {
    "prompt": lambda run: run.prompt,
    "having questions": lambda run: "yes" if run.info.has_questions else "no",
    "processor options": lambda run: run.info.model.processor_options or "none",
    "maps": lambda run: "relative" if run.info.settings.relative_maps else "plain",
}
_ALIKE_IN_LISTENERS: dict[str, Callable[[ListenerInfo], Any]] = {
    "the listener's prompt": lambda listener: listener.prompt_name,
    "listener": lambda listener: listener.fingerprint,
    "the listener's style": lambda listener: listener.style,
    "what the listener heard of an answer": lambda listener: (
        f"its phrase (rules {listener.frames})" if listener.frames else "all of it"
    ),
}
_ALIKE_IN_SEEDS: dict[str, Callable[[Run], Any]] = {
    "dataset": lambda run: run.info.dataset,
    "style": lambda run: run.info.settings.style,
    "prompt": lambda run: run.prompt,
    "decoding": lambda run: "/".join(map(str, run.info.settings.decoding_values.values())),
    "having a listener": lambda run: "yes" if run.info.listener else "no",
    "methods": lambda run: "+".join(sorted(run.methods)),
}


def setting_warnings(info: RunInfo) -> list[str]:
    """Those that are known before the model runs."""
    settings, model, warnings = info.settings, info.model, []
    if settings.protocol == "original":
        if "attention" in settings.methods and model.training_protocol != "original":
            warnings.append(
                "The original protocol averages padding queries, which this model was never "
                "trained on, so its decoder figures say little. Use the default protocol, or a "
                "model trained with --protocol original."
            )
        if others := [method for method in settings.methods if method != "attention"]:
            warnings.append(
                "The original protocol changes the shares of attention only; those of "
                f"{', '.join(others)} follow the default."
            )
    if model.nouns_from_attention and info.has_paper_partitions:
        warnings.append(
            "This model must favour the target by design, most of all for nouns, so two findings "
            "of Schüz and Zarrieß are not testable with it. To test those, use --model "
            "bundled-small, or train one with --preset small or --preset paper."
        )
    hides = "shapley" in settings.methods or any(condition.hide for condition in info.conditions)
    if hides and model.only_repaints:
        warnings.append(FLAGS["repainted"].message)
    elif hides and not model.partition_dropout:
        warnings.append(
            "The model was trained without partition dropout, so hiding a partition, as shapley "
            "and --hide do, gives it input of a kind that it has never seen."
        )
    if alone := info.without_distractors:
        warnings.append(
            f"{alone:,} referents have no distractor among the data's `objects`, so they were "
            f"decoded plainly and not by {info.needs_distractors}."
        )
    if info.is_own_listener:
        warnings.append(JUDGES_ITSELF)
    return _item_warnings(info) + warnings + _prompt_warnings(info) + _parser_warnings(info)


def _item_warnings(info: RunInfo) -> list[str]:
    """Of means over items that are not alike."""
    warnings = []
    if len(info.kinds) > 1:
        left_out = not info.has_paper_partitions and not info.kinds.keys().isdisjoint(PAPER_KINDS)
        warnings.append(
            f"The items are of several kinds ({tally(info.kinds)}). A mean pools all that have a "
            "partition of that name, whatever it is in each. “In parts” has each kind alone."
            + " For the paper's findings, analyse the boxes without the others." * left_out
            + " Nothing is scored, since some items have a question."
            * (info.has_questions and not info.has_only_questions)
        )
    if len(info.absences) > 1:
        warnings.append(
            f"The items' partitions were made absent in both ways ({tally(info.absences)}), and "
            "their Shapley values are pooled. Choose one with --absence."
        )
    return warnings


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name}: {count:,}" for name, count in counts.items())


def _prompt_warnings(info: RunInfo) -> list[str]:
    warnings = []
    if info.has_orders and not (info.other_order or info.is_other_order):
        warnings.append(
            "Only one order of the pictures was run, and the order moves shares a great deal. "
            "Leave out --one-order before you call anything a finding."
        )
    if info.reversed_blindly:
        warnings.append(
            "The other order's prompt was made by swapping sentences, and may say something "
            "untrue of its pictures. Read it, and if so write your own with --reversed-prompt."
        )
    return warnings


def _headless_warnings(run: Run) -> list[str]:
    """Answers of a prompted model in which no phrase that refers was found."""
    words = run.samples("decoder", run.methods[0])
    if not (run.prompt and words and run.is_generated and run.info.has_roles):
        return []
    total = run.item_column("question").isna().sum()  # an answer to a question has no roles
    count = total - words.rows.loc[words.rows["role"] == "head", "referent"].nunique()
    message = (
        f"{count:,} of {total:,} answers have no phrase with a head noun, and add "
        "nothing to the figures on head nouns."
    )
    return [message] * bool(count)


def _parser_warnings(info: RunInfo) -> list[str]:
    parser = info.parser
    if not parser.version:
        return [
            "The finding on nouns, word roles and parts of speech are unavailable: "
            f"{missing_model_message(parser.name)} Then analyse again."
        ]
    known = parser.language
    language = info.language or known
    if not info.has_roles:
        return [
            f"Word roles and parts of speech are unavailable for sentences in the language "
            f"'{language}', since {parser.name} parses '{known}'. Give --spacy-model one for that "
            f"language, or pass --language {known} if that is what they are."
        ]
    if known != ENGLISH:
        return [
            f"Sentences in the language '{known}' are parsed bare, which finds fewer head nouns, "
            "and a noun that names a place is subordinate. The built-in word classes are English."
        ]
    if info.settings.protocol == "default" and parser.roles < ROLES_VERSION:
        return [
            "An earlier release tagged these words. It missed some head nouns and counted places, "
            "such as “right”, as subordinate nouns. Analyse again for the figures on nouns."
        ]
    return []


def run_warnings(run: Run) -> list[str]:
    referents = run.referents
    warnings = setting_warnings(run.info)
    if (images := referents["image_id"].nunique()) < FEWEST_IMAGES:
        gain = "the intervals would be sound"
        if run.info.has_paper_partitions:
            gain = "the report would also test the findings of Schüz and Zarrieß (2023)"
        warnings.insert(
            0,
            f"All of this rests on {counted(images, 'photograph')}, so read it as an illustration. "
            f"With {FEWEST_IMAGES} or more, {gain}.",
        )
    if referents["in_training"].any():
        seen = referents[referents["in_training"]]
        warnings.append(
            f"The model was trained on {seen['image_id'].nunique():,} of the "
            f"{referents['image_id'].nunique():,} images analysed ({len(seen):,} of "
            f"{len(referents):,} referents), so these are not held-out figures."
        )
    if run.info.listener:
        warnings += listener_warnings(referents)
        if run.info.listener.counted_end_token:
            warnings.append(
                "An earlier release let this listener count each sentence's end token. Analyse "
                "again for its accuracy."
            )
    if run.view.pair and (count := len(bootstrap_over([run]).images)) < FEWEST_IMAGES <= images:
        warnings.append(
            f"--pair {run.view.pair} ties the photographs into only {counted(count, 'set')}, which "
            f"count as one photograph each. A sound interval needs {FEWEST_IMAGES}."
        )
    if run.layers and (whole := _unrestricted(run, run.layers)):
        warnings.append(
            f"--layers {','.join(map(str, run.layers))} does not restrict {', '.join(whole)}: "
            "those have no such layers of their own, and their figures cover the whole model."
        )
    warnings += _class_warnings(run) + _headless_warnings(run) + _object_warnings(run)
    flags = Counter(flag for names in referents["flags"] for flag in names)
    warnings += [
        f"{flags[name]:,} of {len(referents):,} referents {flag.counted}."
        for name, flag in FLAGS.items()
        if flags[name] and flag.counted
    ]
    return warnings + [note for split in run.info.splits.values() for note in split.notes]


def _object_warnings(run: Run) -> list[str]:
    if (rows := run.object_effects()).empty:
        return []
    objects = rows[rows["effect"].notna()].drop_duplicates(["referent", "object"])
    counts = {
        "have no outline in the data, so their whole box was repainted": ~objects["outlined"],
        "have no control, since their shape fits nowhere else": objects["control"].isna(),
    }
    return [
        f"{applies.sum():,} of {len(objects):,} context objects {what}."
        for what, applies in counts.items()
        if applies.any()
    ]


def _class_warnings(run: Run) -> list[str]:
    return [
        f"In the word class '{name}', {', '.join(split[:5])} can match nothing: each counts as "
        "several words here, as does each character of Chinese."
        for name, words in run.view.word_classes.items()
        if (split := [word for word in words if len(word_spans(word)) > 1])
    ]


def _unrestricted(run: Run, layers: Sequence[int]) -> list[str]:
    return [
        f"{method} ({side})"
        for method in run.methods
        for side in SIDES
        if run.samples(side, method) and run.layer_count(side, method) <= min(layers)
    ]


def report_warnings(groups: Groups) -> list[str]:
    runs = [run for seeds in groups.values() for run in seeds if not run.info.is_other_order]
    warnings = _differences_in("The runs", runs, _ALIKE)
    warnings += _differences_in("The runs", [run for run in runs if run.prompt], _ALIKE_IF_PROMPTED)
    if len(runs) > 1 and not are_divided_alike(runs):
        warnings.append(
            "The runs divide the same items into different partitions, so one name may not mean "
            "the same in each. Labels that differ so have no differences of their shares."
        )
    if len({bool(run.prompt) for run in runs}) > 1:
        warnings.append(
            "A prompted model's shares are of the weight that is not `outside`, while all of the "
            "paper's model's weight goes to partitions. Compare "
            f"{'Δ and ' * runs[0].info.has_paper_partitions}α-norm rather than α."
        )
    listeners = [run.info.listener for run in runs if run.info.listener]
    warnings += _differences_in("The runs", listeners, _ALIKE_IN_LISTENERS)
    counts = [len(run.referents) for run in runs]
    shared = [len(run.referents) for run in shared_objects(runs)] if len(runs) > 1 else counts
    if shared != counts and not all(map(knows_pictures, runs)):
        warnings.append(
            "An earlier release did not record which pictures it analysed, so its runs are paired "
            "only with runs on the very same data. Analyse again to pair them with others."
        )
    elif shared != counts:
        warnings.append(
            f"The runs cover different referents ({', '.join(f'{n:,}' for n in counts)}), and "
            f"{min(shared):,} objects are in all of them. Each run's figures use its own; a "
            "difference uses the objects that its two labels share, and is unpaired if none."
        )
    labels: dict[str, list[str]] = {}
    for label, seeds in groups.items():
        subject = f"The runs labelled {label} are averaged as seeds, but"
        warnings += _differences_in(subject, seeds, _ALIKE_IN_SEEDS)
        speakers = {(run.info.model.fingerprint, run.info.settings.sampling_seed) for run in seeds}
        if len(seeds) > len(speakers):
            warnings.append(f"{subject} some come from the same model, which understates the SD.")
        for warning in dict.fromkeys(c for run in seeds for c in run_warnings(run)):
            labels.setdefault(warning, []).append(label)
    of_one_run = sum(not seeds[0].info.is_other_order for seeds in groups.values()) == 1
    return warnings + [
        warning if of_one_run and len(names) == len(groups) else f"{', '.join(names)}: {warning}"
        for warning, names in labels.items()
    ]


def _differences_in(
    subject: str, items: list[T], aspects: dict[str, Callable[[T], Any]]
) -> list[str]:
    warnings = []
    for name, aspect in aspects.items():
        values = list(dict.fromkeys(str(aspect(item)) for item in items))
        if len(values) > 1:
            warnings.append(f"{subject} differ in {name}: {' against '.join(values)}.")
    return warnings
