"""The code that is saved with a checkpoint. Files here import only their siblings."""
