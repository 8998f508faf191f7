"""Each torch.distributed rank loads only its share of a Llama, and passes its states to the next.

weightmap split MODEL --node a=200MB --node b=200MB -o shares
python pipeline_shares.py "The capital of France is" logits.pt shares/a shares/b
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import transformers
import weightmap
from torch.multiprocessing.spawn import spawn


def load_stage(folder: str, is_last: bool) -> Any:
    """The model with only the share's layers. What the share lacks takes no memory."""
    share = weightmap.open(folder, partial=True)
    config = transformers.AutoConfig.from_pretrained(folder)
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config)
    weights = weightmap.read({name: t.astype("F32") for name, t in share.items()}, "torch")
    model.load_state_dict(weights, strict=False, assign=True)
    body: Any = model.model
    body.layers = torch.nn.ModuleList(body.layers[layer.number] for layer in share.layers)
    body.rotary_emb = type(body.rotary_emb)(config)
    if not is_last:
        body.norm = torch.nn.Identity()
    elif config.tie_word_embeddings:
        model.lm_head.weight = body.embed_tokens.weight
    print(f"{share.metadata['weightmap.share.node']} loaded {share.nbytes} bytes\n", end="")
    return model


@torch.no_grad()
def run_rank(rank: int, prompt: str, output: str, shares: list[str], meeting_place: str) -> None:
    dist.init_process_group("gloo", init_method=meeting_place, rank=rank, world_size=len(shares))
    is_last = rank + 1 == len(shares)
    model = load_stage(shares[rank], is_last)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(shares[rank])
    ids = tokenizer(prompt, return_tensors="pt").input_ids
    if rank == 0:
        states = model.model.embed_tokens(ids)
    else:
        states = torch.empty(*ids.shape, model.config.hidden_size)
        dist.recv(states, rank - 1)
    states = model.model(inputs_embeds=states, use_cache=False).last_hidden_state
    if is_last:
        logits = model.lm_head(states)
        torch.save(logits, output)
        print(prompt + tokenizer.decode(logits[0, -1].argmax()))
    else:
        dist.send(states, rank + 1)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    text, file, *folders = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        spawn(run_rank, (text, file, folders, Path(scratch, "ranks").as_uri()), len(folders))
