"""A family that loads any checkpoint as the paper's does, and tells a test what it is shown."""

from modeling_reg.checkpoints.loading import load_checkpoint
from modeling_reg.speakers.reg.speaker import RegSpeaker


def watched(on_see=lambda referents, conditions: None, on_generate=lambda *_, **__: None):
    """For `FAMILIES`. `on_generate` gets the speaker too, and may answer in its place."""

    class Watched(RegSpeaker):
        def see(self, subjects, conditions):
            on_see([subject.referent for subject in subjects], conditions)
            return super().see(subjects, conditions)

        def generate(self, *arguments, **options):
            said = on_generate(self, *arguments, **options)
            return said or super().generate(*arguments, **options)

    return lambda name, device: Watched(*load_checkpoint(name), name)
