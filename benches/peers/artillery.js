// The benchmark's work in Artillery: one function on the engine's own socket, with no flow steps.
const work = JSON.parse(process.env.WORK);

exports.play = (context, events, done) => {
  const sent = new Map();
  let seq = 0;
  context.ws.on('message', (data) => {
    const answer = JSON.parse(data);
    events.emit('histogram', 'rtt', performance.now() - sent.get(answer.seq));
    sent.delete(answer.seq);
  });
  const pace = setInterval(() => {
    sent.set(++seq, performance.now());
    context.ws.send(JSON.stringify({ type: 'input', seq, x: 120.5, y: 48.25, buttons: 3 }));
  }, 1000 / work.hz);
  setTimeout(() => {
    clearInterval(pace);
    done();
  }, work.length_ms);
};
