"""Each picture's detections in a file of the cache, so that no job finds them twice."""

from contextlib import suppress

from pydantic import TypeAdapter, ValidationError

from modeling_reg.core.cache import cache_folder, digest
from modeling_reg.core.files import read_image_bytes
from modeling_reg.core.images import open_image
from modeling_reg.core.outputs import atomic_file
from modeling_reg.labelling.detect.detector import Detection, Detector

_SAVED = TypeAdapter(tuple[str, list[Detection]])  # with a seal, which shows damage


def detections_in(path: str, detector: Detector) -> list[Detection]:
    content = read_image_bytes(path)
    key = digest(content)
    file = cache_folder("detections") / detector.fingerprint / key[:2] / f"{key}.json"
    with suppress(FileNotFoundError, ValidationError):
        seal, found = _SAVED.validate_json(file.read_bytes())
        if seal == digest(key, found):
            return found
    found = detector.find(open_image({"bytes": content, "path": path}))
    with atomic_file(file) as scratch:
        scratch.write_bytes(_SAVED.dump_json((digest(key, found), found)))
    return found
