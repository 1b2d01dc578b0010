# Three-player matches over ENet. It takes no new player once `drain-PORT` exists, and keeps
# `busy-PORT` while a match is live. SIGTERM ends it at once, as it does any Godot 3 program.
extends SceneTree

var port = OS.get_environment("PORT")
var length = int(OS.get_environment("MATCH_MS"))
var peer = NetworkedMultiplayerENet.new()
var lobby = []
var matches = []
var count = 0


func _initialize():
	Engine.target_fps = 20
	peer.server_relay = false
	peer.set_bind_ip("127.0.0.1")
	if peer.create_server(int(port), 100) != OK:
		quit(1)
	peer.transfer_mode = NetworkedMultiplayerPeer.TRANSFER_MODE_RELIABLE
	peer.connect("peer_connected", self, "join")
	peer.connect("peer_disconnected", self, "leave")


func send(id, text):
	peer.set_target_peer(id)
	peer.put_packet(text.to_utf8())


func note(game, event):
	var file = File.new()
	var path = "truth-%s.jsonl" % port
	file.open(path, File.READ_WRITE if file.file_exists(path) else File.WRITE)
	file.seek_end()
	file.store_line(to_json({"match": game.id, "event": event, "players": game.players.size()}))
	file.close()


func is_draining():
	return File.new().file_exists("drain-" + port)


func join(id):
	lobby.append(id)
	send(id, "wait")
	if lobby.size() == 3 and not is_draining():
		count += 1
		var game = {"id": "%s-%d" % [port, count], "players": lobby, "end": OS.get_ticks_msec() + length}
		lobby = []
		matches.append(game)
		var busy = File.new()
		busy.open("busy-" + port, File.WRITE)
		busy.close()
		note(game, "started")
		for player in game.players:
			send(player, "start " + game.id)


func leave(id):
	lobby.erase(id)
	for game in matches:
		game.players.erase(id)


func _idle(_delta):
	var was_empty = matches.empty()
	peer.poll()
	while peer.get_available_packet_count() > 0:
		var id = peer.get_packet_peer()
		peer.get_packet()
		send(id, "ack")
	while not lobby.empty() and is_draining():
		send(lobby.pop_back(), "no")
	while not matches.empty() and matches[0].end <= OS.get_ticks_msec():
		var game = matches.pop_front()
		note(game, "finished")
		for player in game.players:
			send(player, "result")
	# The last results went out with this frame's poll.
	if was_empty and matches.empty():
		Directory.new().remove("busy-" + port)
