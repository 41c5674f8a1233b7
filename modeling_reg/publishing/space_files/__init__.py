"""What `refexp publish space` copies to the top of a Space."""
