# bundled-small, stage 1 of 2: cross-entropy. docs/how-to/train.md has the command.
preset: small
name: [refcoco, refcoco+, refcocog]
partition_dropout: 0.15
patience: 0
