"""Tells transformers' Auto classes about ours, so that no `trust_remote_code` is needed."""

from transformers import AutoConfig, AutoImageProcessor, AutoModelForImageTextToText, AutoProcessor

from modeling_reg.model.configuration_reg import RegConfig
from modeling_reg.model.image_processing_reg import RegImageProcessor
from modeling_reg.model.modeling_reg import RegForConditionalGeneration
from modeling_reg.model.processing_reg import RegProcessor

AutoConfig.register(RegConfig.model_type, RegConfig, exist_ok=True)
AutoModelForImageTextToText.register(RegConfig, RegForConditionalGeneration, exist_ok=True)
AutoImageProcessor.register(
    RegConfig,
    image_processor_classes={"pil": RegImageProcessor, "torchvision": RegImageProcessor},
    exist_ok=True,
)
AutoProcessor.register(RegConfig, RegProcessor, exist_ok=True)
