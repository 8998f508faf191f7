"""Runs quantised folders in mlx-lm, or in transformers with compressed-tensors.

Usage: runtimes.py TARGET TOKENS FOLDER..., with the packages of packers.txt on PYTHONPATH.
TOKENS is a .npy file. Each folder's logits go to FOLDER.npy, or what went wrong to FOLDER.txt.
"""

import sys
import traceback
from pathlib import Path

import numpy as np


def by_mlx(folder, tokens):
    import mlx.core as mx
    from mlx_lm.models.cache import make_prompt_cache
    from mlx_lm.utils import load_model

    model, _ = load_model(folder)
    model.set_dtype(mx.float32)
    return np.array(model(mx.array(tokens), cache=make_prompt_cache(model)))


def by_transformers(folder, tokens):
    import torch
    import transformers

    config = transformers.AutoConfig.from_pretrained(folder)
    model, found = getattr(transformers, config.architectures[0]).from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(found.values()), found
    with torch.no_grad():
        # It unpacks the weights as it first runs, and NVFP4's to BF16.
        try:
            model(torch.tensor(tokens[:1, :2]), use_cache=False)
        except RuntimeError:
            torch.nn.Module.float(model)
        return model(torch.tensor(tokens), use_cache=False).logits.float().numpy()


if __name__ == "__main__":
    run = by_mlx if sys.argv[1] == "mlx" else by_transformers
    for folder in map(Path, sys.argv[3:]):
        try:
            np.save(f"{folder}.npy", run(folder, np.load(sys.argv[2])))
        except Exception:
            Path(f"{folder}.txt").write_text(traceback.format_exc())
