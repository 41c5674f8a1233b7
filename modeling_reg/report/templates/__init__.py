"""The report's page and style sheet. A package, so that they are installed with the code."""
