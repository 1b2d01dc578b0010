"""A game server with the habits and the fault in tier.json. It logs what it really did to truth.jsonl.

While it takes players it keeps a file, named for its port, in $REGISTRY, which the proxy reads.
"""

import asyncio
import base64
import contextlib
import hashlib
import json
import os
import random
import signal
import time
from pathlib import Path

TIER = json.loads(Path("tier.json").read_text())
POD, PORT = os.environ["POD_NAME"], os.environ["PORT"]
IS_NEW = os.environ.get("BUILD") == "new"
FAULT = TIER["fault"] or ""
if FAULT.startswith("New") and not IS_NEW:
    FAULT = ""
ENTRY = Path(os.environ["REGISTRY"], PORT)
WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
TEXT, CLOSE = 1, 8


def log(event, **fields):
    with open("truth.jsonl", "a") as truth:
        truth.write(json.dumps({"event": event, "pod": POD, "at": time.time(), **fields}) + "\n")


def is_first(name):
    """True for one caller in the whole run."""
    try:
        Path(name).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def die(code):
    ENTRY.unlink(missing_ok=True)
    log("exit", code=code)
    os._exit(code)


class Seat:
    def __init__(self, writer):
        self.writer = writer
        self.came = time.time()

    def is_there(self):
        return not self.writer.is_closing()

    def write(self, opcode, payload):
        if self.is_there():
            self.writer.write(bytes([0x80 | opcode, len(payload)]) + payload)

    def send(self, **message):
        self.write(TEXT, json.dumps(message).encode())

    def close(self, code):
        self.write(CLOSE, code.to_bytes(2, "big"))

    def finish(self):
        self.send(type="result")
        self.close(1000)


