"""Read the registers of the devices on one Modbus bus, through pymodbus."""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from pymodbus.client import ModbusSerialClient, ModbusTcpClient
from pymodbus.exceptions import ConnectionException, ModbusException

from vedette_hw.errors import InputError
from vedette_hw.source import SourceOptions
from vedette_hw.sources.modbus.register_map import (
    RegisterMap,
    Request,
    build_requests,
    read_register_map,
)
from vedette_hw.sources.serial.identity import create_device_finder
from vedette_hw.sources.serial.port import PORT_ERRORS, SerialPort

log = logging.getLogger(__name__)
logging.getLogger("pymodbus").setLevel(logging.CRITICAL)  # it would log every missed reply

_CONNECTION_ERRORS = (ConnectionException, *PORT_ERRORS)
REOPEN_S = 2.0
REOPEN_STALLED_S = 60.0
_DEFAULT_BAUD = 9600
_TCP_PORT = 502
_EXCEPTION_MESSAGES = {
    1: "has no such function: try the other of 3 and 4",
    2: "has no such register: check the map, where a manual's 40001 is register 0",
}


@dataclass
class PollResult:
    values: dict[str, float] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)  # by channel: why it has no value
    failed_requests: int = 0


class _Connection:
    def __init__(self, device: str, baud: int, registers: RegisterMap) -> None:
        self._requests, self._timeout_s = build_requests(registers), registers.timeout_s
        self._silent_until_s: dict[int, float] = {}
        self._client = _create_client(device, baud, registers)
        if not self._client.connect():
            if isinstance(self._client, ModbusSerialClient):
                SerialPort(device, baud).close()  # raises with the cause, which pymodbus hides
            raise InputError(f"{device} cannot be opened: check it, and the settings in [modbus].")

    def poll(self) -> PollResult:
        """Raises one of `_CONNECTION_ERRORS` if the port or the connection is lost."""
        poll = PollResult()
        for request in self._requests:
            response = self._send_request(request)
            if isinstance(response, str):
                poll.failed_requests += 1
                poll.errors |= dict.fromkeys(
                    request.channels, f"address {request.address} {response}"
                )
            else:
                poll.values |= request.decode_values(response)
        return poll

    def close(self) -> None:
        self._client.close()

    def _send_request(self, request: Request) -> list[int] | str:
        """Return the register values, or an error message."""
        timeout_error = (
            "does not answer: check its power, the A and B wires, its address and --baud"
        )
        if time.monotonic() < self._silent_until_s.get(request.address, 0.0):
            return timeout_error
        client, count = self._client, request.end - request.start
        read = (
            client.read_holding_registers if request.function == 3 else client.read_input_registers
        )
        try:
            reply = read(request.start, count=count, device_id=request.address)
        except ConnectionException:
            raise
        except ModbusException:
            # An RTU reply does not identify its registers, so a late reply would be accepted as
            # the answer to this device's next request.
            self._silent_until_s[request.address] = time.monotonic() + 0.8 * self._timeout_s
            return timeout_error
        if reply.isError():
            code = getattr(reply, "exception_code", 0)  # only an error reply has one
            return _EXCEPTION_MESSAGES.get(code, f"answers with exception {code}: see its manual")
        if reply.function_code != request.function or len(reply.registers) != count:
            return "gives replies that do not fit: if the adapter echoes, set echo = true"
        return list(reply.registers)


class ModbusBus:
    """A connection that is reopened whenever it is lost."""

    def __init__(self, device: str, options: SourceOptions) -> None:
        self.registers = read_register_map(options.modbus)
        self.baud = options.baud or _DEFAULT_BAUD
        self._connection: _Connection | None = _Connection(device, self.baud, self.registers)
        self.find_device = create_device_finder(device)
        self._opened_at_s = self._answered_at_s = time.monotonic()

    def poll(self) -> PollResult | None:
        """Return None while the device is unplugged."""
        idle_s = time.monotonic() - max(self._answered_at_s, self._opened_at_s)
        if self.find_device and idle_s > REOPEN_STALLED_S:
            self.close()  # reopening often recovers a hung adapter or connection
        for _ in range(2):  # a gateway may have closed an idle connection
            self._connection = self._connection or self._try_reconnect()
            if self._connection is None:
                break
            try:
                poll = self._connection.poll()
            except _CONNECTION_ERRORS:
                self.close()
                continue
            if poll.values:
                self._answered_at_s = time.monotonic()
            return poll
        return None

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _try_reconnect(self) -> _Connection | None:
        if not self.find_device or time.monotonic() - self._opened_at_s < REOPEN_S:
            return None
        self._opened_at_s, path = time.monotonic(), self.find_device()
        try:
            return _Connection(path, self.baud, self.registers) if path else None
        except InputError as error:
            log.debug("%s", error)
            return None


def _create_client(
    device: str, baud: int, registers: RegisterMap
) -> ModbusSerialClient | ModbusTcpClient:
    if not device.startswith(("modbus://", "tcp://")):
        return ModbusSerialClient(
            device,
            baudrate=baud,
            parity=registers.parity[0].upper(),
            stopbits=registers.stop_bits,
            handle_local_echo=registers.echo,
            timeout=registers.timeout_s,
            retries=0,
        )
    with suppress(ValueError):
        url = urlsplit(device)
        if url.hostname:
            port = url.port or _TCP_PORT
            return ModbusTcpClient(url.hostname, port=port, timeout=registers.timeout_s, retries=0)
    raise InputError(f"{device} is not a Modbus TCP address: write it as tcp://HOST:502.")
