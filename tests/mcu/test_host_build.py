import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from mcu.toolchain import needs_cc  # noqa: F401

from reflexarc.hil.emulators import bridge_firmware
from reflexarc.hil.emulators.bridge_firmware import SOURCES, build
from reflexarc.runtime.errors import DeviceError, InputError


def test_builds_at_once_leave_one_library_which_then_needs_no_compiler(tmp_path, monkeypatch):
    with ThreadPoolExecutor() as pool:
        (library,) = set(pool.map(build, [tmp_path] * 2))
    monkeypatch.setenv("PATH", "")
    assert list(tmp_path.iterdir()) == [library] == [build(tmp_path)]


def test_an_edited_header_is_compiled_again_and_its_error_takes_one_line(tmp_path):
    sources = shutil.copytree(SOURCES, tmp_path / "mcu")
    library = build(tmp_path / "cache", sources)
    (sources / "number.h").write_text("#error no numbers\n")
    with pytest.raises(DeviceError, match=r"^cannot compile .*no numbers.*$"):
        build(tmp_path / "cache", sources)
    assert list(library.parent.iterdir()) == [library]


def test_a_missing_compiler_is_named_with_its_fix(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match=r"^emulating a bridge needs a C .* apt install gcc.*$"):
        build(tmp_path)


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert bridge_firmware.load.__wrapped__().host_board_size() > 0
