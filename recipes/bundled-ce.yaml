# bundled, stage 1 of 2: cross-entropy. docs/how-to/train.md has the command.
preset: open
name: [refcoco, refcoco+, refcocog]
precision: int8
model:
  dropout: 0.0  # a CPU draws its masks slowly, and most sentences are seen only twice
other_objects: 0.2
plain_people: true
min_word_count: 20
label_smoothing: 0.0
token_dropout: 0.5
learning_rate: 1.5e-3
warmup_epochs: 0.15
unpictured_epochs: 1
unpictured_share: 0.15
patience: 0
epochs: 7
lr_drop_epoch: 6
