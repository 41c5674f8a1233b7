# The paper's transformer on a CPU, over cached features. docs/results.md has what it shows.
preset: paper
backbone: timm/resnet50.a1_in1k
freeze_backbone: true
colour_jitter: false
max_steps: 680  # two epochs of the subset, and a quarter at a tenth of the rate
learning_rate: 3.0e-4
warmup_epochs: 0.3
lr_drop_epoch: 2
dropout: 0.0  # a CPU draws its masks slowly, and the training is short
