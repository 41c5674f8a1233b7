"""The one error that is a user's to mend."""


class InputError(ValueError):
    """A user's mistake. The message names the cause and the remedy."""
