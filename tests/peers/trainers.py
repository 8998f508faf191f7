"""Trains small models for a step on four gloo ranks, and saves them in each distributed form:

    trainers.py FOLDER

It needs the packages of trainers.txt on PYTHONPATH.

Beside each case's folder, NAME.pt has what the library's own tool makes of it. The ranks are forked
after the imports, meet through a file, and talk over loopback.
"""

import copy
import multiprocessing.connection
import os
import sys
from pathlib import Path

os.environ.update(GLOO_SOCKET_IFNAME="lo", DS_ACCELERATOR="cpu", OMP_NUM_THREADS="1")
os.environ.update(MASTER_ADDR="127.0.0.1", TORCHDYNAMO_DISABLE="1", HF_HUB_OFFLINE="1")

import deepspeed
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import transformers
from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint
from torch import nn
from torch.distributed.checkpoint import filesystem, format_utils, state_dict
from torch.distributed.fsdp import FullyShardedDataParallel, StateDictType, fully_shard
from torch.distributed.tensor import (
    DTensor,
    Partial,
    Replicate,
    Shard,
    distribute_tensor,
    init_device_mesh,
    parallel,
)
from torch.distributed.tensor.placement_types import _StridedShard

RANKS = 4
FOLDER = Path(sys.argv[1])
LLAMA = Path(__file__).parent.parent / "models" / "llama"
# With this off, DeepSpeed does not compile its own collectives.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False


