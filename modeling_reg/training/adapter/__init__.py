"""A LoRA adapter for a vision-language model, in training."""
