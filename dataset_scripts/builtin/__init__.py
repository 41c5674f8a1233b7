"""The sources that need no files of the user's."""
