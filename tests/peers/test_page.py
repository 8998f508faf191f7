"""The report page, in headless Chromium."""

import html
import json
import re
import subprocess

import numpy as np
import pytest
from peers import hub
from safetensors.numpy import save_file
from support import ROOT, floats, run, write_header, write_vectors

EXAMPLE = ROOT / "examples" / "tiny-moe"
HELPERS = """
const all = selector => [...document.querySelectorAll(selector)];
const texts = selector => all(selector).map(element => element.textContent);
const tick = () => new Promise(done => setTimeout(done, 50));
function search(text) {
    byId("search").value = text;
    byId("search").dispatchEvent(new Event("input"));
}
"""


def evaluate(page, body):
    """Runs a function's body in the page, and gives its result."""
    driver = f"""<script>{HELPERS} (async () => {{ {body} }})().catch(String).then(result =>
        document.body.replaceChildren(make("pre", JSON.stringify(result))))</script>"""
    copy = page.with_name("driven.html")
    copy.write_text(page.read_text() + driver)
    command = [
        "chromium",
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        f"--user-data-dir={page.parent}/profile",
    ]
    command += [
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--no-proxy-server",
        "--window-size=1200,900",
        "--virtual-time-budget=5000",
        "--dump-dom",
        copy,
    ]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout
    return json.loads(html.unescape(re.search(r"<pre[^>]*>(.*)</pre>", dom, re.S)[1]))


def rms(*names):
    return np.sqrt(np.mean(np.concatenate([floats(EXAMPLE, name) for name in names]) ** 2))


def test_a_convolutional_backbone_has_roles(tmp_path):
    run("report", hub.fetch_weights("facebook/detr-resnet-50"), "-o", tmp_path / "p.html")
    roles = evaluate(
        tmp_path / "p.html", "return gather(tensors, t => t.role).map(set => set.key);"
    )
    assert roles[0] == "convolution" and "other" not in roles


def test_the_page_shows_the_model(tmp_path):
    run("report", EXAMPLE, "-o", tmp_path / "p.html", "--node=desk=100kB", "--node=mini=90kB")
    assert not re.search(r"https?:|src=|href=", (tmp_path / "p.html").read_text())
    result = evaluate(
        tmp_path / "p.html",
        """
        all("#layers summary")[1].click();
        await tick();
        const rows = texts("#layers details td:first-child");
        const areas = cells.map(cell => cell.item.bytes);
        const pixel = [...canvas.getContext("2d").getImageData(8, 60, 1, 1).data];
        canvas.onclick({offsetX: 8, offsetY: 60});
        search("layers.2 K_PROJ");
        return {rows, bytes: sum(areas, bytes => bytes), pixel, zoomed: cells.length,
                found: texts("#found td"), dtypes: texts("#dtypes td"),
                nodes: texts("#placement td:first-child")};
        """,
    )
    assert "self_attn.q_proj.weight" in result["rows"] and result["pixel"][3] == 255
    assert result["bytes"] == 151_744 and result["zoomed"] == 1
    assert result["found"][:3] == ["model.layers.2.self_attn.k_proj.weight", "BF16", "[16, 32]"]
    assert result["nodes"] == ["desk", "mini"] and result["dtypes"][:2] == ["BF16", "113"]


def test_names_and_metadata_stay_text(tmp_path):
    markup = "</script><!--<script><img src=x onerror=document.title='run'>\u2028@MODEL@"
    header = {
        "__metadata__": {markup: markup},
        f"{markup}.0.a.b": {"dtype": markup, "shape": [1], "data_offsets": [0, 1]},
    }
    run(
        "report",
        write_header(tmp_path / "m", header, b"1"),
        "-o",
        tmp_path / "p.html",
        "--node=<img>=1",
    )
    images, title, cells = evaluate(
        tmp_path / "p.html",
        'search("img"); await tick(); return [all("img").length, document.title, texts("td")];',
    )
    assert images == 0 and title != "run" and cells.count(markup) == 4


