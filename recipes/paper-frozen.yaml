# The paper's transformer on a CPU, over cached features. docs/results/paper.md has the command.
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
  feature_dropout: 0.1
min_word_count: 10
label_smoothing: 0.0
optimiser: muon  # under AdamW, so few steps leave it saying "man in white"
batch_size: 128
learning_rate: 7.0e-4
warmup_epochs: 0.03
average_decay: 0.98
patience: 0
unpictured_epochs: 1
unpictured_share: 0.12
token_dropout: 0.75
token_dropout_epochs: 5  # the last epoch sees all 397 tokens, as inference does
lr_drop_epoch: 5
epochs: 6
