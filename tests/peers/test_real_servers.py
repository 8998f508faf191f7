"""nginx with TLS, SeaweedFS with signatures enforced, and the real client on our stand-in Hub."""

import json
import os
import shutil
from pathlib import Path

import boto3
import huggingface_hub
import pytest
import servers
import torch
from corpus_cases import CASES, CORPUS, NEED_A_LISTING, check_case
from peers.hub import SMOLLM, fetch
from peers.llama_cpp import PREFIX
from safetensors.torch import save_file
from support import ROOT, codes, failure, names, query, raw, run

KEY, SECRET = "test-key", "test/secret+1"
SHARDED = CASES["safetensors/sharded"]["tensors"]


@pytest.fixture(scope="module")
def nginx():
    with servers.nginx(CORPUS) as found:
        yield found


@pytest.mark.parametrize("name", sorted(set(CASES) - NEED_A_LISTING))
def test_corpus_over_tls(nginx, home, name):
    _, url, certificate = nginx
    for variable in ["CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"]:
        os.environ.pop(variable, None)
    os.environ["SSL_CERT_FILE"] = certificate
    check_case(name, f"{url}/{name}")


def test_tls_is_verified(nginx, home):
    _, url, certificate = nginx
    file = f"{url}/gguf/version-2/m.gguf"
    assert "SSL_CERT_FILE" in failure("ls", file, status=4)
    os.environ["CURL_CA_BUNDLE"] = certificate
    assert names(file) == ["w"]
    assert "certificate" in failure("ls", file.replace("127.0.0.1", "localhost"), status=4)


@pytest.fixture(scope="module")
def seaweed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seaweed")
    user = {
        "name": "user",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "List", "Write"],
    }
    (folder / "s3.json").write_text(
        json.dumps(
            {"identities": [user, {"name": "anonymous", "actions": ["Read:open", "List:open"]}]}
        )
    )
    ports = {
        f"{part}.port{kind}": servers.free_port()
        for part in ["master", "volume", "filer", "s3"]
        for kind in ["", ".grpc"]
    }
    command = [
        PREFIX / "bin/weed",
        "server",
        "-s3",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-dir=.",
        "-s3.config=s3.json",
    ]
    command += [
        "-master.telemetry=false",
        "-s3.port.iceberg=0",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=50",
    ]
    command += [f"-{name}={port}" for name, port in ports.items()]
    url = f"http://127.0.0.1:{ports['s3.port']}"
    with servers.running(command, ports["s3.port"], cwd=folder, env=servers.environment(folder)):
        client = boto3.client(
            "s3", "us-east-1", endpoint_url=url, aws_access_key_id=KEY, aws_secret_access_key=SECRET
        )
        for bucket in ["models", "open"]:
            client.create_bucket(Bucket=bucket)
        for path in CORPUS.glob("*/*/*"):
            client.put_object(
                Bucket="models", Key=str(path.relative_to(CORPUS)), Body=path.read_bytes()
            )
        for path in (CORPUS / "safetensors/no-index").iterdir():
            for bucket in ["models", "open"]:
                client.put_object(
                    Bucket=bucket, Key=f"a b+c&d/é/{path.name}", Body=path.read_bytes()
                )
        # These sort first, and fill the first page of the listing.
        for number in range(1000):
            client.put_object(Bucket="open", Key=f"a b+c&d/é/{number}.txt", Body=b"")
        yield url


@pytest.fixture
def s3(seaweed, home):
    os.environ.update(AWS_ENDPOINT_URL=seaweed, AWS_ACCESS_KEY_ID=KEY, AWS_SECRET_ACCESS_KEY=SECRET)


@pytest.mark.parametrize("name", CASES)
def test_corpus_on_s3(s3, name):
    check_case(name, f"s3://models/{name}")


def test_s3_signatures_are_enforced(s3):
    assert (
        set(names("s3://models/a b+c&d/é"))
        == set(names("s3://open/a b+c&d/é/", "--anonymous"))
        == set(SHARDED)
    )
    assert "AccessDenied" in failure(
        "ls", "s3://models/safetensors/sharded", "--anonymous", status=4
    )
    assert "no object" in failure("ls", "s3://models/absent", status=4)
    os.environ["AWS_SECRET_ACCESS_KEY"] = "wrong"
    assert "SignatureDoesNotMatch" in failure("ls", "s3://models/safetensors/sharded", status=4)


