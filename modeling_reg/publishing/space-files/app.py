"""The Space. `refexp publish space` puts the package, and any model and plug-ins, beside it."""

from pathlib import Path

from modeling_reg.demo.app import build_demo, launch
from modeling_reg.demo.reproduce import Launch
from modeling_reg.inference.models import ModelOptions, load_models
from modeling_reg.speakers.options import SpeakerOptions

HERE = Path(__file__).parent

model = str(HERE / "model") if (HERE / "model").is_dir() else None
options = SpeakerOptions(model, plugins=(*sorted(HERE.glob("plugins/*.py")),))
demo = build_demo(load_models(ModelOptions([options])).speaker, started=Launch(options))

if __name__ == "__main__":
    launch(demo)
