# A LoRA adapter for SmolVLM-256M, sized for a CPU. docs/results/paper.md has the command.
from: HuggingFaceTB/SmolVLM-256M-Instruct
name: [refcoco, refcoco+]
limit: 600
val_limit: 30
processor_options:  # one view of 384 px a picture, which is 36 tokens
  do_image_splitting: false
  max_image_size: {longest_edge: 384}
  image_seq_len: 36
epochs: 1
batch_size: 24
average_decay: 0.95