def test_s3_profiles(seaweed, home):
    (home / ".aws").mkdir()
    wrong = "[default]\naws_access_key_id = other\naws_secret_access_key = other\n"
    (home / ".aws/credentials").write_text(
        f"{wrong}\r\n[work]\r\naws_access_key_id={KEY}\r\naws_secret_access_key = {SECRET} \r\n"
    )
    os.environ["AWS_ENDPOINT_URL"] = seaweed
    assert "refuses access" in failure("ls", "s3://models/safetensors/sharded", status=4)
    os.environ["AWS_PROFILE"] = "work"
    assert set(names("s3://models/safetensors/sharded")) == set(SHARDED)


@pytest.fixture(scope="module")
def real_model():
    return fetch(SMOLLM)


def test_the_real_client_uses_the_stand_in_and_we_use_its_cache(real_model, hub, home):
    hub.folder = hub.cdn.folder = real_model
    hub.page_size = 3
    api = huggingface_hub.HfApi(hub.url, token=False)
    assert api.list_repo_files("owner/name") == sorted(path.name for path in real_model.iterdir())
    assert set(api.get_safetensors_metadata("owner/name").weight_map) == set(
        names("hf://owner/name")
    )
    api.snapshot_download("owner/name", cache_dir=home / ".cache/huggingface/hub")
    want = raw(real_model, "model.layers.3.mlp.up_proj.weight")
    hub.cdn.log.clear()
    assert raw("hf://owner/name", "model.layers.3.mlp.up_proj.weight") == want and not hub.cdn.log
    hub.log.clear()
    os.environ["HF_HUB_OFFLINE"] = "1"
    assert raw("hf://owner/name", "model.layers.3.mlp.up_proj.weight") == want and not hub.log


def test_a_snapshot_of_which_the_real_client_fetched_a_part(hub, home, tmp_path):
    hub.folder = hub.cdn.folder = shutil.copytree(ROOT / "tests/models/llama", tmp_path / "model")
    (hub.folder / "chat_template.jinja").write_text("{{ messages }}")
    api = huggingface_hub.HfApi(hub.url, token=False)
    cache = home / ".cache/huggingface/hub"
    snapshot = api.snapshot_download("owner/name", cache_dir=cache, ignore_patterns="*.jinja")
    convert = ["convert", "hf://owner/name", "-o", tmp_path / "m.gguf"]
    os.environ["HF_ENDPOINT"] = "http://127.0.0.1:9"
    assert "chat_template.jinja" in failure(*convert)
    api.hf_hub_download("owner/name", "chat_template.jinja", cache_dir=cache, revision=hub.FIRST)
    assert Path(snapshot, "chat_template.jinja").exists()
    assert "cached-commit" in codes(query(*convert))


@pytest.mark.parametrize(
    ("output", "option", "requests"),
    [
        ("m.gguf", "--quant=q8_0", 300),
        ("m.gguf", "--quant=q4_k_m", 1300),
        ("m.safetensors", "--layers=8-15", 300),
    ],
)
def test_converting_from_the_hub(real_model, hub, tmp_path, output, option, requests):
    hub.folder = hub.cdn.folder = real_model
    # A GGUF is otherwise named after its repository or its folder.
    options = [option, "--set=general.name=m"]
    run("convert", "hf://owner/name", "-o", tmp_path / "remote" / output, *options)
    run("convert", real_model, "-o", tmp_path / output, *options)
    same = (tmp_path / "remote" / output).read_bytes() == (tmp_path / output).read_bytes()
    assert same
    needed = query("info", real_model if "quant" in option else tmp_path / output)["total_bytes"]
    assert hub.cdn.sent() <= 1.05 * needed and len(hub.cdn.log) < requests


def test_listing_what_torch_saved(web):
    torch.save({f"h.{i}.w": torch.zeros(5000) for i in range(3000)}, web.folder / "m.pt")
    assert query("info", f"{web.url}/m.pt")["layer_count"] == 3000
    assert len(web.log) <= 8


def test_a_pipelines_files_in_the_cache_are_its_sources(hub, home, tmp_path):
    hub.folder = hub.cdn.folder = tmp_path / "pipeline"
    weights = "unet/diffusion_pytorch_model.safetensors"
    (hub.folder / "unet").mkdir(parents=True)
    (hub.folder / "model_index.json").write_text(json.dumps({"unet": ["net", "Net"]}))
    save_file({"a": torch.ones(4), "b": torch.ones(4)}, hub.folder / weights)
    api = huggingface_hub.HfApi(hub.url, token=False)
    cached = Path(api.snapshot_download("owner/name", cache_dir=home / ".cache/huggingface/hub"))
    output = (cached / weights).resolve()
    said = failure("get", "hf://owner/name", "unet.a", "-o", output, status=2)
    assert "is a file of the source" in said
    assert output.read_bytes() == (hub.folder / weights).read_bytes()
