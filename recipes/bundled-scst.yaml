# bundled, stage 2 of 2: self-critical training, --from the result of bundled-ce.yaml.
name: [refcoco, refcoco+]
precision: int8
other_objects: 0.1
plain_people: true
min_word_count: 20
label_smoothing: 0.0
objective: scst
scst_baseline: samples
ce_weight: 0.2
unpictured_share: 0.12
epochs: 3
patience: 0
learning_rate: 3.0e-4
warmup_epochs: 0.1
average_decay: 0.99
