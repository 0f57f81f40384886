// BullMQ, with two workers: plain and delayed jobs, a flow, and the stream of events.

const assert = require("node:assert/strict");
const { FlowProducer, Queue, QueueEvents, Worker } = require("bullmq");
const { PORT, PATIENCE, rounds, complete, strict, verify } = require("./harness");

const queueName = "squares";
const options = { connection: { host: "127.0.0.1", port: PORT } };

async function square({ data: { job } }) {
  complete(job);
  return job * job;
}

(async () => {
  const queue = strict(new Queue(queueName, options));
  const flows = strict(new FlowProducer(options));
  const events = strict(new QueueEvents(queueName, { ...options, lastEventId: "0" }));
  const workers = [0, 1].map(() => strict(new Worker(queueName, square, options)));
  const announced = [];
  events.on("completed", ({ jobId }) => announced.push(jobId));
  await events.waitUntilReady();

  for (const numbers of rounds()) {
    const [plain, delayed, child, parent] = numbers.map((job) => ({ name: "square", queueName, data: { job } }));
    const flow = await flows.add({ ...parent, children: [child] });
    const jobs = [
      await queue.add("square", plain.data),
      await queue.add("square", delayed.data, { delay: 10 }),
      flow.children[0].job,
      flow.job,
    ];
    const results = await Promise.all(jobs.map((job) => job.waitUntilFinished(events, PATIENCE)));
    assert.deepEqual(results, numbers.map((job) => job * job));
  }

  // Events come in order, so that of one more job comes after all the others.
  await Promise.all(workers.map((worker) => worker.close()));
  const completed = await queue.getCompletedCount();
  await new Promise((resolve) => {
    events.on("added", ({ name }) => name === "last" && resolve());
    queue.add("last", {});
  });
  assert.deepEqual([announced.length, new Set(announced).size], [completed, completed]);
  await Promise.all([events, flows, queue].map((it) => it.close()));
  verify();
})();
