"""The markup, styles and scripts of the page. A package, so that wheels carry them."""
