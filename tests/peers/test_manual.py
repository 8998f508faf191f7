"""The examples in the README and the manual run, with a real model as ./model."""

import os
import re
import subprocess
import sys

import diffusers
import pytest
from peers import hub
from peers.test_pipelines import components
from support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]

# What is run after a page's own Python.
CHECKS = {
    "loading.md": """
tokens = torch.tensor([[1, 2, 3]], device=device)
theirs = transformers.AutoModelForCausalLM.from_pretrained("./model", device_map=device)
assert torch.equal(model(tokens).logits, theirs(tokens).logits)
theirs = kind.from_pretrained("./pipeline", subfolder="unet").to(device)
torch.testing.assert_close(pipeline.unet.state_dict(), theirs.state_dict(), rtol=0, atol=0)
"""
}


def blocks(page, language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.M | re.S))


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "(?:sh|python|c)")], ids=lambda p: p.name
)
def test_the_examples_run(tmp_path, page):
    def call(*command, **options):
        path = f"{ROOT / 'build'}:{os.environ['PATH']}"
        subprocess.run(
            command, cwd=tmp_path, env=os.environ | {"PATH": path}, check=True, **options
        )

    (tmp_path / "model").symlink_to(hub.fetch(hub.SMOLLM))
    if "./pipeline" in blocks(page, "python"):
        diffusers.StableDiffusionPipeline(**components()).save_pretrained(tmp_path / "pipeline")
    call("sh", "-ec", blocks(page, "sh"))
    call(sys.executable, "-c", blocks(page, "python") + CHECKS.get(page.name, ""))
    if program := blocks(page, "c"):
        library = [ROOT / "build/libweightmap.a", "-lz", "-lm"]
        call(
            "cc",
            "-Wall",
            "-Werror",
            f"-I{ROOT}/include",
            "-xc",
            "-",
            "-xnone",
            *library,
            input=program.encode(),
        )
        call("./a.out")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists()
