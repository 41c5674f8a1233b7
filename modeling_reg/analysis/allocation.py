"""Where the shares go: by side and noun role, by kind of word, by layer and by head."""

from collections.abc import Iterator
from dataclasses import replace

from modeling_reg.analysis.bootstrap import Bootstrap
from modeling_reg.analysis.folder import SIDES, Run, Samples
from modeling_reg.analysis.statistic import Statistics, mean_measures, plain_means, under
from modeling_reg.analysis.word_classes import built_in_classes

GROUPS = ("encoder", "decoder", "head_nouns", "subordinate_nouns")
NOUN_CONTRAST = "head_minus_subordinate"


def sample_groups(run: Run, method: str) -> dict[str, Samples]:
    """The rows of the paper's Table 3, less those that the method does not define."""
    groups = {side: found for side in SIDES if (found := run.samples(side, method))}
    if words := groups.get("decoder"):
        for role in ("head", "subordinate"):
            groups[f"{role}_nouns"] = words.where(words.rows["role"] == role)
    return groups


def shares(run: Run, bootstrap: Bootstrap) -> Statistics:
    """Keys: method, group, measure."""
    found: Statistics = {}
    for method in run.methods:
        groups = {}
        for name, samples in sample_groups(run, method).items():
            groups[name] = mean_measures(bootstrap, run.partitions, samples)
            groups[name] |= plain_means(bootstrap, samples, "^(signed_|sinks_|prefix$)")
        head, other = groups.get("head_nouns", {}), groups.get("subordinate_nouns", {})
        groups[NOUN_CONTRAST] = {name: head[name] - other[name] for name in head if name in other}
        for name, statistics in groups.items():
            found |= under((method, name), statistics)
    return found


def classes_of(run: Run) -> dict[str, list[str]]:
    """A user's class replaces a built-in one of the same name."""
    categories = {*run.referents["category"].dropna(), *run.regions()["category"].dropna()}
    return built_in_classes(categories) | run.view.word_classes


def word_classes(run: Run, bootstrap: Bootstrap) -> Statistics:
    """Keys: method, class, measure."""
    classes = classes_of(run)
    found: Statistics = {}
    for method, words in _words(run):
        lowered = words.rows["word"].str.lower()
        for name, members in classes.items():
            chosen = words.where(lowered.isin(members) & ~words.rows["is_end"])
            found |= under((method, name), mean_measures(bootstrap, run.partitions, chosen))
    return found


def parts_of_speech(run: Run, bootstrap: Bootstrap) -> Statistics:
    """Keys: method, tag, measure. The commonest tag comes first."""
    found: Statistics = {}
    for method, words in _words(run) if run.info.has_roles else ():
        for tag in words.rows["pos"].value_counts().index:
            chosen = words.where(words.rows["pos"] == tag)
            found |= under((method, tag), mean_measures(bootstrap, run.partitions, chosen))
    return found


def faithfulness(run: Run, bootstrap: Bootstrap) -> Statistics:
    """Keys: method, group, measure. Empty unless the run tested its maps."""
    found: Statistics = {}
    for method in run.methods:
        for name, samples in sample_groups(run, method).items():
            found |= under((method, name), plain_means(bootstrap, samples, "^faithfulness$"))
    return found


def layers(run: Run, bootstrap: Bootstrap) -> Statistics:
    """Keys: method, side, layer, measure."""
    by_head = _by_head(run, bootstrap, "layers")
    return {(*key[:3], key[4]): statistic for key, statistic in by_head.items()}


def heads(run: Run, bootstrap: Bootstrap) -> Statistics:
    """Keys: method, side, layer, head, measure. α-norm is left out."""
    by_head = _by_head(run, bootstrap, "heads")
    return {key: value for key, value in by_head.items() if not key[4].startswith("norm_")}


def _words(run: Run) -> Iterator[tuple[str, Samples]]:
    for method in run.methods:
        if words := run.samples("decoder", method):
            yield method, words


def _by_head(run: Run, bootstrap: Bootstrap, table: str) -> Statistics:
    found: Statistics = {}
    for method in run.methods:
        for side in SIDES:
            if not (samples := run.samples(side, method)):
                continue
            for layer in range(run.layer_count(side, method, table)):
                saved = run.layer_shares(side, method, layer, table)[samples.rows.index]
                outside = run.layer_outside(method, layer, table) if run.prompt else None
                for head in range(saved.shape[1]):
                    own = replace(samples, shares=saved[:, head])
                    if outside is not None:
                        rows = samples.rows[["image_id"]]
                        own = replace(own, rows=rows.assign(outside=outside[rows.index, head]))
                    statistics = mean_measures(bootstrap, run.partitions, own)
                    found |= under((method, side, layer, head), statistics)
    return found
