"""Three-player matches on Twisted: `server.py tcp` frames with Int32StringReceiver, `server.py udp` does not."""

import json
import os
import random
import signal
import sys
import time

from twisted.internet import protocol, reactor
from twisted.protocols.basic import Int32StringReceiver

HOST, PORT = os.environ.get("HOST", "127.0.0.1"), int(os.environ.get("PORT", "21000"))
LENGTH = int(os.environ.get("MATCH_MS", "10000")) / 1000
LOSS = float(os.environ.get("LOSS", "0"))
# UDP may lose a result, so it is sent at each of these times after the match.
REPEATS = [0, 0.05, 0.1, 0.15, 0.2] if sys.argv[1] == "udp" else [0]


def log(match, event):
    row = {"ts": time.time(), "port": PORT, "match": match, "event": event, "players": 3}
    with open(os.environ.get("TRUTH_FILE", os.devnull), "a") as file:
        file.write(json.dumps(row) + "\n")


class Game:
    """A player is anything that `send` takes."""

    def __init__(self):
        self.send = None
        self.lobby, self.seats, self.count, self.draining = [], {}, 0, False

    def receive(self, player, data):
        message = json.loads(data)
        if message["type"] == "input":
            if player in self.seats:
                self.send(player, {"type": "ack", "seq": message["seq"]})
        elif player in self.seats:
            self.send(player, {"type": "start", "match": self.seats[player]})
        elif self.draining:
            self.send(player, {"type": "bye"})
        elif player not in self.lobby:
            self.lobby.append(player)
            if len(self.lobby) == 3:
                self.start()

    def start(self):
        players, self.lobby = self.lobby, []
        self.count += 1
        match = f"{PORT}-{self.count}"
        log(match, "started")
        for player in players:
            self.seats[player] = match
            self.send(player, {"type": "start", "match": match})
            for delay in REPEATS:
                reactor.callLater(LENGTH + delay, self.send, player, {"type": "result"})
        reactor.callLater(LENGTH, log, match, "finished")
        reactor.callLater(LENGTH + 0.5, self.forget, players)

    def forget(self, players):
        for player in players:
            del self.seats[player]
        if self.draining and not self.seats:
            reactor.stop()

    def drain(self):
        self.draining = True
        self.forget([])


game = Game()


class Stream(Int32StringReceiver):
    def stringReceived(self, string):
        game.receive(self, string)

    def connectionLost(self, reason=None):
        if self in game.lobby:
            game.lobby.remove(self)

    def send(self, message):
        self.sendString(json.dumps(message).encode())


class Datagrams(protocol.DatagramProtocol):
    def datagramReceived(self, datagram, addr):
        if random.random() >= LOSS:
            game.receive(addr, datagram)

    def send(self, addr, message):
        if random.random() >= LOSS:
            self.transport.write(json.dumps(message).encode(), addr)


if sys.argv[1] == "udp":
    datagrams = Datagrams()
    game.send = datagrams.send
    reactor.listenUDP(PORT, datagrams, interface=HOST)
else:
    game.send = Stream.send
    reactor.listenTCP(PORT, protocol.Factory.forProtocol(Stream), interface=HOST)
if os.environ.get("SHUTDOWN") == "drain":
    reactor.callWhenRunning(signal.signal, signal.SIGTERM, lambda *_: reactor.callFromThread(game.drain))
reactor.run()
