// Two socket.io servers that share their sockets through the Redis adapter, with a client on each.

const assert = require("node:assert/strict");
const { once } = require("node:events");
const { createServer } = require("node:http");
const { createAdapter } = require("@socket.io/redis-adapter");
const { createClient } = require("redis");
const { Server } = require("socket.io");
const { io: connect } = require("socket.io-client");
const { PORT, PATIENCE, rounds, complete, strict, verify } = require("./harness");

async function startServer() {
  const open = () => strict(createClient({ url: `redis://127.0.0.1:${PORT}` })).connect();
  const [publisher, subscriber] = [await open(), await open()];
  const http = createServer();
  const server = new Server(http, { adapter: createAdapter(publisher, subscriber) });
  // The adapter does not wait for its subscriptions.
  await subscriber.ping();
  await once(http.listen(0, "127.0.0.1"), "listening");
  const client = strict(connect(`http://127.0.0.1:${http.address().port}`));
  await once(client, "connect");
  return { server, client };
}

(async () => {
  const sides = [await startServer(), await startServer()];
  const ids = sides.map(({ client }) => client.id).sort();
  sides.forEach(({ client }, side) => {
    let last = -1;
    // Only the other server's broadcasts have come through Redis.
    client.on(`from ${1 - side}`, (job) => {
      assert(job > last, `${job} came after ${last}`);
      complete((last = job));
    });
  });

  for (const jobs of rounds()) {
    const signal = AbortSignal.timeout(PATIENCE);
    const ends = sides.map(({ client }, side) => once(client, `end from ${1 - side}`, { signal }));
    for (const job of jobs) sides[job % 2].server.emit(`from ${job % 2}`, job);
    sides.forEach(({ server }, side) => server.emit(`end from ${side}`));
    for (const { server } of sides) {
      assert.deepEqual((await server.fetchSockets()).map(({ id }) => id).sort(), ids);
    }
    await Promise.all(ends);
  }
  verify();
  process.exit();
})();
