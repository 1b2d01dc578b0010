"""A UDP game server for client.py. On SIGTERM it takes no new player, and exits when empty."""

import os
import signal
import socket
import time

PORT = int(os.environ["PORT"])
SEATS = int(os.environ.get("SEATS", "3"))
LENGTH = float(os.environ.get("MATCH_SECONDS", "5"))
# A result is given to whoever asks for this long, since a packet may be lost.
LINGER = 2.5

draining = False


def drain(*_):
    global draining
    draining = True


if os.environ.get("SHUTDOWN", "drain") == "drain":
    signal.signal(signal.SIGTERM, drain)
udp = socket.socket(type=socket.SOCK_DGRAM)
udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
udp.bind(("127.0.0.1", PORT))
udp.settimeout(0.1)

lobby, seats, playing, matches, busy_until = {}, {}, set(), 0, 0
while not draining or (playing and time.monotonic() < busy_until):
    try:
        number, address = udp.recvfrom(100)
    except TimeoutError:
        continue
    now, player = time.monotonic(), (number, address)
    if player in seats and seats[player][1] + LINGER < now:
        del seats[player]
    if player not in seats and not draining:
        lobby = {other: at for other, at in lobby.items() if now < at + LINGER}
        lobby[player] = now
        if len(lobby) == SEATS:
            matches += 1
            seats.update(dict.fromkeys(lobby, (f"{PORT}-{matches}", now + LENGTH)))
            playing.update(lobby)
            lobby, busy_until = {}, now + LENGTH + LINGER
    if player in seats:
        match, end = seats[player]
        answer = f"{'play' if now < end else 'over'} {match}"
        if now >= end:
            playing.discard(player)
    else:
        answer = "no" if draining else "wait"
    udp.sendto(answer.encode(), address)
