"""Fine-tune a speaker with transformers' own Trainer.

python docs/examples/trainer.py DATA OUTPUT [MODEL]
"""

import sys

from transformers import Trainer, TrainingArguments

from dataset_scripts import load_referents
from modeling_reg import RegCollator, load_pipeline


def fine_tune(data, output, model="bundled-small"):
    pipe = load_pipeline(model)
    arguments = TrainingArguments(
        output,
        num_train_epochs=3,
        learning_rate=5e-4,
        eval_strategy="epoch",
        save_strategy="no",
        remove_unused_columns=False,  # the collator reads `image`, `bbox` and `sentences`
    )
    trainer = Trainer(
        pipe.model,
        arguments,
        data_collator=RegCollator(pipe.processor),
        train_dataset=load_referents(data, split="train"),
        eval_dataset=load_referents(data, split="val", limit=64),
        processing_class=pipe.processor,
    )
    trainer.train()
    trainer.save_model()
    return trainer


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    fine_tune(*sys.argv[1:])
