# bundled, stage 2 of 2: self-critical training, --from the result of bundled-ce.yaml.
name: [refcoco, refcoco+]
other_objects: 0.15
plain_people: true
objective: scst
scst_baseline: samples
ce_weight: 0.25
partition_dropout: 0.15
epochs: 6
patience: 0
learning_rate: 3.0e-4
warmup_epochs: 0.2
average_decay: 0.98
