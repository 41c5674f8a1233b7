"""The shape of a model, and what a checkpoint records of its training."""

from typing import Any

from transformers import PreTrainedConfig

from modeling_reg.core.boxes import LOCATION_VALUES
from modeling_reg.core.errors import InputError
from modeling_reg.core.layout import Grid, PartitionLayout

from .comparison import COMPARISON_SIZES, VISUAL_COMPARISON, comparisons_in
from .saved_code import SelfContained

FORMAT_VERSION = 3
VISUAL_PARTITIONS = ("target", "context")
PAPER_PARTITIONS = ("target", "location", "context")
SIZES = (
    "image_size", "grid_size", "hidden_size", "num_attention_heads", "intermediate_size",
    "encoder_layers", "decoder_layers", "head_size", "head_layers", "max_position_embeddings",
)  # fmt: skip


def build_layout(names: list[str], grid_size: int, extra_sizes: dict[str, int]) -> PartitionLayout:
    known = dict.fromkeys(VISUAL_PARTITIONS, grid_size**2)
    known |= {"location": len(LOCATION_VALUES), **COMPARISON_SIZES, **extra_sizes}
    if not names or len(set(names)) < len(names) or not set(names) <= set(known):
        raise InputError(
            f"Cannot build the partitions {names}. Name each once, from: {', '.join(known)}. "
            "Register any other with `register_partition` or --plugin."
        )
    grids = dict.fromkeys(VISUAL_PARTITIONS, (Grid(grid_size, grid_size),))
    return PartitionLayout.contiguous({name: known[name] for name in names}, grids)


