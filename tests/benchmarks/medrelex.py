"""Sentence features for `medrelex`: python medrelex.py DATA_FOLDER OUT.npz"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from transformers import AutoModel, AutoTokenizer

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"

if __name__ == "__main__":
    cases = pd.read_csv(Path(sys.argv[1]) / "cases.csv", dtype=str, keep_default_na=False)
    tokenizer, encoder = AutoTokenizer.from_pretrained(ENCODER), AutoModel.from_pretrained(ENCODER)
    texts = (cases.term1 + " / " + cases.term2 + ": " + cases.sentence).tolist()
    features = []
    for start in range(0, len(texts), 32):
        tokens = tokenizer(
            texts[start : start + 32], padding=True, truncation=True, return_tensors="pt"
        )
        with torch.inference_mode():
            states = encoder(**tokens).last_hidden_state
        mask = tokens["attention_mask"][..., None]
        features.append(((states * mask).sum(1) / mask.sum(1)).numpy())
    np.savez(sys.argv[2], features=np.concatenate(features), case=cases.case.to_numpy(dtype=str))
    grades = pd.read_csv(Path(sys.argv[1]) / "grades.csv", dtype=str)
    grades.merge(cases[["case", "group"]]).to_csv(
        Path(sys.argv[2]).with_suffix(".csv"), index=False
    )
