"""The values that a run takes for the options that were not given. Needs no torch."""

from typing import Any

PRESET_VALUES: dict[str, dict[str, Any]] = {
    "paper": {},
    "small": {
        "epochs": 12,
        "batch_size": 128,
        "learning_rate": 1e-3,
        "weight_decay": 0.05,
        "warmup_epochs": 1.0,
        "max_grad_norm": 1.0,
        "label_smoothing": 0.1,
        "partition_dropout": 0.15,
        "token_dropout": 0.3,
        "colour_jitter": False,
        "average_decay": 0.995,
        "min_word_count": 3,
        "mixed_precision": "bf16",
    },
    "tiny": {
        "epochs": 2,
        "batch_size": 64,
        "learning_rate": 2e-3,
        "backbone_learning_rate": 2e-3,
        "warmup_epochs": 0.1,
        "lr_drop_epoch": 2,
        "max_grad_norm": 1.0,
        "partition_dropout": 0.3,
        "colour_jitter": False,
    },
}
PRESET_VALUES["open"] = PRESET_VALUES["small"]
ADAPTER_VALUES = {
    "epochs": 3,
    "batch_size": 32,
    "learning_rate": 5e-4,
    "warmup_epochs": 0.1,
    "max_grad_norm": 1.0,
    "partition_dropout": 0.15,
    "colour_jitter": False,
}
FINE_TUNING = {"batch_size": 32, "lr_drop_epoch": 20}  # little data: more steps, at the full rate
FINE_TUNING_RATE = {"ce": 0.5, "mmi": 0.3, "scst": 0.1, "slr": 0.3, "consensus": 0.3}  # a factor
OBJECTIVE_VALUES: dict[str, dict[str, Any]] = {
    "scst": {"ce_weight": 0.0, "token_dropout": 0.0},
    "consensus": {"ce_weight": 0.0, "token_dropout": 0.0, "samples": 16},
}
