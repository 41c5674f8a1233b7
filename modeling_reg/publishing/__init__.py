"""Models, datasets and the demo to the Hugging Face Hub."""
