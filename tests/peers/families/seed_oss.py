"""Seed-OSS."""

from peers.families.editing import older
from peers.families.row import DECODER, Family

FAMILIES = {
    "seed_oss": Family(
        ["qwen2"], DECODER | {"head_dim": 32}, publish=older(rope_scaling={"rope_type": "default"})
    ),
}
