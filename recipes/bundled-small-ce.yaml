# bundled-small, stage 1 of 2: cross-entropy. docs/bundled-model.md has the command.
preset: small
name: [refcoco, refcoco+, refcocog]
partition_dropout: 0.15
patience: 0
