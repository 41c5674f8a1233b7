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

FLOOR = 1e-12  # under the slot, the probability of a word that is no noun


LISTENER_MARGIN = 0.1  # between cosines; in reranking it counts as one nat

IGNORED = -100  # a label that carries no loss


class NamingHead(nn.Module):
    """An open vocabulary: the next word is a trained one, or a slot that a kind's noun fills.

    The kind is read from the views' embeddings as the attention mixed them. The decoder appends
    that mixture to its state, so a noun, like any word, comes through the attention alone.

    States [..., width + embedding] -> log-probabilities [..., vocabulary].
    """

    kind_vectors: Tensor  # [kinds, embedding]: fitted before training, and then fixed
    kind_of: Tensor  # [namings]. A naming is a kind with one of its words.
    word_of: Tensor  # [namings]

    def __init__(self, config: RegConfig) -> None:
        super().__init__()
        self.config, width = config, config.hidden_size
        self.words = nn.Linear(width, config.vocab_size)
        self.slot = nn.Linear(width, 1)
        self.namings = nn.Linear(width, config.namings)
        self.register_buffer("kind_vectors", torch.zeros(config.kinds, config.embedding_size))
        for name in ("kind_of", "word_of"):
            self.register_buffer(name, torch.zeros(config.namings, dtype=torch.long))

    def kinds(self, embeddings: Tensor, sharpness: float = 1.0) -> Tensor:
        """[..., embedding] -> probabilities [..., kinds]."""
        with torch.autocast(embeddings.device.type, enabled=False):
            return F.linear(sharpness * embeddings.float(), self.kind_vectors.float()).softmax(-1)

    def routes(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Each word's log-probability as a trained word, and through the slot."""
        hidden, mixture = states.split(
            [self.config.hidden_size, self.config.embedding_size], dim=-1
        )
        chosen = torch.cat([self.words(hidden), self.slot(hidden)], dim=-1).float().log_softmax(-1)
        kinds = self.kinds(mixture, self.config.naming_sharpness)
        odds = self.namings(hidden).float().clamp(-30, 30).exp()
        per_odds = kinds / torch.zeros_like(kinds).index_add(-1, self.kind_of, odds)
        nouns = torch.zeros_like(chosen[..., :-1]).index_add(
            -1, self.word_of, odds * per_odds.index_select(-1, self.kind_of)
        )
        return chosen[..., :-1], chosen[..., -1:] + (nouns + FLOOR).log()

    def forward(self, states: Tensor) -> Tensor:
        return torch.logaddexp(*self.routes(states))


def pooled_partitions(config: RegConfig, encoded: RegEncoderOutput) -> Tensor:
    """[batch, partitions * width]: the mean of each one's visible states."""
    states, layout = encoded["last_hidden_state"], config.layout
    members = torch.stack([torch.from_numpy(layout.positions([name])) for name in layout.names])
    weights = (members.to(states.device) & encoded["attention_mask"][:, None]).to(states)
    return (F.normalize(weights, p=1, dim=-1) @ states).flatten(1)


class JointEmbedding(nn.Module):
    """The listener of Yu et al. (2017): objects and sentences as vectors in one space."""

    centre: Tensor
    spread: Tensor

    def __init__(self, config: RegConfig, size: int) -> None:
        super().__init__()
        pooled = len(config.layout.names) * config.hidden_size
        self.of_objects = nn.Sequential(nn.Linear(pooled, size), nn.ReLU(), nn.Linear(size, size))
        self.words = nn.Embedding(config.vocab_size, size)
        self.reader = nn.LSTM(size, size, batch_first=True)
        self.of_sentences = nn.Linear(size, size)
        self.register_buffer("centre", torch.zeros(pooled))
        self.register_buffer("spread", torch.ones(()))

    def standardise(self, pooled: Tensor) -> None:
        """Else all objects start as one vector, and stay so. Yu et al. have batch norm for this,
        which would make a gradient depend on how the batch is divided.
        """
        self.centre = pooled.mean(0)
        spread = (pooled - self.centre).std()
        self.spread = spread.where(spread > 0, 1)  # as for a single object

    def objects(self, pooled: Tensor) -> Tensor:
        """[objects, size], at length 1."""
        return F.normalize(self.of_objects((pooled - self.centre) / self.spread).float(), dim=-1)

    def sentences(self, labels: Tensor) -> Tensor:
        """[sentences, tokens], padded with negative numbers -> [sentences, size], at length 1."""
        with torch.autocast(labels.device.type, enabled=False):
            states = self.reader(self.words(labels.clamp(min=0)))[0]
            total = (states * (labels >= 0)[..., None]).sum(1)
            return F.normalize(self.of_sentences(total).float(), dim=-1)


def _closed_head(config: RegConfig) -> nn.Module:
    widths = [config.hidden_size, *[config.head_size] * (config.head_layers - 1)]
    head = nn.Sequential()
    for before, after in pairwise(widths):
        head.extend([nn.Linear(before, after), nn.ReLU()])
    return head.append(nn.Linear(widths[-1], config.vocab_size))


class RegForConditionalGeneration(PreTrainedModel, GenerationMixin):
    """The paper's model, which writes an expression from a box's target, location and context.

    Example:
        >>> model, processor = pipe.model, pipe.processor  # or each class's from_pretrained
        >>> box = [12, 40, 200, 150]
        >>> inputs = processor(images=["photo.jpg"], boxes=[box], return_tensors="pt")
        >>> ids = model.generate(**inputs, num_beams=3)
        >>> processor.batch_decode(ids, skip_special_tokens=True)
        >>> out = model(**inputs, decoder_input_ids=ids[:, :-1], output_attentions=True)
        >>> weights = out.cross_attentions[-1]
        >>> model.config.layout.shares(weights)  # [batch, heads, words, partitions]

    `encoder_attentions` and `cross_attentions` have the shape [batch, heads, queries, positions] in
    each layer. Those that `generate` returns under beam search are not reordered, so read them from
    a second pass as above. `config.layout` also has the partitions' `names` and `sizes`.

    Without this package, a checkpoint loads through `AutoModelForImageTextToText` and
    `AutoProcessor` with `trust_remote_code=True`.
    """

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
