"""Servers on loopback: one that injects faults, stand-ins for S3 and the Hub, and nginx."""

import base64
import contextlib
import hashlib
import json
import os
import re
import socket
import struct
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit
from xml.sax.saxutils import escape


def environment(home, endpoint="http://127.0.0.1:9"):
    """One in which no default leads to another host, or to the user's credentials."""
    kept = {
        k: v
        for k, v in os.environ.items()
        if not re.match(r"HF_|HUGGING|AWS_|XDG_|.*_(proxy|PROXY)$", k)
    }
    return kept | {"HOME": str(home), "HF_ENDPOINT": endpoint, "AWS_ENDPOINT_URL": endpoint}


@dataclass
class Reply:
    status: int
    headers: dict = field(default_factory=dict)
    body: bytes = b""
    cut_at: int | None = None  # close the connection after so many bytes of the body
    reset: bool = False
    stall: float = 0


@dataclass
class Seen:
    path: str
    headers: dict
    port: int
    reply: Reply


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server = self.server
        headers = {name.lower(): value for name, value in self.headers.items()}
        time.sleep(server.delay)
        reply = server.answer(self.path, headers)
        with server.lock:
            reply = server.fault(len(server.log), reply) or reply
            server.log.append(Seen(self.path, headers, self.client_address[1], reply))
        time.sleep(reply.stall)
        if reply.reset:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        else:
            self.send_response(reply.status)
            for name, value in ({"Content-Length": len(reply.body)} | reply.headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else reply.body[: reply.cut_at])
        self.close_connection = reply.reset or reply.cut_at is not None

    def log_message(self, *args):
        pass


class Files(ThreadingHTTPServer):
    """Serves ranges of a folder's files, refuses HEAD, and logs every request."""

    request_queue_size = 128

    def __init__(self, folder, handler=Handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.folder = Path(folder)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.address = self.url  # of the folder, for weightmap
        self.withheld = {}  # the status that each of these files is answered with
        self.listable = True  # otherwise a folder is answered with 403
        self.hides_absence = False  # behind a 403, as S3 does from those who may not list
        self.log, self.lock, self.delay = [], threading.Lock(), 0
        # Gets each reply with its number, and may edit or replace it.
        self.fault = lambda number, reply: None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *details):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """Clients hang up on purpose."""

    def sent(self):
        return sum(len(seen.reply.body[: seen.reply.cut_at]) for seen in self.log)

    def answer(self, path, headers):
        return self.file(unquote(urlsplit(path).path[1:]), headers)

    def error(self, status):
        return Reply(status)

    def file(self, name, headers):
        path = self.folder / name
        if name in self.withheld:
            return self.error(self.withheld[name])
        if not path.is_file():
            is_denied = self.hides_absence or (path.is_dir() and not self.listable)
            return self.error(403 if is_denied else 404)
        facts = path.stat()
        tag = {"ETag": f'"{facts.st_mtime_ns:x}"'}
        if "range" not in headers:
            return Reply(200, tag, path.read_bytes())
        first, last = headers["range"].removeprefix("bytes=").split("-")
        first, end = int(first), min(int(last or facts.st_size) + 1, facts.st_size)
        if first >= end:
            return Reply(416, {"Content-Range": f"bytes */{facts.st_size}"})
        with path.open("rb") as file:
            file.seek(first)
            return Reply(
                206,
                tag | {"Content-Range": f"bytes {first}-{end - 1}/{facts.st_size}"},
                file.read(end - first),
            )


class Bucket(Files):
    """Serves a folder as s3://bucket, to anyone."""

    def __init__(self, folder):
        super().__init__(folder)
        self.address = "s3://bucket"
        self.page_size = 1000

    def error(self, status, code=None):
        code = code or {403: "AccessDenied", 404: "NoSuchKey"}.get(status, "InternalError")
        return Reply(status, {}, f"<Error><Code>{code}</Code></Error>".encode())

    def answer(self, path, headers):
        address = urlsplit(path)
        if key := unquote(address.path).removeprefix("/bucket/"):
            return self.file(key, headers)
        if not self.listable:
            return self.error(403)
        query = {name: values[0] for name, values in parse_qs(address.query).items()}
        return self.listing(query.get("prefix", ""), query.get("continuation-token"))

    def listing(self, prefix, token):
        entries = [
            f"<CommonPrefixes><Prefix>{escape(prefix + path.name)}/</Prefix></CommonPrefixes>"
            if path.is_dir()
            else f"<Contents><Key>{escape(prefix + path.name)}</Key></Contents>"
            for path in sorted((self.folder / prefix).glob("*"))
        ]
        # Like S3's own, the token has the characters that need encoding: + / =
        start = int(base64.b64decode(token)[3:]) if token else 0
        end = start + self.page_size
        page = "".join(entries[start:end])
        if end < len(entries):
            token = base64.b64encode(b"\xfb\xff\xfe%d" % end).decode()
            page += f"<NextContinuationToken>{token}</NextContinuationToken>"
        return Reply(200, {}, f"<ListBucketResult>{page}</ListBucketResult>".encode())


class Cdn(Files):
    """Serves only addresses that carry the current signature, and only the range that they name."""

    signature = 1

    def answer(self, path, headers):
        query = parse_qs(urlsplit(path).query)
        signed = query.get("signature") == [str(self.signature)]
        in_range = query.get("range") in (None, [headers.get("range")])
        return super().answer(path, headers) if signed and in_range else Reply(403)


class HubHandler(Handler):
    def do_HEAD(self):
        self.do_GET()


