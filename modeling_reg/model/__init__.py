"""The paper's network and processor. This code is saved with every checkpoint."""
