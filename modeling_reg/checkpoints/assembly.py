"""An untrained model and its processor, from a configuration and a tokeniser."""

from typing import Any

from transformers import AutoTokenizer

from modeling_reg.core.hub import fetching, on_hub
from modeling_reg.model.configuration_reg import RegConfig
from modeling_reg.model.image_processing_reg import RegImageProcessor
from modeling_reg.model.modeling_reg import RegForConditionalGeneration
from modeling_reg.model.processing_reg import RegProcessor

BERT = "google-bert/bert-base-uncased"
MAX_NEW_TOKENS = 20


def bert_tokenizer() -> Any:
    with fetching(BERT):
        return AutoTokenizer.from_pretrained(BERT, **on_hub(BERT)[1])


def assemble(config: RegConfig, tokenizer: Any) -> tuple[RegForConditionalGeneration, RegProcessor]:
    """The tokeniser sets the config's vocabulary."""
    tokenizer.model_max_length = config.max_position_embeddings
    config.vocab_size, config.pad_token_id = len(tokenizer), tokenizer.pad_token_id
    config.decoder_start_token_id = tokenizer.cls_token_id
    config.eos_token_id = tokenizer.sep_token_id
    model = RegForConditionalGeneration(config)
    generation = model.generation_config
    generation.max_length = min(MAX_NEW_TOKENS + 1, config.max_position_embeddings)
    generation.suppress_tokens = sorted(set(tokenizer.all_special_ids) - {config.eos_token_id})
    generation._from_model_config = False
    image_processor = RegImageProcessor(
        config.image_size, config.grid_size, config.partitions or (), config.extra_partitions
    )
    return model, RegProcessor(image_processor, tokenizer, config.styles or ())