class Toy(nn.Module):
    """No size divides by the ranks, and one leaves some of them with nothing."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed = nn.Embedding(13, 3)
        self.up = nn.Linear(3, 7)
        self.frozen = nn.Linear(7, 3, bias=False).requires_grad_(False)
        self.gain = nn.Parameter(torch.randn(2, 1, 3))
        self.head = nn.Linear(3, 13, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("table", torch.randn(5))
        self.register_buffer("seen", torch.tensor(7))

    def forward(self, tokens):
        hidden = self.frozen(self.up(self.embed(tokens)))
        return (self.head(hidden * self.gain),)


def llama():
    torch.manual_seed(0)
    config = transformers.LlamaConfig.from_pretrained(LLAMA, intermediate_size=37)
    return transformers.LlamaForCausalLM(config)


def loss_of(model):
    return model(torch.tensor([[1, 2, dist.get_rank()]]))[0].float().square().mean()


def step(model):
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=0.1)
    loss_of(model).backward()
    optimizer.step()
    return optimizer


def keep(name, tensors):
    """For the forms that have no tool of their own: what the ranks gather among themselves."""
    whole = {k: v.full_tensor() if isinstance(v, DTensor) else v for k, v in tensors.items()}
    if dist.get_rank() == 0:
        torch.save(whole, FOLDER / f"{name}.pt")


def save_by_rank(name, content, kind="model"):
    (FOLDER / name).mkdir(exist_ok=True)
    torch.save(content, FOLDER / name / f"{kind}_world_size_{RANKS}_rank_{dist.get_rank()}.pt")


def save_in_each_form(name, tensors):
    dcp.save(tensors, checkpoint_id=FOLDER / f"dcp-{name}")
    save_by_rank(f"ranks-{name}", tensors)
    keep(f"ranks-{name}", tensors)


def save_fully_sharded(name, model, mesh):
    fully_shard(model, mesh=mesh)
    optimizer = step(model)
    weights, moments = state_dict.get_state_dict(model, optimizer)
    save_in_each_form(name, weights)
    save_by_rank(f"ranks-{name}", optimizer.state_dict(), "optim")
    save_by_rank(f"ranks-{name}", {"rng": torch.get_rng_state()}, "extra_state")
    return weights, moments


def save_torch_forms():
    line = init_device_mesh("cpu", (RANKS,))
    square = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))

    weights, moments = save_fully_sharded("toy", Toy(), line)
    state = {"model": weights, "optimizer": moments, "step": 12}
    dcp.save(state, storage_writer=dcp.FileSystemWriter(FOLDER / "dcp-nested", thread_count=2))
    save_by_rank("ranks-nested", state)
    keep("ranks-nested", {f"model.{name}": weight for name, weight in weights.items()})
    dcp.save(weights, checkpoint_id=FOLDER / "alone", use_collectives=False)
    keep("alone", weights)
    # safetensors refuses tied weights.
    weights = {name: weight.clone() for name, weight in weights.items()}
    state["model"] = weights
    form = filesystem.SerializationFormat.SAFETENSORS
    dcp.save(state, storage_writer=dcp.FileSystemWriter(FOLDER / "safe", serialization_format=form))
    keep("safe", {f"model.{name}": weight for name, weight in weights.items()})
    files = {name: 1 + i % 2 for i, name in enumerate(weights)}
    writer = dcp.HuggingFaceStorageWriter(FOLDER / "hub", files, save_distributed=True)
    dcp.save(weights, storage_writer=writer)
    keep("hub", weights)

    weights, moments = save_fully_sharded("llama", llama(), line)
    # The norm is on one rank alone, so the others write no second file.
    whole = {name: weight.clone() for name, weight in weights.items()}
    whole["model.norm.weight"] = whole["model.norm.weight"].full_tensor()
    files = {name: 1 + (name == "model.norm.weight") for name in whole}
    writer = dcp.HuggingFaceStorageWriter(FOLDER / "hub-llama", files, save_distributed=True)
    dcp.save(whole, storage_writer=writer)
    keep("hub-llama", whole)
    # torchtitan has the model at the top, and torch's recipe has all under one key.
    dcp.save(weights | {"optimizer": moments}, checkpoint_id=FOLDER / "dcp-titan")
    dcp.save({"app": {"model": weights, "optim": moments}}, checkpoint_id=FOLDER / "dcp-recipe")

    save_fully_sharded("hybrid", Toy(), square)
    model = nn.Sequential(nn.Embedding(13, 6), nn.Linear(6, 12), nn.Linear(12, 5))
    for weight in model.parameters():
        dist.broadcast(weight.data, 0)
    plan = {"1": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    parallel.parallelize_module(model, square["tensor"], plan)
    fully_shard(model, mesh=square["data"])
    save_in_each_form("both", model.state_dict())

    torch.manual_seed(0)
    cube = torch.randn(5, 7, 3).bfloat16()
    turned = dist.DeviceMesh("cpu", [[3, 1], [2, 0]])
    placed = {
        "grid": distribute_tensor(cube, square, [Shard(0), Shard(1)]),
        "twice": distribute_tensor(cube, square, [Shard(1), Shard(1)]),
        "last": distribute_tensor(cube, line, [Shard(2)]),
        "copied": distribute_tensor(cube, square, [Replicate(), Replicate()]),
        "empty": distribute_tensor(torch.zeros(0, 3), line, [Shard(0)]),
        "transposed": distribute_tensor(cube[0], line, [Shard(0)]).t(),
    }
    save_in_each_form("placed", placed)
    strided = [_StridedShard(1, split_factor=2), Shard(1)]
    save_by_rank(
        "ranks-strided", {"w": distribute_tensor(cube, square, strided, src_data_rank=None)}
    )
    keep("ranks-strided", {"w": cube})
    piece = cube.chunk(2, 0)[turned.get_coordinate()[0]].chunk(2, 1)[turned.get_coordinate()[1]]
    layout = {"shape": cube.shape, "stride": cube.stride()}
    save_by_rank(
        "ranks-turned",
        {"w": DTensor.from_local(piece.clone(), turned, [Shard(0), Shard(1)], **layout)},
    )
    keep("ranks-turned", {"w": cube})
    save_by_rank("partial", {"w": DTensor.from_local(cube, line, [Partial()])})

    # The first FSDP saves ShardedTensors, unless it is given a mesh.
    for name, options in [("first", {}), ("first-mesh", {"device_mesh": line})]:
        whole = Toy().requires_grad_()
        model = FullyShardedDataParallel(
            copy.deepcopy(whole), device_id=torch.device("cpu"), **options
        )
        with FullyShardedDataParallel.state_dict_type(model, StateDictType.SHARDED_STATE_DICT):
            save_by_rank(f"ranks-{name}", model.state_dict())
        keep(f"ranks-{name}", whole.state_dict())


def save_two_steps():
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("copies", "shards"))
    model = fully_shard(Toy(), mesh=mesh)
    for number in [1, 2]:
        step(model)
        save_by_rank(f"hybrid-{number}", model.state_dict())
        counted = {"table": model.table, "step": number}
        dcp.save(counted, checkpoint_id=FOLDER / f"alone-{number}", use_collectives=False)


def save_zero(name, model, stage, half=False, **zero):
    trained = [p for p in model.parameters() if p.requires_grad]
    groups = [{"params": [p for p in trained if (p.ndim == 1) == flat]} for flat in [False, True]]
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 4096, **zero},
        "bf16": {"enabled": half},
    }
    optimizer = torch.optim.AdamW(groups, lr=0.1)
    engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]
    engine.backward(loss_of(engine))
    engine.step()
    engine.save_checkpoint(FOLDER / name)
    if stage == 1:
        keep(f"module-{name}", model.state_dict())
    if half:
        # What a Trainer saves beside the checkpoint, and then the step after.
        engine.save_16bit_model(FOLDER / f"module-{name}")
        engine.backward(loss_of(engine))
        engine.step()
        engine.save_checkpoint(FOLDER / f"later-{name}")


def save_deepspeed_forms():
    save_zero("zero-1", Toy(), 1)
    save_zero("zero-2", Toy(), 2, half=True, round_robin_gradients=True)
    save_zero("zero-llama", llama(), 2)
    save_zero(
        "zero-3",
        Toy(),
        3,
        half=True,
        sub_group_size=5,
        stage3_gather_16bit_weights_on_model_save=True,
    )


def work(rank):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(RANKS))
    store = dist.FileStore(str(FOLDER / "meeting"), RANKS)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=RANKS)
    save_torch_forms()
    save_two_steps()
    save_deepspeed_forms()
    dist.barrier()


def main():
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=work, args=[rank], daemon=True) for rank in range(RANKS)]
    for rank in ranks:
        rank.start()
    while ranks:
        multiprocessing.connection.wait([rank.sentinel for rank in ranks])
        if any(rank.exitcode for rank in ranks):
            sys.exit("a rank has failed")
        ranks = [rank for rank in ranks if rank.exitcode != 0]
    for folder in list(FOLDER.glob("dcp-*")):
        format_utils.dcp_to_torch_save(folder, f"{folder}.pt")
    for folder in list(FOLDER.glob("zero-*")):
        torch.save(get_fp32_state_dict_from_zero_checkpoint(str(folder)), f"{folder}.pt")


main()
