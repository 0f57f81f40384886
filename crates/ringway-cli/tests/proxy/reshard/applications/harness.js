// What harness.py is to the programs in Python.

const assert = require("node:assert/strict");
const fs = require("node:fs");

const PORT = Number(process.env.REDIS_PORT ?? assert.fail("REDIS_PORT is not set"));
const PATIENCE = 60_000;
const JOBS_A_ROUND = 4;
const LONGEST_RUN = 600_000;

const range = (first, length) => Array.from({ length }, (_, at) => first + at);

function* rounds() {
  setTimeout(() => assert.fail("it was never told to stop"), LONGEST_RUN).unref();
  for (let first = 0; !fs.existsSync("stop"); first += JOBS_A_ROUND) {
    yield range(first, JOBS_A_ROUND);
    fs.appendFileSync("rounds", ".");
  }
}

function complete(job) {
  fs.appendFileSync("completions", `${job}\n`);
}

// Clients reconnect by themselves, which would hide a closed connection.
function strict(emitter) {
  for (const event of ["error", "reconnecting", "failed", "stalled"]) {
    emitter.on(event, (...details) => {
      console.error(event, ...details);
      process.exit(1);
    });
  }
  return emitter;
}

function verify() {
  const done = fs.readFileSync("completions", "utf8").trim().split("\n").map(Number);
  assert.deepEqual(done.sort((a, b) => a - b), range(0, fs.statSync("rounds").size * JOBS_A_ROUND));
  console.log(`${done.length} jobs were each done once`);
}

module.exports = { PORT, PATIENCE, range, rounds, complete, strict, verify };
