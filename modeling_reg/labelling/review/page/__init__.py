"""The files of the review's page."""