class Server:
    def __init__(self):
        self.dice = random.Random(f"{TIER['seed']} {POD}")
        self.born = time.time()
        self.lobby = []
        self.live = set()
        self.hosted = 0
        self.is_draining = False
        self.is_closed = False
        self.is_forcing = False

    def has_room(self):
        return FAULT != "NewSeatsFew" or len(self.live) < TIER["rooms"]

    def fill_rooms(self):
        while len(self.lobby) >= TIER["seats"] and self.has_room():
            self.form()

    def form(self):
        seats, self.lobby = self.lobby[: TIER["seats"]], self.lobby[TIER["seats"] :]
        self.hosted += 1
        match = asyncio.create_task(self.host(seats, self.hosted))
        self.live.add(match)
        match.add_done_callback(self.forget)

    def forget(self, match):
        self.live.discard(match)
        self.fill_rooms()

    def natural_length(self):
        bands = TIER["lengths"]
        band = self.dice.choices(bands, [band["share"] for band in bands])[0]
        length = TIER["limit"] if FAULT == "NewEndsAtOnce" else self.dice.uniform(band["from"], band["to"])
        if TIER["tick"]:
            length += (self.born - time.time() - length) % TIER["tick"]
        return length

    async def host(self, seats, number):
        label = {"match": str(number) if TIER["reuses_ids"] else f"{POD}/{number}"}
        if TIER["names"]:
            label["pod"] = POD
        if TIER["assigns"]:
            log("began")
            for seat in seats:
                seat.send(type="assigned", **label)
        await asyncio.sleep(TIER["lobby_wait"] * self.dice.uniform(0.3, 1))
        if not TIER["assigns"]:
            log("began")
        for seat in seats:
            seat.send(type="start", **label)
        started, length = time.time(), self.natural_length()
        if number == 3 and FAULT in ("Crash", "Freeze") and is_first("incident"):
            asyncio.get_running_loop().call_later(min(length / 2, 1), self.incident)
        try:
            if len(seats) > 2 and self.dice.random() < TIER["eliminations"]:
                await asyncio.sleep(length * self.dice.uniform(0.15, 0.9))
                seats.pop().finish()
            await asyncio.sleep(started + length - time.time())
        except asyncio.CancelledError:
            if self.is_forcing:
                log("forced", played=time.time() - started, natural=length)
        else:
            if self.is_draining and FAULT == "DropsResults":
                seats.pop().writer.close()
            elif all(seat.is_there() for seat in seats):
                log("finished")
        for seat in seats:
            seat.finish()

    def incident(self):
        log("struck")
        if FAULT == "Crash":
            die(1)
        time.sleep(TIER["silence"] + 1.5)

    def begin_to_drain(self):
        if self.is_draining:
            return
        self.is_draining = True
        if FAULT != "LatePlacement":
            ENTRY.unlink(missing_ok=True)
            admits = TIER["admits_stragglers"] and TIER["on_sigterm"] != "ForceEnd"
            lag = TIER["routing_lag"] if admits else 0
            asyncio.get_running_loop().call_later(lag, self.close_lobby)

    def close_lobby(self):
        self.is_closed = True
        if self.lobby and TIER["short_start"] and TIER["on_sigterm"] == "Drain":
            self.form()
        for seat in self.lobby:
            seat.close(1013)
        self.lobby = []

    async def until_empty(self, period):
        while self.live or not (self.is_closed or FAULT == "LatePlacement"):
            await asyncio.sleep(period)
        self.is_closed = True

    def reach_limit(self):
        if TIER["on_sigterm"] == "Exit":
            die(0)
        self.is_forcing = True
        for match in self.live:
            match.cancel()

    async def stop(self):
        log("sigterm")
        on_sigterm = TIER["on_sigterm"]
        if FAULT == "NewBreaksDrain" or (on_sigterm == "Exit" and FAULT != "ExitsLate"):
            die(143 if TIER["abandons"] else 0)
        if on_sigterm == "Ignore":
            await asyncio.Future()
        self.begin_to_drain()
        if on_sigterm != "Drain":
            asyncio.get_running_loop().call_later(TIER["limit"], self.reach_limit)
        leaves = TIER["leaves"] if isinstance(TIER["leaves"], dict) else {TIER["leaves"]: 0}
        await self.until_empty(leaves.get("Polling", 0.02))
        if "Never" in leaves:
            await asyncio.Future()
        await asyncio.sleep(0.05 + leaves.get("Lingering", 0))
        die(0)

    async def answer(self, path):
        if path == "/drain":
            self.begin_to_drain()
            await self.until_empty(TIER["hook"]["Waits"]["period"])
            return 200
        is_ready = not self.is_draining or TIER["readiness"] == "StaysGreen"
        return 200 if path == "/ready" and is_ready else 503

    async def listen_to(self, seat, reader):
        while True:
            first, second = await reader.readexactly(2)
            body = await reader.readexactly(4 + (second & 0x7F))
            if first & 0x0F != TEXT:
                return
            message = json.loads(bytes(byte ^ body[at % 4] for at, byte in enumerate(body[4:])))
            if message["type"] == "input":
                seat.send(type="ack", seq=message["seq"])
            elif self.is_closed:
                seat.close(1013)
            else:
                self.lobby.append(seat)
                self.fill_rooms()

    async def serve(self, reader, writer):
        seat = Seat(writer)
        with contextlib.suppress(OSError, EOFError), contextlib.closing(writer):
            request, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().splitlines()
            headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
            if "sec-websocket-key" not in headers or self.is_closed:
                status = await self.answer(request.split()[1])
                writer.write(f"HTTP/1.1 {status} -\r\ncontent-length: 0\r\nconnection: close\r\n\r\n".encode())
                return
            digest = hashlib.sha1((headers["sec-websocket-key"] + WEBSOCKET_GUID).encode()).digest()
            writer.write(
                b"HTTP/1.1 101 Switching Protocols\r\nupgrade: websocket\r\nconnection: upgrade\r\n"
                b"sec-websocket-accept: " + base64.b64encode(digest) + b"\r\n\r\n"
            )
            await self.listen_to(seat, reader)
        if seat in self.lobby:
            self.lobby.remove(seat)

    async def start_short_handed(self):
        while TIER["short_start"]:
            await asyncio.sleep(0.2)
            if self.lobby and time.time() > self.lobby[0].came + TIER["short_start"] and self.has_room():
                self.form()

    async def run(self):
        loop, told = asyncio.get_running_loop(), asyncio.Event()
        loop.add_signal_handler(signal.SIGTERM, told.set)
        await asyncio.start_server(self.serve, "127.0.0.1", int(PORT))
        ENTRY.touch()
        if FAULT == "NewCrashes" and is_first(f"{POD}.crashed"):
            loop.call_later(TIER["limit"], lambda: (log("struck"), die(1)))
        short_starts = asyncio.create_task(self.start_short_handed())
        await told.wait()
        await self.stop()
        await short_starts


asyncio.run(Server().run())
