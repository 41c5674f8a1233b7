# bundled, stage 2 of 2: greedy decoding learns the consensus of bundled-ce.yaml's result (--from).
name: [refcoco, refcoco+]
precision: int8
other_objects: 0.1
plain_people: true
min_word_count: 20
objective: consensus
ce_weight: 0.5  # so that it still gives people's sentences their due probability
batch_size: 32
epochs: 2
lr_drop_epoch: 1
patience: 0
learning_rate: 5.0e-4
warmup_epochs: 0.05
average_decay: 0.99