class RegConfig(SelfContained, PreTrainedConfig):
    """The shape of the paper's model. `refexp train --set NAME=VALUE` changes any field.

    The defaults are the paper's. The values in brackets are those of the preset `small`.

    Fields:
        partitions, extra_partitions: The parts of the input in their order, by default target,
            location and context; and the sizes of those that a plugin adds.
        backbone, backbone_type, backbone_options: The image encoder: `timm/NAME`, a Hub id of
            DINOv2 or SigLIP, or `conv`; and arguments for `timm.create_model`. ResNet-101
            (DINOv2-small). Batch norm is always frozen, and a ResNet runs at stride 16.
        freeze_backbone: False (True).
        image_size, grid_size: The side of a view in pixels, 224, and in tokens, 14 (8).
        context_image_size: If not 0, the context is shrunk to this side.
        stretch_views: Stretch each view to its square, in place of padding it.
        colour_bins: Add each cell's colour histogram to its token, with this many bins a channel: 0
            (4).
        location_frequencies: Fourier features of the location's values: 0 (4).
        learned_positions: Add a learned embedding to each input token: False (True).
        hidden_size, intermediate_size, num_attention_heads: 256, 2048 and 8 (192, 384 and 4).
        encoder_layers, decoder_layers: 6 and 6 (1 and 2).
        layerwise_connections: Decoder layer i attends to encoder layer i, and not to the last.
        head_layers, head_size: The perceptron that gives the logits: 3 (1) layers of 512.
        dropout, attention_dropout, feature_dropout: 0.1, 0.1 and 0 (0.1, 0 and 0.2).
        max_position_embeddings: The longest expression, 128 tokens.
        naming_sharpness, unsure_below, free_nouns: For an open vocabulary: a factor on the
            categories' scores, the probability below which a noun is flagged, and whether a noun
            may come from any partition.

    Set by training:
        vocab_size, pad_token_id, decoder_start_token_id, eos_token_id, styles: The tokeniser's
            sizes and ids, and the names of the training sets.
        kinds, namings, has_blank_kind, listener_size: The sizes of an open vocabulary, and of a
            listener that was trained along.
        training_protocol, partition_dropout, smallest_box_share: What results are checked against.
        is_encoder_decoder, use_cache: As in transformers.
        format_version: A checkpoint keeps its own when it is saved again, and with it its
            fingerprint.
    """

    model_type = "reg"
    attribute_map = {"num_hidden_layers": "decoder_layers"}  # noqa: RUF012

    format_version: int = FORMAT_VERSION

    partitions: list[str] | None = None
    extra_partitions: dict[str, int] | None = None
    image_size: int = 224
    context_image_size: int = 0
    grid_size: int = 14
    stretch_views: bool = False

    backbone: str = "timm/resnet101.tv2_in1k"
    backbone_type: str = "timm"
    backbone_options: dict[str, Any] | None = None
    freeze_backbone: bool = False
    colour_bins: int = 0
    location_frequencies: int = 0
    learned_positions: bool = False

    hidden_size: int = 256
    num_attention_heads: int = 8
    intermediate_size: int = 2048
    encoder_layers: int = 6
    decoder_layers: int = 6
    layerwise_connections: bool = False
    head_size: int = 512
    head_layers: int = 3
    dropout: float = 0.1
    attention_dropout: float = 0.1
    feature_dropout: float = 0.0

    kinds: int = 0
    namings: int = 0
    free_nouns: bool = False
    has_blank_kind: bool = False
    naming_sharpness: float = 1.0
    unsure_below: float = 0.5

    listener_size: int = 0

    vocab_size: int = 30522
    max_position_embeddings: int = 128
    pad_token_id: int = 0
    decoder_start_token_id: int = 101
    eos_token_id: int = 102
    styles: list[str] | None = None
    is_encoder_decoder: bool = True
    use_cache: bool = True

    training_protocol: str = "default"
    partition_dropout: float = 0.0
    smallest_box_share: float = 0.0

    def __post_init__(self, **kwargs: Any) -> None:
        if self.format_version > FORMAT_VERSION:
            raise InputError(
                f"This checkpoint has format {self.format_version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade refexp-partitions."
            )
        self.partitions = list(PAPER_PARTITIONS if self.partitions is None else self.partitions)
        self.extra_partitions = dict(self.extra_partitions or {})
        self.backbone_options = dict(self.backbone_options or {})
        self.styles = list(self.styles or [])
        self._check_shape()
        super().__post_init__(**kwargs)

    @property
    def comparisons(self) -> list[str]:
        return comparisons_in(self.partitions or (), self.extra_partitions or ())

    def _check_shape(self) -> None:
        for name in SIZES:
            if getattr(self, name) < 1:
                raise InputError(f"{name} is {getattr(self, name)}. Give 1 or more.")
        if min(self.colour_bins, self.location_frequencies) < 0:
            raise InputError("colour_bins and location_frequencies must be 0 or more.")
        if self.image_size < max(16, self.grid_size):
            raise InputError(f"image_size is {self.image_size}. Give at least 16 and grid_size.")
        if self.context_image_size and self.context_image_size < 16:
            raise InputError("Give a context_image_size of at least 16, or 0 for image_size.")
        if self.kinds and (
            self.backbone_type != "siglip" or "target" not in (self.partitions or [])
        ):
            raise InputError(
                "An open vocabulary needs a SigLIP backbone and the partition `target`. "
                "For another shape, use --preset small."
            )
        if VISUAL_COMPARISON in self.comparisons and "target" not in (self.partitions or []):
            raise InputError(f"The partition {VISUAL_COMPARISON} needs `target` too. Add it.")
        if self.naming_sharpness <= 0:
            raise InputError(f"naming_sharpness is {self.naming_sharpness}. Give more than 0.")
        for name in ("dropout", "attention_dropout", "feature_dropout", "unsure_below"):
            if not 0 <= getattr(self, name) < 1:
                raise InputError(
                    f"{name} is {getattr(self, name)}. Give a share from 0 to below 1."
                )
        build_layout(self.partitions or [], self.grid_size, self.extra_partitions or {})
        if self.hidden_size % self.num_attention_heads or self.hidden_size % 2:
            raise InputError("hidden_size must be even and a multiple of num_attention_heads.")
        if self.layerwise_connections and self.encoder_layers != self.decoder_layers:
            raise InputError(
                "layerwise_connections pairs decoder layer i with encoder layer i. "
                "Give encoder_layers and decoder_layers the same value."
            )

    @property
    def embedding_size(self) -> int:
        """Of a view's embedding, if the vocabulary is open."""
        return (self.backbone_options or {})["hidden_size"] if self.kinds else 0

    @property
    def layout(self) -> PartitionLayout:
        return build_layout(self.partitions or [], self.grid_size, self.extra_partitions or {})


RegConfig.register_for_auto_class()
