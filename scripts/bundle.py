"""Make a checkpoint this clone's bundled speaker: python scripts/bundle.py CHECKPOINT [NAME]"""

import sys
from pathlib import Path

from modeling_reg.checkpoints.bundle import ship
from modeling_reg.checkpoints.names import BUNDLED, BUNDLED_SMALL

BUNDLES = Path(__file__).parents[1] / "modeling_reg" / "checkpoints"

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[2:] not in ([], [BUNDLED], [BUNDLED_SMALL]):
        sys.exit(__doc__)
    folder = BUNDLES / (*sys.argv[2:], BUNDLED)[0]
    ship(Path(sys.argv[1]), folder)
    print(f"Wrote {folder}. Its README.md was kept, so bring the scores there up to date.")
