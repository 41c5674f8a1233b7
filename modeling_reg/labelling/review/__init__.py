"""What follows `generate`: its rows, a person's decisions on them, and the export of both."""
