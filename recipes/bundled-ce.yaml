# bundled, stage 1 of 2: cross-entropy. docs/bundled-model.md has the command.
preset: open
name: [refcoco, refcoco+, refcocog]
other_objects: 0.3
plain_people: true
partition_dropout: 0.15
patience: 0
epochs: 12
lr_drop_epoch: 10
