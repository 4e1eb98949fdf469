"""Train on texts, with a Hugging Face encoder that is either frozen or fine-tuned.

It needs the extra `text`. The settings are in text.toml.
"""

from argparse import Namespace
from typing import Any

import numpy as np
import pandas as pd
import torch
import transformers
import xarray as xr
from ensunc.recipes import read_config

import ensunc


def read_texts(config: Namespace, cases: np.ndarray) -> pd.DataFrame:
    """Return the row of each graded case, with a column `input` that follows the template."""
    try:
        table = pd.read_csv(config.texts, dtype=str, keep_default_na=False)
        table["input"] = [config.template.format(**row) for row in table.to_dict("records")]
        return table.set_index("case", verify_integrity=True).loc[cases]
    except (KeyError, ValueError) as error:
        raise ensunc.InputError(
            f"{config.texts} could not be used ({error}). Save it as CSV UTF-8 with commas, with a "
            f"column case, one row for each graded case, and the columns of {config.template!r}."
        ) from None


def embed(tokens: dict[str, torch.Tensor], config: Namespace) -> np.ndarray:
    """Average the encoder's last layer over each text's tokens, leaving out the padding."""
    encoder = transformers.AutoModel.from_pretrained(config.encoder).to(config.device).eval()
    means = []
    for rows in torch.arange(len(tokens["input_ids"])).split(config.batch_size):
        used = tokens["attention_mask"][rows].bool().any(0)  # Further padding only costs time.
        batch = {name: part[rows][:, used].to(config.device) for name, part in tokens.items()}
        with torch.no_grad():
            states = encoder(**batch).last_hidden_state
        mask = batch["attention_mask"][..., None]
        means.append((states * mask).sum(1).cpu() / mask.sum(1).cpu())
    return torch.cat(means).float().numpy()


def main(argv: list[str] | None = None) -> None:
    config = read_config(__file__, argv)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    grades = ensunc.read_grades(config.grades, **config.table)
    if isinstance(grades, xr.DataTree):
        raise ensunc.InputError("The table holds several findings. Choose one, as with --grade.")
    cases = grades["case"].values
    texts = read_texts(config, cases)
    if "group" in texts and "group" not in grades:  # A group is never divided by the split.
        grades["group"] = ("case", texts["group"].to_numpy(object))

    tokenizer = transformers.AutoTokenizer.from_pretrained(config.encoder)
    options = {"padding": True, "truncation": True, "max_length": config.max_length}
    tokens = dict(tokenizer(list(texts["input"]), return_tensors="pt", **options))

    def network(outputs: int) -> torch.nn.Module:
        classifier = transformers.AutoModelForSequenceClassification
        return classifier.from_pretrained(config.encoder, num_labels=outputs)

    training: dict[str, Any]
    if config.finetune:
        training = {"features": tokens, "network": network, "epochs": config.epochs}
        training |= {"learning_rate": config.learning_rate, "batch_size": config.batch_size}
    else:
        training = {"features": embed(tokens, config)}
    ensunc.run_study(
        grades,
        config.out,
        methods=config.methods,
        members=config.members,
        folds=config.folds,
        evidence=False,
        seed=config.seed,
        device=config.device,
        **training,
    )


if __name__ == "__main__":
    main()
