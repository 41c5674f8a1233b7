"""`refexp analyze` as a script, for `accelerate launch`."""

from modeling_reg.cli.app import main

if __name__ == "__main__":
    main("analyze")
