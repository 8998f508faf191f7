"""The examples in the README and the manual run, with a real model as ./model."""

import os
import re
import subprocess
import sys

import pytest
from peers.examples import make_inputs
from support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]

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
        # An hf:// address is read from the Hub's cache.
        path = f"{ROOT / 'build'}:{os.environ['PATH']}:{sys.prefix}/bin"
        settings = os.environ | {"PATH": path, "HF_HUB_OFFLINE": "1"}
        return subprocess.run(command, cwd=tmp_path, env=settings, check=True, **options)

    make_inputs(tmp_path, blocks(page, "(?:sh|python)"))
    printed = call(
        "sh", "-ec", blocks(page, "sh"), input=b"", stdout=subprocess.PIPE
    ).stdout.decode()
    if page.name in ("README.md", "guide.md"):
        for line in blocks(page, "text").splitlines():
            assert " ".join(line.split()) in " ".join(printed.split())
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
def test_no_command_hides_from_the_tests(page):
    assert not re.search(r"^(\$ |weightmap [a-z]|llama-|make |pip )", blocks(page, "text"), re.M)
    assert page.name == "README.md" or not blocks(page, "bash")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
