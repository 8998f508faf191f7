"""What torch.save writes besides plain tensors is listed in full, or reported."""

import random

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint
import torch.utils.serialization
from peers.equal import assert_reads_equal
from support import codes, failure, names, query, said, warnings
from torch.distributed.tensor import DeviceMesh, DTensor, Shard
from torch.testing._internal.distributed.fake_pg import FakeStore

DENSE = torch.tensor([[0.0, 1, 0, 0], [2, 0, 0, 0], [0, 0, 0, 3], [0, 0, 0, 0]])
CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "m.pt"


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_arrays_are_tensors(file, protocol, zipped):
    arrays = {"c": CUBE, "fortran": CUBE.T, "axes": CUBE.transpose(1, 0, 2), "step": CUBE[:, ::2]}
    content = arrays | {"w": DENSE}
    torch.save(content, file, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    assert_reads_equal(file, {name: torch.as_tensor(value) for name, value in content.items()})
    assert warnings(file) == "" and query("info", file)["foreign_globals"] == []


@pytest.mark.parametrize(
    ("layout", "block", "indices"),
    [
        (torch.sparse_coo, None, ["indices"]),
        (torch.sparse_csr, None, ["crow_indices", "col_indices"]),
        (torch.sparse_csc, None, ["ccol_indices", "row_indices"]),
        (torch.sparse_bsr, (2, 2), ["crow_indices", "col_indices"]),
        (torch.sparse_bsc, (2, 2), ["ccol_indices", "row_indices"]),
    ],
)
def test_a_sparse_tensor_is_its_parts(file, layout, block, indices):
    sparse = DENSE.to_sparse(layout=layout, blocksize=block)
    torch.save({"s": sparse}, file)
    parts = {f"s.{part}": getattr(sparse, part)() for part in [*indices, "values"]}
    assert_reads_equal(file, parts | {"s.size": torch.tensor(sparse.shape)})
    assert codes(query("ls", file, "--strict"), "warning") == ["not-decoded"]


def per_tensor(scale, zero):
    return torch._make_per_tensor_quantized_tensor(DENSE.to(torch.int8), scale, zero)


def per_channel(axis):
    scales, zeros = torch.arange(1.0, 5).double(), torch.arange(4)
    return torch._make_per_channel_quantized_tensor(DENSE.to(torch.int8), scales, zeros, axis)


def test_a_quantised_tensor_is_its_parts(file):
    whole, rows = per_tensor(0.1, 3), per_channel(1)
    torch.save({"whole": whole, "rows": rows}, file)
    want = {
        "whole": whole.int_repr(),
        "whole.q_scale": torch.tensor(whole.q_scale(), dtype=torch.float64),
        "whole.q_zero_point": torch.tensor(whole.q_zero_point()),
        "rows": rows.int_repr(),
        "rows.q_scale": rows.q_per_channel_scales(),
        "rows.q_zero_point": rows.q_per_channel_zero_points(),
        "rows.q_axis": torch.tensor(rows.q_per_channel_axis()),
    }
    assert_reads_equal(file, want)
    assert "whole, rows" in said(query("ls", file, "--strict"), "not-decoded")


def coo(size):
    return torch.sparse_coo_tensor([[0, 1]], [1.0, 2], size, check_invariants=True)


UNEQUAL = {
    "array": lambda: (CUBE, CUBE + 1),
    "scale": lambda: (per_tensor(0.5, 3), per_tensor(0.25, 3)),
    "zero point": lambda: (per_tensor(0.5, 3), per_tensor(0.5, 4)),
    "axis": lambda: (per_channel(0), per_channel(1)),
    "size": lambda: (coo([2]), coo([3])),
    "layout": lambda: (DENSE.to_sparse_csr(), DENSE.T.to_sparse_csc()),
}


@pytest.mark.parametrize("difference", UNEQUAL)
def test_diff_and_hash_see_all_that_defines_a_tensor(tmp_path, difference):
    files = [tmp_path / "a.pt", tmp_path / "b.pt"]
    for file, value in zip(files, UNEQUAL[difference](), strict=True):
        torch.save({"w": DENSE, "t": value}, file)
    assert not query("diff", *files, status=1)["equal"]
    assert query("hash", files[0])["hash"] != query("hash", files[1])["hash"]


@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
def test_a_nested_tensor_is_mentioned(file, layout):
    torch.save({"n": torch.nested.nested_tensor([DENSE, DENSE[1:]], layout=layout)}, file)
    assert "not-decoded" in codes(query("ls", file, "--strict"))


def test_one_ranks_dtensors(file):
    torch.distributed.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    try:
        shard = DTensor.from_local(DENSE, DeviceMesh("cpu", [0, 1]), [Shard(0)], run_check=False)
        torch.save({"w": shard}, file)
    finally:
        torch.distributed.destroy_process_group()
    assert "w (DTensor [8, 4])" in said(query("ls", file), "no-values")
    assert "one rank's shard" in failure("ls", file, "--strict")


def test_a_distributed_checkpoint_of_one_process(tmp_path):
    weights = {"a": DENSE, "b": DENSE + 1}
    folder = tmp_path / "saved"
    torch.distributed.checkpoint.save(weights, checkpoint_id=folder, no_dist=True)
    assert "one rank's pieces" in failure("ls", folder / "__0_0.distcp")
    assert_reads_equal(folder, weights)

    torch.distributed.checkpoint.save({"a": DENSE}, checkpoint_id=tmp_path / "one", no_dist=True)
    assert "no-values" in codes(query("ls", tmp_path / "one" / "__0_0.distcp"))


@pytest.mark.parametrize("zipped", [True, False])
def test_an_ordinary_training_state_has_no_warning(file, zipped):
    model = torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range(40)))
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    state = {
        "model": model.state_dict(),
        "module": model,
        "optimizer": optimizer.state_dict(),
        "scheduler": torch.optim.lr_scheduler.StepLR(optimizer, 3).state_dict(),
        "rng_state": [random.getstate(), np.random.get_state(), torch.get_rng_state()],
    }
    torch.save(state, file, _use_new_zipfile_serialization=zipped)
    assert warnings(file) == ""


def test_wide_padding_is_no_stray_bytes(file):
    with torch.utils.serialization.config.patch({"save.storage_alignment": 4096}):
        torch.save({"a": DENSE, "b": DENSE + 1}, file)
    assert file.stat().st_size > 3 * 4096 and warnings(file) == ""


def test_a_view_leaves_part_of_its_storage_unused(file):
    torch.save({"row": DENSE[0]}, file)
    assert "48 bytes" in said(query("ls", file, "--strict"), "unused-storage")


def test_torchscript_with_extra_files(file):
    traced = torch.jit.trace(torch.nn.Linear(2, 2), torch.ones(2))
    torch.jit.save(traced, file)
    assert names(file) == ["bias", "weight"] and warnings(file) == ""
    traced._save_for_lite_interpreter(str(file))
    assert warnings(file) == ""
    torch.jit.save(traced, file, _extra_files={"labels.txt": "cat"})
    assert "labels.txt" in said(query("ls", file, "--strict"), "not-listed")
