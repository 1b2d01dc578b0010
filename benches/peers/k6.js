// The benchmark's work in k6. A virtual user is a JavaScript runtime, so each holds many sockets.
import { WebSocket } from 'k6/experimental/websockets';
import { Trend } from 'k6/metrics';

const work = JSON.parse(__ENV.WORK);
const users = Number(__ENV.USERS || 50);
const rtt = new Trend('rtt');

export const options = {
  scenarios: { play: { executor: 'per-vu-iterations', vus: users, iterations: 1 } },
  systemTags: [],
};

function play() {
  const socket = new WebSocket(work.url);
  const sent = new Map();
  let seq = 0;
  socket.onmessage = (message) => {
    const answer = JSON.parse(message.data);
    rtt.add(Date.now() - sent.get(answer.seq));
    sent.delete(answer.seq);
  };
  socket.onopen = () => {
    const pace = setInterval(() => {
      sent.set(++seq, Date.now());
      socket.send(JSON.stringify({ type: 'input', seq, x: 120.5, y: 48.25, buttons: 3 }));
    }, 1000 / work.hz);
    setTimeout(() => {
      clearInterval(pace);
      socket.close();
    }, work.length_ms);
  };
}

export default function () {
  for (let player = __VU - 1; player < work.players; player += users) {
    setTimeout(play, (work.ramp_ms * player) / work.players);
  }
}
