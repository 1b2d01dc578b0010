---@meta
-- The API of drainproof's bot scripts, for editors that use the Lua language server.

---Literal bytes and encoded values in a row. Join shapes, strings and SEQ with `..`.
---@class Shape
---@operator concat(any): Shape

---A message to send, or a pattern to look for. A table stands for `json(table)`. As a pattern, a
---string fits a message that begins with it, and a table one that has at least its fields.
---@alias Message string|table|Shape

---Call it with one value, or with several to have them in a row.
---@class Codec
---@field encode fun(...: any): string
---@field decode fun(bytes: string): any Nil if the bytes are not in this encoding.
---@overload fun(...: any): Shape

---@class RequestOptions
---@field query? table<string, string|number|boolean>
---@field headers? table<string, string|number>
---@field bearer? string Sent as `Authorization: Bearer`.
---@field basic? [string, string] A user and a password.
---@field tls_name? string The name that the server must prove, where it is dialled by another.

---@class ConnectOptions: RequestOptions
---@field protocols? string[] Subprotocols, of which the server must choose one.
---@field records? string The byte that ends each record of a message, or "varint" for a length before each. Over TCP, up to 8 bytes that end each message.
---@field length? "u8"|"u16le"|"u16be"|"u32le"|"u32be"|"varint" Over TCP, the length before each message.
---@field deflate? boolean Offer permessage-deflate, as browsers do.

---@class HttpOptions: RequestOptions
---@field body? Message
---@field form? table<string, string|number|boolean>
---@field any_status? boolean Return the response even if its status is not 2xx, and follow no redirect.
---@field timeout? number Fail after this many seconds. The scenario's deadlines hold in any case.

---@class Response
---@field status integer
---@field headers table<string, string> By their names in lower case.
---@field body string
---@field json any The body decoded, if it is JSON.

---@class Pace
---@field send Message|fun(seq: integer): Message? The input, with SEQ for its number. Nil skips the turn.
---@field ack? Message|fun(raw: string): integer? Its answer, with SEQ. Without it there is no RTT.
---@field cumulative? boolean An answer stands for all the inputs before it too.

---@class Socket
---@field headers table<string, string> Of the answer to the upgrade, by their names in lower case.
local Socket = {}

---@param message Message
function Socket:send(message) end

---Waits for a message that fits, which may have come already. Fails if the socket ends first.
---@param pattern Message
---@param seconds? number Fail after this long. The scenario's deadlines hold in any case.
---@return any value The pattern's last encoded value or, if it has none, what follows it.
---@return string raw The whole message.
function Socket:expect(pattern, seconds) end

---Waits for a time. Fails if the socket ends first.
---@param seconds number
function Socket:hold(seconds) end

---For each message that fits: sends a reply, calls a function, or with neither drops the message.
---@param pattern Message
---@param reaction? Message|fun(value: any, raw: string) A function cannot wait.
function Socket:on(pattern, reaction) end

---Sends a message or calls a function, again and again while the socket is open.
---@param seconds number
---@param action Message|fun()
function Socket:every(seconds, action) end

---Sends inputs at the scenario's `bot.input_hz` until the match ends, and times their answers.
---@param pace Pace
function Socket:pace(pace) end

---Sends a WebSocket ping frame.
---@param payload? string Up to 125 bytes.
function Socket:ping(payload) end

function Socket:close() end

---@class Bot
---@field id integer The player's number, from 0.
---@field is_host boolean Whether the player is the first of its party of `seats`.
---@field url string The scenario's `bot.url`, or the fleet's front door.
---@field vars table<string, any> The scenario's `bot.vars`.
---@field user table<string, string> The player's row of `bot.users`, by column names in lower case.
---@field seats integer The scenario's `match.seats`.
---@field length number The scenario's `match.length`, in seconds.
---@field input_hz number The scenario's `bot.input_hz`.
bot = {}

---Opens a WebSocket.
---@param url string A URL, or a path that is added to `bot.url`.
---@param options? ConnectOptions
---@return Socket
function bot.connect(url, options) end

---Makes an HTTP request. Fails unless the status is 2xx.
---@param method string
---@param url string A URL, or a path that is added to `bot.url`.
---@param options? HttpOptions
---@return Response
function bot.http(method, url, options) end

---@param seconds number
function bot.sleep(seconds) end

