"""Hugging Face's Trainer, with its arguments in a JSON file."""

import sys
from dataclasses import dataclass

import torch
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    HfArgumentParser,
    Trainer,
    TrainingArguments,
    set_seed,
)


@dataclass
class ModelArguments:
    hidden_size: int = 16
    num_attention_heads: int = 2


def main():
    parser = HfArgumentParser((ModelArguments, TrainingArguments))
    if len(sys.argv) == 2 and sys.argv[1].endswith(".json"):
        model_args, training_args = parser.parse_json_file(sys.argv[1])
    else:
        model_args, training_args = parser.parse_args_into_dataclasses()

    set_seed(training_args.seed)
    tokens = torch.randint(1, 20, (600, 8))
    rows = [{"input_ids": row, "labels": int(row[0] < 10)} for row in tokens]
    config = BertConfig(vocab_size=20, num_hidden_layers=1, intermediate_size=32, **vars(model_args))
    trainer = Trainer(
        model=BertForSequenceClassification(config),
        args=training_args,
        train_dataset=rows[:400],
        eval_dataset=rows[400:],
    )
    trainer.train()
    trainer.save_model()
    trainer.save_state()


if __name__ == "__main__":
    main()
