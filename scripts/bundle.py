"""Make a checkpoint this clone's bundled model: python scripts/bundle.py CHECKPOINT"""

import sys
from pathlib import Path

from modeling_reg.checkpoints.bundle import ship

FOLDER = Path(__file__).parents[1] / "modeling_reg" / "checkpoints" / "bundled"

if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    ship(Path(sys.argv[1]), FOLDER)
    print(f"Wrote {FOLDER}. Its README.md was kept, so bring the scores there up to date.")
