"""Train a listener: python scripts/train_listener.py RECIPE DATA OUTPUT [UNPICTURED ...]"""

import logging
import sys
from pathlib import Path

from modeling_reg.core.errors import InputError
from modeling_reg.training.listener import train_listener
from modeling_reg.training.recipes import read_options

if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("modeling_reg").setLevel(logging.INFO)
    recipe, data, output, *unpictured = sys.argv[1:]
    try:
        flags = {"data": data, "output": output, "unpictured": unpictured}
        train_listener(read_options(Path(recipe), flags))
    except InputError as error:
        sys.exit(f"Error: {error}")
