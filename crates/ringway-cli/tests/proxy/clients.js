// Uses the proxies on two ports: one open, and one with a password.

const assert = require("node:assert/strict");
const IORedis = require("ioredis");
const { createClient } = require("redis");

const [open, locked] = process.argv.slice(2).map(Number);
const keys = Array.from({ length: 100 }, (_, number) => `k${number}`);
const pairs = Object.fromEntries(keys.map((key) => [key, key]));

async function useIoredis(port, password) {
  const client = new IORedis({ host: "127.0.0.1", port, password });
  client.on("error", assert.ifError);
  await client.mset(pairs);
  assert.deepEqual(await client.mget(keys), keys);
  assert.deepEqual(await Promise.all(keys.map((key) => client.get(key))), keys);
  assert.deepEqual(await client.multi().set("{t}a", 1).incr("{t}a").exec(), [[null, "OK"], [null, 2]]);
  client.defineCommand("first", { numberOfKeys: 1, lua: "return KEYS[1]" });
  for (const key of keys) assert.equal(await client.first(key), key);
  assert.equal((await client.scanStream({ match: "k*" }).toArray()).flat().length, 100);
  await client.quit();
}

async function useNodeRedis(port, password) {
  const client = await createClient({ url: `redis://127.0.0.1:${port}`, password }).connect();
  await client.mSet(pairs);
  assert.deepEqual(await client.mGet(keys), keys);
  await client.hSet("h", "f", "v");
  assert.deepEqual({ ...(await client.hGetAll("h")) }, { f: "v" });
  assert.deepEqual(await client.multi().set("{t}a", "1").incr("{t}a").exec(), ["OK", 2]);
  assert.equal(await client.del(keys), 100);
  await client.close();
}

(async () => {
  for (const use of [useIoredis, useNodeRedis]) {
    await use(open);
    await use(locked, "s3cret");
  }
  console.log("done");
})();
