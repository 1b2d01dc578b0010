"""A client for drainproof: it plays one match for each of its players, and prints what happens.

Your own client needs only the `report` calls. The protocol is that of server.py: a player sends
its number, and the server answers `wait`, `play MATCH`, `over MATCH` or `no`.
"""

import asyncio
import json
import os
import socket
import time

SERVER = (os.environ["DRAINPROOF_HOST"], int(os.environ["DRAINPROOF_PORT"]))
FIRST = int(os.environ["DRAINPROOF_PLAYER"])
PLAYERS = int(os.environ["DRAINPROOF_PLAYERS"])
INTERVAL = float(os.environ.get("INTERVAL", "0.25"))
TIMEOUT = 3


async def play(player):
    def report(event, **fields):
        print("drainproof:", json.dumps({"event": event, "player": player, **fields}))

    await asyncio.sleep(INTERVAL * (player - FIRST) / PLAYERS)
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.setblocking(False)
        state, heard = None, time.monotonic()
        while time.monotonic() < heard + TIMEOUT:
            sent = time.monotonic()
            udp.sendto(str(player).encode(), SERVER)
            try:
                answer = await asyncio.wait_for(asyncio.get_running_loop().sock_recv(udp, 100), 1)
            except asyncio.TimeoutError:
                continue
            heard = time.monotonic()
            word, _, match = answer.decode().partition(" ")
            if word == "no":
                return report("failed", why="turned away")
            if word == "over":
                return report("result")
            if word == "wait" and state is None:
                report("queued")
            elif word == "play" and state != "play":
                report("started", match=match)
            elif word == "play":
                report("heard")
                report("rtt", seconds=heard - sent)
            state = word
            await asyncio.sleep(INTERVAL)
        report("failed", why="the server is silent")


async def main():
    await asyncio.gather(*(play(FIRST + n) for n in range(PLAYERS)))


asyncio.run(main())
