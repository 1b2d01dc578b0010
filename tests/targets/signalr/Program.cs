// SignalR target: 3-player matches, on a connection that outlives them. Settings: see ../README.md.
using System.Runtime.InteropServices;
using System.Text.Json;
using Microsoft.AspNetCore.SignalR;

var builder = WebApplication.CreateBuilder();
builder.Logging.SetMinimumLevel(LogLevel.Warning);
builder.Services.AddSignalR();
var drains = Race.Setting("SHUTDOWN", "default") == "drain";
// The default lifetime closes every connection on SIGTERM.
if (drains) builder.Services.AddSingleton<IHostLifetime, NoSignals>();
var app = builder.Build();
app.MapGet("/ready", () => Results.StatusCode(Race.Draining ? 503 : 200));
app.MapHub<Race>("/hub");
using var onTerm = !drains ? null : PosixSignalRegistration.Create(PosixSignal.SIGTERM, signal =>
{
    signal.Cancel = Race.Draining = true;
    Task.Run(async () =>
    {
        do await Task.Delay(250); while (Race.Live > 0);
        await Task.Delay(250);
        app.Lifetime.StopApplication();
    });
});
app.Run($"http://{Race.Setting("HOST", "127.0.0.1")}:{Race.Setting("PORT", "21000")}");

class NoSignals : IHostLifetime
{
    public Task WaitForStartAsync(CancellationToken _) => Task.CompletedTask;
    public Task StopAsync(CancellationToken _) => Task.CompletedTask;
}

class Race(IHubContext<Race> hub) : Hub
{
    public static volatile bool Draining;
    public static int Live;
    static readonly List<HubCallerContext> Lobby = [];

    public static string Setting(string name, string usual) => Environment.GetEnvironmentVariable(name) ?? usual;

    public int Input(int seq) => seq;

    public void Queue()
    {
        if (Draining) throw new HubException("draining");
        lock (Lobby)
        {
            Lobby.RemoveAll(seat => seat.ConnectionAborted.IsCancellationRequested);
            Lobby.Add(Context);
            if (Lobby.Count < 3) return;
            _ = Play(hub, [.. Lobby]);
            Lobby.Clear();
        }
    }

    static async Task Play(IHubContext<Race> hub, HubCallerContext[] seats)
    {
        Interlocked.Increment(ref Live);
        var match = Guid.NewGuid().ToString()[..8];
        var players = hub.Clients.Clients(seats.Select(seat => seat.ConnectionId).ToList());
        Truth(match, "started", 3);
        await players.SendAsync("start", new { match });
        await Task.Delay(int.Parse(Setting("MATCH_MS", "10000")));
        Truth(match, "finished", seats.Count(seat => !seat.ConnectionAborted.IsCancellationRequested));
        await players.SendAsync("result", new { match });
        Interlocked.Decrement(ref Live);
    }

    // .NET does not append atomically, so each server has a file of its own.
    static void Truth(string match, string @event, int players)
    {
        if (Setting("TRUTH_FILE", "") is not { Length: > 0 } file) return;
        var row = JsonSerializer.Serialize(new { match, @event, players });
        lock (Lobby) File.AppendAllText($"{file}.{Setting("PORT", "")}", row + "\n");
    }
}
