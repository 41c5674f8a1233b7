# The paper's transformer on a CPU, over cached features. docs/results.md has the command.
preset: small  # for its vocabulary of whole words: BERT's would take three times as long
backbone: timm/resnet50.a1_in1k
model:  # the rest of the shape is the paper's
  grid_size: 14
  colour_bins: 0
  location_frequencies: 0
  learned_positions: false
  hidden_size: 256
  intermediate_size: 2048
  num_attention_heads: 8
  encoder_layers: 6
  decoder_layers: 6
  head_layers: 3
  dropout: 0.0  # a CPU draws its masks slowly
min_word_count: 10
token_dropout: 0.6
batch_size: 96
learning_rate: 4.0e-4
warmup_epochs: 0.15
average_decay: 0.98
patience: 0
unpictured_epochs: 1
unpictured_share: 0.05
epochs: 6
lr_drop_epoch: 5
