"""The library as other projects take it, and its packages."""

import os
import shutil
import subprocess
import zipfile

import pytest
import servers
from support import ROOT

EXAMPLE = ROOT / "examples" / "tiny-moe"


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    call("cmake", "--install", ROOT / "build", "--prefix", folder)
    return folder


def build_with_cmake(folder, finding, kinds, *options):
    shutil.copy(ROOT / "examples" / "load_model.c", folder)
    programs = "".join(
        f"add_executable({k} load_model.c)\ntarget_link_libraries({k} weightmap::{k})\n"
        for k in kinds
    )
    (folder / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.21)\nproject(user C)\n{finding}\n{programs}"
    )
    call("cmake", "-S", folder, "-B", folder / "build", *options)
    call("cmake", "--build", folder / "build", "-j2", "--target", *kinds)
    for kind in kinds:
        assert "loaded 113 tensors" in call(folder / "build" / kind, EXAMPLE)


def test_find_package(prefix, tmp_path):
    build_with_cmake(
        tmp_path,
        "find_package(weightmap 0.1 REQUIRED)",
        ["static", "shared"],
        f"-DCMAKE_PREFIX_PATH={prefix}",
    )


def test_fetch_content(tmp_path):
    commit = call("git", "-C", ROOT, "rev-parse", "HEAD").strip()
    finding = f"""include(FetchContent)
        FetchContent_Declare(weightmap GIT_REPOSITORY {ROOT.as_uri()} GIT_TAG {commit})
        FetchContent_MakeAvailable(weightmap)"""
    build_with_cmake(tmp_path, finding, ["static"])


@pytest.mark.parametrize("static", [False, True])
def test_pkg_config(prefix, tmp_path, static):
    (library,) = {path.parent for path in prefix.rglob("libweightmap.a")}
    environment = os.environ | {
        "PKG_CONFIG_PATH": f"{library}/pkgconfig",
        "LD_LIBRARY_PATH": str(library),
    }
    flags = call(
        "pkg-config", "--cflags", "--libs", *["--static"] * static, "weightmap", env=environment
    ).split()
    call("cc", ROOT / "examples" / "load_model.c", *flags, *["-static"] * static, cwd=tmp_path)
    assert "loaded 113 tensors" in call(tmp_path / "a.out", EXAMPLE, env=environment)


def test_the_debian_package(tmp_path):
    call("cpack", "--config", ROOT / "build" / "CPackConfig.cmake", "-B", tmp_path)
    (package,) = tmp_path.glob("weightmap_*.deb")
    assert "zlib1g" in call("dpkg-deb", "--field", package, "Depends")
    call("dpkg-deb", "--extract", package, tmp_path / "root")
    assert "safetensors" in call(tmp_path / "root/usr/bin/weightmap", "info", EXAMPLE)
    assert (tmp_path / "root/usr/share/man/man1/weightmap.1").stat().st_size


def test_the_windows_zip_reads_from_a_server(tmp_path):
    call("cpack", "--config", ROOT / "build-win" / "CPackConfig.cmake", "-B", tmp_path)
    (package,) = tmp_path.glob("weightmap-*.zip")
    zipfile.ZipFile(package).extractall(tmp_path / "root")
    files = {path.name: path for path in (tmp_path / "root").rglob("*")}
    assert {"weightmap.h", "libweightmap.dll", "libweightmap.a", "LICENSE"} < set(files)
    assert any(name.startswith("libcurl-") for name in files), "its licence"
    with servers.Files(EXAMPLE) as server:
        program = [ROOT / "scripts/with-wine", "wine", files["weightmap.exe"]]
        assert "113" in call(*program, "info", f"{server.url}/", env=os.environ | {"no_proxy": "*"})
