# Plays one match on server.gd. Only ENet's own timeout tells it that the server has died.
extends SceneTree

var peer = NetworkedMultiplayerENet.new()
var playing = false
var next_input = 0
var done = false


func report(event, fields = {}):
	fields["event"] = event
	print("drainproof: ", to_json(fields))
	done = done or event in ["result", "failed"]


func _initialize():
	Engine.target_fps = 20
	peer.create_client(OS.get_environment("DRAINPROOF_HOST"), int(OS.get_environment("DRAINPROOF_PORT")))
	peer.connect("connection_failed", self, "report", ["failed", {"why": "no connection"}])
	peer.connect("server_disconnected", self, "report", ["failed", {"why": "disconnected"}])


func _idle(_delta):
	peer.poll()
	while not done and peer.get_available_packet_count() > 0:
		var words = peer.get_packet().get_string_from_utf8().split(" ")
		match words[0]:
			"wait":
				report("queued")
			"no":
				report("failed", {"why": "turned away"})
			"start":
				playing = true
				report("started", {"match": words[1]})
			"ack":
				report("heard")
			"result":
				report("result")
	if done:
		if peer.get_connection_status() == NetworkedMultiplayerPeer.CONNECTION_CONNECTED:
			peer.close_connection()
		quit()
	elif playing and next_input <= OS.get_ticks_msec():
		next_input = OS.get_ticks_msec() + 250
		peer.set_target_peer(1)
		peer.put_packet("input".to_utf8())
