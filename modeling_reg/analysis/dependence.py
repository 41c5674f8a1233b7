"""The signed methods' figures, apart from the words that the picture hardly affects."""

from modeling_reg.analysis.allocation import sample_groups
from modeling_reg.analysis.bootstrap import Bootstrap
from modeling_reg.analysis.folder import Run
from modeling_reg.analysis.statistic import Statistics, mean_measures, means, plain_means, under
from modeling_reg.attribution.measures import looked_elsewhere
from modeling_reg.attribution.methods import METHODS


def dependence(run: Run, bootstrap: Bootstrap) -> Statistics:
    """Keys: method, group, measure. `hardly_affected` is a rate of all words, and the other
    measures are of the rest. `disagree` is the rate at which the model looked elsewhere.
    """
    found: Statistics = {}
    attention = sample_groups(run, "attention") if "attention" in run.methods else {}
    for method in (name for name in run.methods if METHODS[name].signed):
        for group, words in sample_groups(run, method).items():
            is_affected = ~words.rows["hardly_affected"].to_numpy(bool)
            affected = words.where(is_affected)
            measured = mean_measures(bootstrap, run.partitions, affected)
            statistics = {name: s for name, s in measured.items() if not name.startswith("norm_")}
            statistics |= plain_means(bootstrap, affected, "^(signed_|baseline$)")
            statistics |= plain_means(bootstrap, words, "^hardly_affected$")
            if group in attention:
                signed = affected.rows[[f"signed_{name}" for name in run.partitions]].to_numpy()
                differs = looked_elsewhere(signed, attention[group].shares[is_affected]) >= 0
                statistics |= means(
                    bootstrap, affected.rows["image_id"], {"disagree": 1.0 * differs}
                )
            found |= under((method, group), statistics)
    return found
