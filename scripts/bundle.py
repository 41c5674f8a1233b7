"""Make a checkpoint the bundled model: python scripts/bundle.py CHECKPOINT"""

import sys
from pathlib import Path

from modeling_reg.checkpoints.bundle import ship

if __name__ == "__main__":
    ship(Path(sys.argv[1]))
