"""Ways to set up AWS's tools. In each, the key is "right", and the endpoint is HERE."""

import os

from support import IS_WINDOWS

KEYS = "aws_access_key_id = right\naws_secret_access_key = secret\n"
WRONG = "aws_access_key_id = wrong\naws_secret_access_key = secret\nendpoint_url = ELSEWHERE\n"
RIGHT = KEYS + "endpoint_url = HERE\n"
SERVICES = "[services lab]\nec2 =\n  endpoint_url = ELSEWHERE\ns3 =\n  endpoint_url = HERE\n"

# The variables, the config file and the credentials file.
SETTINGS = {
    "AWS_DEFAULT_PROFILE": (
        {"AWS_DEFAULT_PROFILE": "work", "AWS_PROFILE": "default"},
        f"[default]\n{WRONG}[profile work]\n{RIGHT}",
        "",
    ),
    "services": ({}, f"[default]\nservices = lab\n{WRONG}{SERVICES}", f"[default]\n{KEYS}"),
    "another service's endpoint": (
        {},
        f"[default]\nec2 =\n  endpoint_url = ELSEWHERE\n{RIGHT}",
        "",
    ),
    "upper case": (
        {},
        f"[default]\n{WRONG}",
        "[default]\nENDPOINT_URL=HERE\nAWS_ACCESS_KEY_ID = right\nAWS_Secret_Access_Key: secret\n",
    ),
    "[profile default]": ({}, f"[default]\n{WRONG}[profile default]\n{RIGHT}", ""),
    "comments": (
        {"AWS_PROFILE": "my work"},
        f"; caf\xe9\n[profile  'my work'] # since May\n# endpoint_url = ELSEWHERE\n{RIGHT}",
        "",
    ),
    "indented, with CRLF": (
        {},
        "",
        "[default]\r\n" + "".join(f"  {line}\r\n" for line in RIGHT.splitlines()),
    ),
    "[DEFAULT]": ({}, "[DEFAULT]\nendpoint_url = HERE\n[default]\n", f"[default]\n{KEYS}"),
    "a token of other keys": (
        {},
        f"[default]\n{RIGHT}aws_session_token = stale\n",
        f"[default]\n{KEYS}",
    ),
    "a path with a variable": (
        {"AWS_CONFIG_FILE": "$PLACE/con${REST}", "REST": "fig"},
        f"[default]\n{RIGHT}",
        "",
    ),
}


def set_up(home, settings, here, elsewhere):
    """In the environment of the `home` fixture."""
    variables, *files = settings
    del os.environ["AWS_ENDPOINT_URL"]
    # Wine sets USERPROFILE itself.
    if IS_WINDOWS:
        os.environ["AWS_CONFIG_FILE"] = str(home / ".aws/config")
        os.environ["AWS_SHARED_CREDENTIALS_FILE"] = str(home / ".aws/credentials")
    os.environ.update(variables, PLACE=str(home / ".aws"))
    (home / ".aws").mkdir()
    for name, text in zip(["config", "credentials"], files, strict=True):
        text = text.replace("ELSEWHERE", elsewhere).replace("HERE", here)
        (home / ".aws" / name).write_bytes(text.encode())
