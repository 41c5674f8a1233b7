"""The Space. `refexp publish space` puts the package, and any model and plug-ins, beside it."""

from pathlib import Path

from modeling_reg.demo.app import build_demo, launch
from modeling_reg.speakers.loading import load_speaker

HERE = Path(__file__).parent

model = HERE / "model" if (HERE / "model").is_dir() else None
demo = build_demo(load_speaker(model, plugins=sorted(HERE.glob("plugins/*.py"))))

if __name__ == "__main__":
    launch(demo)
