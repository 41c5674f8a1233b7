"""Tables, figures and pages, drawn from saved numbers alone."""