def test_90000_tensors_make_a_small_document(tmp_path):
    tensors = {f"h.{i // 1500}.experts.{i % 1500}.w": b"1" for i in range(90_000)}
    run("report", write_vectors(tmp_path / "m", tensors), "-o", tmp_path / "p.html")
    result = evaluate(
        tmp_path / "p.html",
        'search("experts"); all("#found button")[0].click(); '
        'return [all("*").length, cells.length, texts("#found p"), all("#found tr").length];',
    )
    assert result[0] < 4000 and result[1:] == [60, ["90,000 tensors, 87.9 KiB"], 401]


@pytest.mark.parametrize("width", [400, 760, 1150])
def test_a_layers_bar_stays_on_its_line(tmp_path, width):
    run("report", EXAMPLE, "-o", tmp_path / "p.html")
    middles = evaluate(
        tmp_path / "p.html",
        f"""document.body.style.width = "{width}px";
        return [...all("#layers summary")[1].children].map(part => part.getBoundingClientRect())
            .map(box => box.top + box.height / 2);""",
    )
    assert len(middles) == 4 and max(middles) - min(middles) < 2


def test_values_are_drawn_by_tensor_layer_and_role(tmp_path):
    run("report", EXAMPLE, "--values", "-o", tmp_path / "p.html")
    assert not re.search(r"https?:|src=|href=", (tmp_path / "p.html").read_text())
    inks, cells, attention = evaluate(
        tmp_path / "p.html",
        """search("layers.2 k_proj");
        const ink = each => each.getContext("2d").getImageData(0, 0, each.width, each.height)
            .data.filter(Boolean).length;
        return [[chart, ...all("#found canvas")].map(ink), texts("#found td"),
                points.find(point => point.x === 3 && point.role === "attention").value];""",
    )
    assert len(inks) == 3 and min(inks) > 1000
    assert float(cells[4]) == pytest.approx(rms("model.layers.2.self_attn.k_proj.weight"), 6e-3)
    matrices = [f"model.layers.2.self_attn.{name}_proj.weight" for name in "qkvo"]
    assert attention == pytest.approx(rms(*matrices), 6e-3)


def test_two_models_lead_with_what_changed_most(tmp_path):
    ones = np.ones((8, 8), "f4")
    same = {"h.0.same": ones}
    save_file(same | {"h.0.a": ones, "h.1.a": ones * 9, "h.1.gone": ones}, tmp_path / "a")
    save_file(same | {"h.0.a": ones * 1.5, "h.1.a": ones * 18, "<img>": ones}, tmp_path / "b")
    run("report", tmp_path / "a", tmp_path / "b", "-o", tmp_path / "p.html")
    lists = evaluate(
        tmp_path / "p.html",
        """return ["#changed td:first-child", "#changed td:nth-child(5)",
                   "#not-compared td:first-child", "#only-other td"].map(texts);""",
    )
    assert lists == [["h.1.a", "h.0.a"], ["100%", "50%"], ["h.1.gone"], ["<img>"]]


def test_90000_tensors_with_values_stay_under_10_mb(tmp_path):
    rng = np.random.default_rng(0)
    name = "model.layers.{}.mlp.experts.{}.down_proj.weight_scale_inv"
    for file in "ab":
        values = rng.normal(0, 1e-4, (90_000, 16, 16)).astype("f2")
        save_file(
            {name.format(*divmod(i, 1500)): values[i] for i in range(90_000)}, tmp_path / file
        )
    run("report", tmp_path / "a", tmp_path / "b", "-o", tmp_path / "p.html")
    assert (tmp_path / "p.html").stat().st_size < 10e6
    elements, pictured = evaluate(
        tmp_path / "p.html", 'search("experts"); return [all("*").length, pictured.length];'
    )
    assert elements < 4000 and pictured == 90_000
