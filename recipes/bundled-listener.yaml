# bundled-listener. docs/listener.md has the command.
name: [refcoco, refcoco+]
other_objects: 0.5
epochs: 10
batch_size: 64
learning_rate: 2.0e-3
weight_decay: 0.1
