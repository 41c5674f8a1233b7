"""Train a listener: python scripts/train_listener.py RECIPE DATA OUTPUT"""

import logging
import sys
from pathlib import Path

from modeling_reg.core.errors import InputError
from modeling_reg.training.listener import train_listener
from modeling_reg.training.options import read_options

if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("modeling_reg").setLevel(logging.INFO)
    try:
        train_listener(
            read_options(Path(sys.argv[1]), {"data": sys.argv[2], "output": sys.argv[3]})
        )
    except InputError as error:
        sys.exit(f"Error: {error}")
