# bundled, stage 1 of 2: cross-entropy. docs/bundled-model.md has the command.
preset: open
name: [refcoco, refcoco+, refcocog]
precision: int8
other_objects: 0.2
plain_people: true
min_word_count: 20
token_dropout: 0.5
learning_rate: 1.5e-3
warmup_epochs: 0.2
unpictured_epochs: 1
unpictured_share: 0.25
patience: 0
epochs: 8
lr_drop_epoch: 7
