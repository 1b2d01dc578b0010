# Phoenix target: a lobby channel and a channel for each 3-player match. Settings: see ../README.md.
defmodule Race do
  use GenServer

  def init(_), do: {:ok, %{lobby: [], games: %{}, draining: false}}

  def handle_call(:draining?, _, race), do: {:reply, race.draining, race}
  def handle_call(:drain, _, race), do: {:reply, map_size(race.games), %{race | draining: true}}
  def handle_call(:queue, _, %{draining: true} = race), do: {:reply, {:error, %{reason: "draining"}}, race}

  def handle_call(:queue, {player, _}, race) do
    case Enum.filter([player | race.lobby], &Process.alive?/1) do
      [_, _, _] = players ->
        match = Base.encode16(:crypto.strong_rand_bytes(4))
        truth(match, "started", 3)
        Enum.each(players, &send(&1, {"matched", %{match: match}}))
        Process.send_after(self(), match, String.to_integer(System.get_env("MATCH_MS", "10000")))
        {:reply, :ok, %{race | lobby: [], games: Map.put(race.games, match, [])}}

      lobby ->
        {:reply, :ok, %{race | lobby: lobby}}
    end
  end

  def handle_call({:sit, match}, {player, _}, race) do
    seats = [player | race.games[match]]
    if length(seats) == 3, do: Enum.each(seats, &send(&1, {"start", %{}}))
    {:reply, :ok, put_in(race.games[match], seats)}
  end

  def handle_info(match, race) do
    {seats, race} = pop_in(race.games[match])
    truth(match, "finished", Enum.count(seats, &Process.alive?/1))
    Enum.each(seats, &send(&1, {"result", %{match: match}}))
    {:noreply, race}
  end

  # Runs before the node begins to stop.
  def drain do
    live = GenServer.call(Race, :drain)
    Process.sleep(250)
    if live > 0, do: drain(), else: :ok
  end

  defp truth(match, event, players) do
    row = Jason.encode!(%{match: match, event: event, players: players})
    if file = System.get_env("TRUTH_FILE"), do: File.write!(file, row <> "\n", [:append])
  end
end

defmodule Race.Channel do
  use Phoenix.Channel

  def join("lobby", _, socket), do: {:ok, socket}
  def join("game:" <> match, _, socket), do: {GenServer.call(Race, {:sit, match}), socket}
  def handle_in("queue", _, socket), do: {:reply, GenServer.call(Race, :queue), socket}
  def handle_in("input", input, socket), do: {:reply, {:ok, input}, socket}

  def handle_info({event, payload}, socket) do
    push(socket, event, payload)
    {:noreply, socket}
  end
end

defmodule Race.Socket do
  use Phoenix.Socket

  channel "lobby", Race.Channel
  channel "game:*", Race.Channel

  def connect(params, socket, _), do: if(params["token"] == "test-token", do: {:ok, socket}, else: :error)
  def id(_), do: nil
end

Logger.configure(level: :warning)

Application.put_env(:race, Race.Endpoint,
  adapter: Bandit.PhoenixAdapter,
  http: [ip: {127, 0, 0, 1}, port: String.to_integer(System.get_env("PORT", "21000"))],
  pubsub_server: Race.PubSub,
  server: true
)

defmodule Race.Endpoint do
  use Phoenix.Endpoint, otp_app: :race

  socket "/socket", Race.Socket, websocket: true
  plug :ready

  def ready(conn, _), do: send_resp(conn, if(GenServer.call(Race, :draining?), do: 503, else: 200), "")
end

for app <- [:telemetry, :plug, :phoenix_pubsub, :phoenix, :bandit], do: {:ok, _} = Application.ensure_all_started(app)
{:ok, _} = GenServer.start_link(Race, nil, name: Race)
{:ok, _} = Supervisor.start_link([{Phoenix.PubSub, name: Race.PubSub}, Race.Endpoint], strategy: :one_for_one)
if System.get_env("SHUTDOWN") == "drain", do: System.trap_signal(:sigterm, &Race.drain/0)
Process.sleep(:infinity)