---Seconds since the run began.
---@return number
function bot.now() end

---Records a timing of the game's own, which `expect.measures` can limit.
---@param name string
---@param seconds number
function bot.measure(name, seconds) end

---Records a check. One failure fails the run, unless `expect.checks` allows it. The script goes on.
---@generic T
---@param name string
---@param ok T Anything but nil and false passes.
---@return T ok
function bot.check(name, ok) end

---Calls a function, and catches a failure of the server in it. An error of the script is not caught.
---@param attempt fun(): ...
---@return boolean ok
---@return any ... What the function returned, or why it failed.
function bot.try(attempt) end

---The server has taken the player into a queue or a lobby.
function bot.queued() end

---A match has formed with a seat for this player.
---@param id string|number
---@param pod? string The name of the pod that will host it.
function bot.assigned(id, pod) end

---The match has begun, and is played on `socket`.
---@param socket Socket
---@param id string|number The same for all the seats of a match.
---@param pod? string The name of the pod that hosts it.
function bot.started(socket, id, pod) end

---The player is back in its match, on a new socket. Inputs go on there.
---@param socket Socket
---@param pod? string The name of the pod that hosts it now.
function bot.rejoined(socket, pod) end

---The server has sent the match's real result, and the player stays with its sockets.
---@return boolean again False if the player is to go home.
function bot.next_match() end

---A host passes a room code, or any other value, to the guests of its party.
---@param value any
function bot.invite(value) end

---A guest waits for its host's invitation.
---@return any
function bot.invitation() end

---The server has sent the match's real result. It ends the script.
function bot.result() end

---The server has called the match off, so it is lost. It ends the script.
function bot.aborted() end

---Gives up: a refusal before a match has formed, and a lost match after. It ends the script.
---@param reason? any
function bot.fail(reason) end

---@type Codec
json = nil

---@type Codec
msgpack = nil

---Bytes that are sent as a binary message, or as bytes inside a MessagePack value.
---@param bytes string
---@return Shape
function binary(bytes) end

---A message type of the scenario's `bot.proto`.
---@param name string
---@return Codec
function protobuf(name) end

---Marks a table as a list, so that an empty one is `[]` and not `{}`.
---@param items? any[]
---@return any[]
function list(items) end

---A pattern that fits what any of these fits.
---@param ... Shape|table|string
---@return Shape
function either(...) end

colyseus = {}

---Asks Colyseus' matchmaker for a seat.
---@param path string Such as "joinOrCreate/race"
---@param body? table The room's options
---@param options? table As for `bot.http`
---@return table seat
function colyseus.reserve(path, body, options) end

---Takes a seat. With `state = true`, `room.state` follows the room's schema state.
---@param seat table
---@param options? { state: boolean }
---@return Socket
---@return { id: string, session: string, token: string, state: table } room
function colyseus.join(seat, options) end

---A room's message, to send or as a pattern.
---@param type string|integer
---@param payload? any
---@return Shape
function colyseus.message(type, payload) end

---The input's number, in `Socket:pace`.
---@type Shape
SEQ = nil

---The same, written as a string.
---@type Shape
SEQ_TEXT = nil

---In a pattern, any value that is there.
---@type table
ANY = nil

---A null. Null fields of a message that was received are nil.
---@type table
NULL = nil

base64 = {}

---@param bytes string
---@return string
function base64.encode(bytes) end

---With the URL-safe alphabet and no padding, as in a JWT.
---@param bytes string
---@return string
function base64.encode_url(bytes) end

---Reads the URL-safe alphabet too, with or without padding.
---@param text string
---@return string?
function base64.decode(text) end

---@param text string
---@return string
function urlencode(text) end

hex = {}

---@param bytes string
---@return string
function hex.encode(bytes) end

---@param text string
---@return string?
function hex.decode(text) end

gzip = {}

---@param bytes string
---@return string
function gzip.encode(bytes) end

---@param bytes string
---@return string? Nil if the bytes are not gzip.
function gzip.decode(bytes) end

---@param bytes string
---@return string digest 32 bytes.
function sha256(bytes) end

---@param key string
---@param message string
---@return string signature 32 bytes.
function hmac_sha256(key, message) end

---Whole seconds since 1970.
---@return integer
function unix_time() end

---A random UUID.
---@return string
function uuid() end
