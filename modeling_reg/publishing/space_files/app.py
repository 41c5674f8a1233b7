"""The Space. `refexp publish space` puts the package, and any model and plug-ins, beside it."""

from pathlib import Path

from modeling_reg.demo.app import build_demo, launch
from modeling_reg.describer import Describer
from modeling_reg.model.extra_partitions import load_plugins

HERE = Path(__file__).parent

load_plugins(sorted(HERE.glob("plugins/*.py")))
demo = build_demo(Describer.load(HERE / "model" if (HERE / "model").is_dir() else None))

if __name__ == "__main__":
    launch(demo)
