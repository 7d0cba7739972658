"""The reference sketch, built for an Uno and run on a simulated processor."""

import re
import subprocess
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

from support import ROOT, find_program, skip_or_fail
from vedette_hw.protocols import decode_capture
from vedette_hw.signal import Chunk, join_chunks
from vedette_hw.source import SourceOptions

SKETCH = ROOT / "hw/firmware/mos_board/mos_board.ino"
ARDUINO = Path("/usr/share/arduino/hardware/arduino/avr")
CORE = ARDUINO / "cores/arduino"
CORE_FILES = "main.cpp Print.cpp HardwareSerial.cpp HardwareSerial0.cpp abi.cpp hooks.c wiring.c"
UNO = ["-mmcu=atmega328p", "-DF_CPU=16000000L", "-DARDUINO=10807", "-Os"]
UNO += ["-I", CORE, "-I", ARDUINO / "variants/standard"]


@pytest.fixture(scope="module")
def firmware(tmp_path_factory):
    if not CORE.exists():
        skip_or_fail("needs the package arduino-core-avr")
    compiler, directory = find_program("avr-gcc"), tmp_path_factory.mktemp("firmware")
    sketch = ["-x", "c++", "-std=gnu++11", "-include", "Arduino.h", SKETCH]
    strict = ["-Wall", "-Wextra", "-Werror"]
    subprocess.run(
        [compiler, *UNO, *strict, "-c", *sketch, "-o", directory / "sketch.o"], check=True
    )
    core = [CORE / name for name in [*CORE_FILES.split(), "wiring_analog.c"]]
    link = ["-w", "-ffunction-sections", "-Wl,--gc-sections", "-o", directory / "sketch.elf"]
    subprocess.run(
        [compiler, *UNO, "-std=gnu++11", directory / "sketch.o", *core, *link], check=True
    )
    return directory / "sketch.elf"


@pytest.fixture(scope="module")
def serial_lines(firmware):
    """simavr prints the serial output with ANSI colours, and with dots for CR and LF."""
    flags = ["-m", "atmega328p", "-f", "16000000"]
    command = ["timeout", "300", find_program("simavr"), *flags, firmware]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as simulator:
        lines = list(islice(simulator.stderr, 18))
        simulator.terminate()
    return [re.sub(rb"\x1b\[\d+m", b"", line).replace(b"..\n", b"\r\n") for line in lines]


def decode_lines(tmp_path, lines):
    (tmp_path / "capture").write_bytes(b"".join(lines))
    items = list(decode_capture(tmp_path / "capture", SourceOptions()))
    return items, [item for item in items if isinstance(item, Chunk)]


def test_output_decodes_without_options_at_constant_rate(serial_lines, tmp_path):
    items, chunks = decode_lines(tmp_path, serial_lines)
    assert items == chunks
    chunk = join_chunks(chunks)
    assert chunk.spec.channels == ("mq2", "mq3", "mq4", "mq5", "mq8", "mq135")
    assert chunk.spec.rate_hz == 2
    assert chunk.times_s.tolist() == (np.arange(15) / 2).tolist()
    assert (chunk.samples == 0).all()  # the simulated pins are at ground


def test_late_reader_gets_channel_names_from_repeated_header(serial_lines, tmp_path):
    _, chunks = decode_lines(tmp_path, [serial_lines[10][3:], *serial_lines[11:]])
    assert chunks[-1].spec.channels[0] == "mq2"
    assert chunks[-1].spec.rate_hz == 2