class Hub(Files):
    """Serves a folder as owner/name. As on the Hub, weights redirect to a CDN, and other files to
    a relative address."""

    FIRST, SECOND = "a" * 40, "b" * 40
    TOKEN = "hf_the_right_token"

    def __init__(self, folder):
        super().__init__(folder, HubHandler)
        self.cdn = Cdn(folder)
        self.revisions = {"main": self.FIRST}
        self.commits = {self.FIRST: ""}  # the subfolder of each
        self.access = "public"
        self.page_size = 1000
        self.digests = {}
        self.binds_ranges = False  # a signed address to the Range that it was asked with
        self.links_to = self.url  # a mirror may pass on the links of its upstream

    def __enter__(self):
        self.cdn.__enter__()
        return super().__enter__()

    def __exit__(self, *details):
        self.cdn.__exit__()
        super().__exit__()

    def publish_digests(self):
        """From now on the listing has the SHA-256 that each file has at this moment."""
        self.digests = {
            p.name: hashlib.sha256(p.read_bytes()).hexdigest() for p in self.folder.iterdir()
        }

    def refusal(self, repository, action, headers):
        token = headers.get("authorization")
        if token not in (None, f"Bearer {self.TOKEN}"):
            return Reply(401, {"X-Error-Message": "Invalid credentials in Authorization header"})
        if repository != "owner/name" or (self.access == "private" and not token):
            return Reply(404 if token else 401, {"X-Error-Code": "RepoNotFound"})
        if self.access == "gated" and not token and action == "resolve":
            return Reply(401, {"X-Error-Code": "GatedRepo"})
        return None

    def answer(self, path, headers):
        address = urlsplit(path)
        if address.path.startswith("/api/resolve-cache/"):
            reply = self.file(parse_qs(address.query)["file"][0], headers)
            reply.headers["X-Repo-Commit"] = address.path.split("/")[3]
            return reply
        found = re.fullmatch(
            r"(?:/api/models)?/([^/]+/[^/]+)/(resolve|tree|revision)/([^/]+)/?(.*)", address.path
        )
        if not found:
            return Reply(404)
        repository, action, revision, name = map(unquote, found.groups())
        commit = self.revisions.get(revision, revision)
        if refusal := self.refusal(repository, action, headers):
            return refusal
        if commit not in self.commits:
            return Reply(404, {"X-Error-Code": "RevisionNotFound"})
        return (
            self.resolve(commit, name, headers.get("range"))
            if action == "resolve"
            else self.listing(commit, action, address)
        )

    def resolve(self, commit, name, span):
        stored = Path(self.commits[commit], name)
        headers = {"X-Repo-Commit": commit}
        if not (self.folder / stored).is_file():
            return Reply(404, headers | {"X-Error-Code": "EntryNotFound"})
        headers["X-Linked-Size"] = (self.folder / stored).stat().st_size
        headers["X-Linked-ETag"] = f'"{hashlib.sha256(bytes(stored)).hexdigest()}"'
        if stored.suffix in (".json", ".txt"):
            return Reply(
                307,
                headers | {"Location": f"/api/resolve-cache/{commit}/x?file={quote(str(stored))}"},
            )
        target = f"{self.cdn.url}/{quote(str(stored))}?signature={self.cdn.signature}"
        if self.binds_ranges and span:
            target += f"&range={quote(span)}"
        return Reply(302, headers | {"Location": target})

    def listing(self, commit, action, address):
        root = self.folder / self.commits[commit]
        files = {
            str(p.relative_to(root)): p.stat().st_size
            for p in sorted(root.rglob("*"))
            if p.is_file()
        }
        if action == "revision":
            about = {
                "id": "owner/name",
                "sha": commit,
                "siblings": [{"rfilename": name} for name in files],
            }
            return Reply(200, {}, json.dumps(about).encode())
        start = int(parse_qs(address.query).get("cursor", [0])[0])
        end = start + self.page_size
        page = [
            {"type": "file", "path": name, "size": size, "oid": "0" * 40}
            | ({"lfs": {"oid": self.digests[name], "size": size}} if name in self.digests else {})
            for name, size in list(files.items())[start:end]
        ]
        link = {"Link": f'<{self.links_to}{address.path}?recursive=true&cursor={end}>; rel="next"'}
        return Reply(200, link if end < len(files) else {}, json.dumps(page).encode())


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def running(command, port, **options):
    """Runs a server until the block ends, which begins once its port is open."""
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options
    ) as process:
        try:
            deadline = time.monotonic() + 120
            while True:
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                assert process.poll() is None and time.monotonic() < deadline, (
                    f"{command} did not start"
                )
                time.sleep(0.05)
            yield
        finally:
            process.kill()


@contextlib.contextmanager
def nginx(folder):
    """Gives a plain URL, a TLS one, and the certificate of that."""
    plain, secure = free_port(), free_port()
    with tempfile.TemporaryDirectory() as work:
        request = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test"
        request += " -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(["openssl", *request.split()], cwd=work, check=True, capture_output=True)
        scratch = "".join(
            f"{kind}_temp_path {work};"
            for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        )
        Path(work, "nginx.conf").write_text(
            f"""daemon off; master_process off; pid {work}/pid; events {{}}
            http {{ access_log off; sendfile on; {scratch} server {{
                listen 127.0.0.1:{plain}; listen 127.0.0.1:{secure} ssl http2; root {folder};
                ssl_certificate cert.pem; ssl_certificate_key key.pem;
            }} }}"""
        )
        with running(["/usr/sbin/nginx", "-e", "stderr", "-c", f"{work}/nginx.conf"], secure):
            yield f"http://127.0.0.1:{plain}", f"https://127.0.0.1:{secure}", f"{work}/cert.pem"
