"""Runs Ollama on loopback, in a home of its own."""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import requests
import servers

OLLAMA = Path(sys.prefix).with_name("ollama") / "bin/ollama"


@contextlib.contextmanager
def importing(modelfile):
    """Gives a function that chats with the model."""
    port = servers.free_port()
    api = f"http://127.0.0.1:{port}/api"
    with tempfile.TemporaryDirectory() as home, requests.Session() as session:
        env = servers.environment(Path(home))
        env |= {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
        session.trust_env = False

        def chat(messages):
            options = {"temperature": 0, "num_predict": 32, "num_ctx": 512, "num_thread": 1}
            body = {"model": "m", "messages": messages, "stream": False, "options": options}
            reply = session.post(f"{api}/chat", json=body | {"keep_alive": 0}, timeout=600).json()
            # Its runner is another process, which must end before the server does.
            deadline = time.monotonic() + 60
            while session.get(f"{api}/ps", timeout=60).json()["models"]:
                assert time.monotonic() < deadline, "the model was not unloaded"
                time.sleep(0.05)
            return reply

        with servers.running([OLLAMA, "serve"], port, cwd=home, env=env):
            subprocess.run([OLLAMA, "create", "m", "-f", modelfile], env=env, check=True)
            yield chat
