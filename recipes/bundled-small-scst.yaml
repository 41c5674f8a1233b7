# bundled-small, stage 2 of 2: self-critical training, --from the result of bundled-small-ce.yaml.
name: [refcoco, refcoco+]
objective: scst
scst_baseline: samples
ce_weight: 0.5
partition_dropout: 0.15
epochs: 5
learning_rate: 2.0e-4
warmup_epochs: 0.2
average_decay: 0.98
