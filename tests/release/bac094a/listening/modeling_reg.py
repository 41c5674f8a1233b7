"""The encoder-decoder of Schüz & Zarrieß (2023), for the stock `generate`."""

from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import DynamicCache, EncoderDecoderCache, GenerationMixin, PreTrainedModel
from transformers.modeling_outputs import Seq2SeqLMOutput

from .configuration_reg import RegConfig
from .decoder import RegDecoder
from .encoder import RegEncoder, RegEncoderOutput
from .layers import WeightRecorder
from .matching import JointEmbedding
from .naming import NamingHead

IGNORED = -100  # a label that carries no loss


def _closed_head(config: RegConfig) -> nn.Module:
    widths = [config.hidden_size, *[config.head_size] * (config.head_layers - 1)]
    head = nn.Sequential()
    for before, after in pairwise(widths):
        head.extend([nn.Linear(before, after), nn.ReLU()])
    return head.append(nn.Linear(widths[-1], config.vocab_size))


class RegForConditionalGeneration(PreTrainedModel, GenerationMixin):
    """Generates an expression for a box from [target; location; context]."""

    config_class = RegConfig
    base_model_prefix = "reg"
    main_input_name = "pixel_values"
    input_modalities = ("image", "text")
    accepts_loss_kwargs = False  # the loss is a batch's mean, and Trainer must know that
    _supports_sdpa = True
    _no_split_modules = ("RegEncoder", "RegDecoder")

    def __init__(self, config: RegConfig) -> None:
        super().__init__(config)
        self.encoder = RegEncoder(config)
        self.decoder = RegDecoder(config)
        self.head = NamingHead(config) if config.kinds else _closed_head(config)
        if config.listener_size:
            self.listener = JointEmbedding(config, config.listener_size)
        self.post_init()
        self._freeze()

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> Any:
        loaded = super().from_pretrained(*args, **kwargs)
        (loaded[0] if isinstance(loaded, tuple) else loaded)._freeze()  # loading thaws everything
        return loaded

    def _freeze(self) -> None:
        if self.encoder.views:
            self.encoder.backbone.freeze()

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Linear | nn.Conv2d | nn.Embedding | nn.LayerNorm | nn.GroupNorm):
            module.reset_parameters()

    def get_input_embeddings(self) -> nn.Module:
        return self.decoder.word_embeddings

    def prepare_decoder_input_ids_from_labels(self, labels: Tensor) -> Tensor:
        ids = F.pad(labels[:, :-1], (1, 0), value=self.config.decoder_start_token_id)
        return ids.masked_fill(ids == IGNORED, self.config.pad_token_id)

    def generate(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("max_new_tokens") is not None:  # or it warns of the checkpoint's default
            kwargs.setdefault("max_length", None)
        return super().generate(*args, **kwargs)

    def prepare_inputs_for_generation(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        kwargs.pop("referent_index", None)  # it goes with the labels, which generation ignores
        return super().prepare_inputs_for_generation(*args, **kwargs)

    def token_log_probs(self, states: Tensor, labels: Tensor, as_sampled: bool = False) -> Tensor:
        """Each label's log-probability given the decoder's output, and 0 where it is ignored.

        The head runs only where there is a label. `as_sampled` leaves out the tokens that
        `generate` suppresses, which gives the distribution that it draws from.
        """
        scored = labels != IGNORED
        logits = self.head(states[scored]).float()
        if as_sampled:
            logits[:, self.generation_config.suppress_tokens or []] = -torch.inf
        picked = -F.cross_entropy(logits, labels[scored], reduction="none")
        return picked.new_zeros(labels.shape).masked_scatter(scored, picked)

    def forward(
        self,
        pixel_values: Tensor | None = None,
        context_pixel_values: Tensor | None = None,
        location: Tensor | None = None,
        visible: Tensor | None = None,
        extra_values: Tensor | None = None,
        features: Tensor | None = None,
        style_ids: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        decoder_attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        referent_index: Tensor | None = None,
        encoder_outputs: RegEncoderOutput | None = None,
        cache: EncoderDecoderCache | None = None,
        use_cache: bool | None = None,
        output_attentions: bool | None = None,
        output_hidden_states: bool | None = None,
        return_dict: bool | None = None,
        neighbour_places: Tensor | None = None,
        neighbour_pixel_values: Tensor | None = None,
        **kwargs: Any,
    ) -> Seq2SeqLMOutput | tuple[Any, ...]:
        """Takes what `RegProcessor` returns, and `labels` or `decoder_input_ids`.

        Images, `location`, `visible` and `style_ids` have a row per referent. Text has a row per
        sentence; where the two differ, `referent_index` names each sentence's referent.
        Attentions are per layer [batch, heads, queries, all positions].
        """
        if "past_key_values" in kwargs:  # ignoring it would give wrong text without an error
            cache = kwargs["past_key_values"]
        if "style" in kwargs:
            raise ValueError("Pass `style` to the processor, which turns it into `style_ids`.")
        if output_attentions is None:
            output_attentions = self.config.output_attentions
        if decoder_input_ids is None:
            if labels is None:
                raise ValueError("Pass `decoder_input_ids` or `labels`, or call `generate`.")
            decoder_input_ids = self.prepare_decoder_input_ids_from_labels(labels)
        if encoder_outputs is None:
            encoder_outputs = self.encoder(
                pixel_values,
                context_pixel_values,
                location,
                visible,
                extra_values,
                features,
                output_attentions=output_attentions,
                output_hidden_states=output_hidden_states,
                neighbour_places=neighbour_places,
                neighbour_pixel_values=neighbour_pixel_values,
            )
        if use_cache and cache is None:
            cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        if style_ids is not None and referent_index is not None:
            style_ids = style_ids[referent_index]

        recorder = WeightRecorder(None) if output_attentions else None
        states = self.decoder(
            decoder_input_ids,
            encoder_outputs,
            decoder_attention_mask,
            referent_index,
            style_ids,
            cache,
            recorder,
        )
        logits = self.head(states[-1])
        loss = None
        if labels is not None:
            loss = F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())
        output = Seq2SeqLMOutput(
            loss=loss,
            logits=logits,
            cache=cache,
            decoder_hidden_states=states if output_hidden_states else None,
            decoder_attentions=recorder.weights["self"] if recorder else None,
            cross_attentions=recorder.weights["cross"] if recorder else None,
            encoder_last_hidden_state=encoder_outputs.last_hidden_state,
            encoder_hidden_states=encoder_outputs.hidden_states,
            encoder_attentions=encoder_outputs.attentions,
        )
        return output.to_tuple() if return_dict is False else output


RegForConditionalGeneration.register_for_auto_class("AutoModelForImageTextToText")
