"""The one error that is a user's to mend."""


class InputError(ValueError):
    """A mistake in what was given. The message names the cause and the remedy.

    The commands print it, and exit with status 2.
    """
