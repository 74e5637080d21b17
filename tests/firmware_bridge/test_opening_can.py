"""Opening a CAN bus through python-can, and opening it again."""

import contextlib
import os
import select
import socket

import can
import pytest

from reflexarc.firmware_bridge.transports import can_link
from reflexarc.firmware_bridge.transports.can_frame import packed
from reflexarc.firmware_bridge.transports.can_link import CanLink, open_can, open_python_can
from reflexarc.runtime.clock import VirtualClock
from reflexarc.runtime.errors import DeviceError, InputError
from reflexarc.runtime.files.robot import Bus
from reflexarc.runtime.guardian.link import GuardianProcess
from reflexarc.runtime.statistics import Tally

from adapter_desk import open_pty, read_all


@contextlib.contextmanager
def plugged_in(path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(str(path))
        listener.listen()
        listener.settimeout(1)
        yield listener
    path.unlink()


def test_a_bus_stays_claimed_while_it_is_gone_and_nothing_from_then_is_sent(socket_path):
    settings, clock = Bus(channel=str(socket_path), interface="reflexarc_unix"), VirtualClock()
    with plugged_in(socket_path) as listener:
        link = CanLink("legs", settings, open_can("legs", settings), clock, Tally())
        listener.accept()[0].close()
    assert (list(link.read()), list(link.read()), link.fileno()) == ([], [], -1)
    link.send(packed(1, b"stale"))
    with plugged_in(socket_path) as listener, contextlib.closing(link):
        with pytest.raises(DeviceError, match="another runtime"):
            open_can("legs", settings)
        clock.sleep_until(10**9)
        assert list(link.read()) == []
        link.send(packed(1, b"fresh"))
        with listener.accept()[0] as peer:
            assert (peer.recv(99), link.changes) == (packed(1, b"fresh"), 2)


def test_an_interface_whose_name_has_gone_to_another_adapter_is_not_opened(tmp_path, monkeypatch):
    def plug_into(usb_socket):
        (tmp_path / usb_socket).mkdir(exist_ok=True)
        (link := tmp_path / "test7/device").unlink(missing_ok=True)
        link.symlink_to(tmp_path / usb_socket)

    (tmp_path / "test7").mkdir()
    monkeypatch.setattr(can_link, "NETWORK_INTERFACES", tmp_path)
    unix = can.Bus
    monkeypatch.setattr(
        can, "Bus", lambda *_, **k: unix(str(tmp_path / "s"), "reflexarc_unix", **k)
    )
    plug_into("1-1")
    with (
        plugged_in(tmp_path / "s"),
        contextlib.closing(open_can("legs", Bus(channel="test7"))) as port,
    ):
        plug_into("1-2")
        with pytest.raises(DeviceError, match="not the adapter"):
            port.open_again()
        plug_into("1-1")
        port.open_again()[0].shutdown()


def test_the_guardian_lets_go_of_a_port_that_is_gone():
    """Or Linux would give the adapter another name when it returns."""
    reading, port = os.pipe()
    with contextlib.closing(GuardianProcess([port], 10**11)) as guardian:
        os.close(port)
        assert select.select([reading], [], [], 0.1)[0] == []
        guardian.hand_over(port, -1)
        assert select.select([reading], [], [], 10)[0] == [reading]
        assert guardian.is_alive(0)
    os.close(reading)


def test_gs_usb_is_given_its_adapters_number(monkeypatch):
    def virtual(channel, interface, **keys):
        opened.append(channel)
        return bus_of("unused", "virtual", **keys)

    opened, bus_of = [], can.Bus
    monkeypatch.setattr(can, "Bus", virtual)
    open_can("legs", Bus(interface="gs_usb", channel="1")).close()
    assert opened == [1]
    with pytest.raises(InputError, match=r"buses\.legs\.channel: .* write 0 for the first"):
        open_can("legs", Bus(interface="gs_usb", channel="can0"))


def test_python_cans_slcan_is_told_the_data_rate_or_refuses_it(monkeypatch):
    monkeypatch.setattr("can.interfaces.slcan.time.sleep", lambda _: None)
    with open_pty() as (master, path):
        bus = Bus(interface="slcan", channel=path, data_bitrate=5_000_000)
        with open_python_can("legs", bus, path):
            assert b"C\rS8\rY5\rO\r" in read_all(master)
        with pytest.raises(DeviceError, match="Invalid data bitrate"):
            open_python_can("legs", bus.model_copy(update={"data_bitrate": 4_000_000}), path)


def test_a_data_rate_is_refused_on_an_interface_that_would_ignore_it():
    with open_pty() as (_, path), pytest.raises(InputError, match=r"data_bitrate: .* no CAN FD"):
        open_can("legs", Bus(interface="serial", channel=path, data_bitrate=5_000_000))
