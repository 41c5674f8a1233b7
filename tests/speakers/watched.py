"""A family that loads any checkpoint as the paper's does, and tells a test what it is shown."""

from modeling_reg.checkpoints.loading import load_checkpoint
from modeling_reg.speakers.reg.speaker import RegSpeaker


def watched(on_see=lambda referents, conditions: None, on_generate=lambda *_, **__: None):
    """For `FAMILIES`. `on_generate` gets the speaker too, and may answer in its place."""

    class Watched(RegSpeaker):
        def encode(self, stimuli, conditions):
            on_see([stimulus.referent for stimulus in stimuli], conditions)
            return super().encode(stimuli, conditions)

        def beam_search(self, *arguments, **options):
            said = on_generate(self, *arguments, **options)
            return said or super().beam_search(*arguments, **options)

    return lambda source: Watched(*load_checkpoint(source.name), source.name)
