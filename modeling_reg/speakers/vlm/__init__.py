"""Decoder-only vision-language models of the Hub, prompted with a template."""
