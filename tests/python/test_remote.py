"""What a Python caller hears of a server."""

from pathlib import Path

import pytest
import weightmap
from servers import Reply
from support import write_vectors


def test_a_pause_is_logged_from_any_thread(web, caplog):
    data = bytes(range(256)) * 40_000
    write_vectors(web.folder / "m.safetensors", {"t": data})
    web.fault = lambda number, reply: Reply(429, {"Retry-After": 1}) if number in (0, 3) else None
    assert weightmap.open(f"{web.url}/m.safetensors")["t"].numpy().tobytes() == data
    assert [record.name for record in caplog.records] == ["weightmap"] * 2
    assert "waiting 1 s" in caplog.text


@pytest.mark.parametrize("spell", [str, Path, " {}".format])
def test_secrets_are_in_no_repr_and_no_exception(web, home, monkeypatch, spell):
    monkeypatch.chdir(home)
    write_vectors(web.folder / "m.safetensors", {"t": b"x"})
    url = web.url.replace("http://", "HTTP://me:SECRET@") + "/m.safetensors?signature=SECRET"
    model = weightmap.open(url)
    said = [repr(model), model._repr_html_(), model.location, model.files, model["t"].file]
    for call in [
        lambda: weightmap.open(spell(url.replace("/m.", "/absent."))),
        lambda: model.convert(spell(url)),
        lambda: model.convert("m.gguf", vocab_dir=spell(url)),
    ]:
        with pytest.raises(weightmap.Error) as caught:
            call()
        said.append(caught.value)
    assert "SECRET" not in repr(said)
