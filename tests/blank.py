from PIL import Image


def save_blank(_, path):
    """In place of `save_figure`: drawing its figures would be most of a report's time."""
    Image.new("1", (1, 1)).save(path, "PNG", dpi=(72, 72))
