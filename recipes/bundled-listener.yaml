# bundled-listener. docs/how-to/train.md has the command.
name: [refcoco, refcoco+]
precision: int8
other_objects: 0.5
unpictured_share: 0.3
epochs: 18
batch_size: 128
learning_rate: 3.0e-3
weight_decay: 0.01
