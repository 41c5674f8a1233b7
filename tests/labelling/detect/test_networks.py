"""Detectors for any words: small random ones against transformers' own reading, and a real one."""

import pytest
import torch
import transformers
from PIL import Image
from skimage import data

from modeling_reg.core.boxes import overlap
from modeling_reg.core.errors import InputError
from modeling_reg.labelling.detect.networks import load_network
from modeling_reg.labelling.options import DETECTOR

CPU = torch.device("cpu")
PICTURE = Image.fromarray(data.chelsea()).resize((96, 48))
CLASSES = ["sea star", "cup", "red sea cup"]
SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1}


def bert_tokenizer():
    """Grounding DINO knows its separators by BERT's ids."""
    words = {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]", 1012: "."}
    words |= dict(enumerate(["sea", "star", "cup", "red", "a", "photo", "of"], 1013))
    return transformers.BertTokenizer({words.get(n, f"w{n}"): n for n in range(1020)})


def saved(folder, model, processor):
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


def grounding_dino(folder, max_text_len=256):
    torch.manual_seed(0)
    backbone = transformers.SwinConfig(
        embed_dim=8, depths=[1, 1], num_heads=[1, 1], window_size=2, out_indices=[1, 2]
    )
    config = transformers.GroundingDinoConfig(
        backbone_config=backbone, text_config=transformers.BertConfig(**SIZES, vocab_size=1020),
        d_model=32, encoder_layers=1, decoder_layers=2, encoder_ffn_dim=8, decoder_ffn_dim=8,
        num_queries=12, num_feature_levels=2, max_text_len=max_text_len,
    )  # fmt: skip
    pictures = transformers.GroundingDinoImageProcessor(
        size={"shortest_edge": 32, "longest_edge": 64}
    )
    processor = transformers.GroundingDinoProcessor(pictures, bert_tokenizer())
    return saved(folder, transformers.GroundingDinoForObjectDetection(config), processor)


def owlv2(folder):
    """Its boxes are its four patches, and its scores are random."""
    torch.manual_seed(0)
    config = transformers.Owlv2Config(
        text_config=SIZES | {"vocab_size": 1020},
        vision_config=SIZES | {"image_size": 32, "patch_size": 16},
        projection_dim=8,
    )
    model = transformers.Owlv2ForObjectDetection(config)
    torch.nn.init.zeros_(model.box_head.dense2.weight)
    tokenizer = bert_tokenizer()
    tokenizer.model_max_length = 16
    pictures = transformers.Owlv2ImageProcessor(size={"height": 32, "width": 32})
    return saved(folder, model, transformers.Owlv2Processor(pictures, tokenizer))


@torch.no_grad()
def test_grounding_dinos_boxes_get_one_class_each(tmp_path):
    network = load_network(grounding_dino(tmp_path), CLASSES, CPU)
    inputs = network.processor(images=[PICTURE], text=[CLASSES], return_tensors="pt")
    outputs = network.model(**inputs)
    (stock,) = network.processor.post_process_grounded_object_detection(
        outputs, threshold=-1, target_sizes=[(48, 96)]
    )
    # [CLS] sea star . cup . red sea cup . [SEP]
    logits = [outputs.logits[0][:, tokens].amax(1) for tokens in ([1, 2], [4], [6, 7, 8])]
    best = torch.stack(logits).max(0)
    corners, scores, labels = network.propose(PICTURE, -1)
    torch.testing.assert_close(corners, stock["boxes"])
    torch.testing.assert_close(scores, best.values.sigmoid())
    assert labels.tolist() == best.indices.tolist()


@torch.no_grad()
def test_more_classes_than_a_caption_holds_take_several_passes(tmp_path):
    folder = grounding_dino(tmp_path, max_text_len=8)
    together = load_network(folder, CLASSES, CPU).propose(PICTURE, -1)
    last = load_network(folder, CLASSES[2:], CPU).propose(PICTURE, -1)
    assert set(together.labels[:12].tolist()) <= {0, 1}
    assert together.labels[12:].tolist() == [2] * 12
    torch.testing.assert_close(together.scores[12:], last.scores)


@torch.no_grad()
def test_owlv2s_boxes_are_of_the_padded_square(tmp_path):
    network = load_network(owlv2(tmp_path), [*CLASSES, "cup " * 30], CPU)
    corners, _, labels = network.propose(PICTURE, -1)
    assert (corners[:, 2:] - corners[:, :2]).flatten().tolist() == pytest.approx([48] * 8, abs=0.1)
    assert set(labels.tolist()) <= network.labels.keys()
    with pytest.raises(InputError, match="Add --detect-class"):
        load_network(str(tmp_path), [], CPU)


@pytest.mark.hub
@torch.no_grad()
def test_the_default_detector_finds_what_stock_detr_does_at_its_size():
    picture = Image.fromarray(data.coffee())
    corners, scores, labels = load_network(DETECTOR, [], CPU).propose(picture, 0.9)
    processor = transformers.AutoImageProcessor.from_pretrained(DETECTOR)
    inputs = processor(
        picture, size={"shortest_edge": 480, "longest_edge": 1333}, return_tensors="pt"
    )
    outputs = transformers.DetrForObjectDetection.from_pretrained(DETECTOR)(**inputs)
    (stock,) = processor.post_process_object_detection(outputs, 0.9, [(400, 600)])
    assert labels.tolist() == stock["labels"].tolist() != []
    torch.testing.assert_close(scores, stock["scores"], atol=1e-3, rtol=0)
    torch.testing.assert_close(corners, stock["boxes"], atol=0.1, rtol=0)


@pytest.mark.hub
@torch.no_grad()
def test_owl_vit_finds_the_astronauts_helmet():
    network = load_network("google/owlvit-base-patch32", ["starfish", "helmet", "piano"], CPU)
    corners, scores, labels = network.propose(Image.fromarray(data.astronaut()), 0.05)
    x1, y1, x2, y2 = corners[scores.argmax()].tolist()
    assert network.labels[int(labels[scores.argmax()])] == "helmet"
    assert overlap((x1, y1, x2 - x1, y2 - y1), (278, 340, 225, 172)) > 0.7
