"""What a Python caller hears of a server."""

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
