"""One message for anything that cannot be fetched from the Hub."""

from collections.abc import Iterator
from contextlib import contextmanager

from modeling_reg.model.inputs import InputError


@contextmanager
def fetching(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError) as error:
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise InputError(
            f"Could not load '{name}': {reason}\nCheck the name or path, and the connection to the "
            "Hugging Face Hub. Without a network, fetch it elsewhere first and copy HF_HOME."
        ) from error
