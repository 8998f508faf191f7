"""An output on a real file system that runs out of space."""

import subprocess

from support import PROGRAM, write_vectors


def test_a_disk_that_is_really_full(tmp_path):
    write_vectors(tmp_path / "in.safetensors", {"a": bytes(2 << 20)})
    (tmp_path / "disk").mkdir()
    script = """mount -t tmpfs -o size=1m none disk && echo old > disk/m.safetensors
        "$@" convert in.safetensors -o disk/m.safetensors --force
        echo $? $(ls -A disk) $(cat disk/*)"""
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", *PROGRAM]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout == "4 m.safetensors old\n" and "Free some space" in done.stderr
