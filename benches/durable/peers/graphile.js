// graphile-worker's side of a row: `node graphile.js STEP URL COUNT`. `src/main.rs` defines the steps, and
// `src/work.rs` the work.

import { setTimeout as sleep } from "node:timers/promises";
import { Logger, makeWorkerUtils, run } from "graphile-worker";

const AT_A_TIME = 4000;
const CALLERS = 64;
const PAUSE_MS = 20;
const STEADY_BATCH = 10;
const STEADY_PAUSE_MS = 10;

const [step, connectionString, count] = [process.argv[2], process.argv[3], Number(process.argv[4])];
const isService = step.startsWith("service_") || step === "steady";
const logger = new Logger(() => () => {});
const utils = await makeWorkerUtils({ connectionString, logger, maxPoolSize: 25 });
await utils.migrate();

function job(user) {
  if (!isService) return { identifier: "remind", payload: { user, text: "Your trial ends tomorrow" } };
  const text = user.toString(16).padStart(16, "0").repeat(62);
  return { identifier: "remind", payload: { user, text }, priority: 1 + (user % 3), maxAttempts: 5 };
}

function addOne(user) {
  const { identifier, payload, ...options } = job(user);
  return utils.addJob(identifier, payload, options);
}

const addMany = (first, length) => utils.addJobs(Array.from({ length }, (_, n) => job(first + n)));

function work(started) {
  const remind = ({ user }) => {
    started(user);
    if (isService) return sleep(5 + ((user * 7919) % 31));
  };
  const localQueue = { size: isService ? 1000 : 500 };
  const preset = { worker: { localQueue, completeJobBatchDelay: 0, failJobBatchDelay: 0 } };
  const settings = { concurrency: isService ? 500 : 24, maxPoolSize: 25, noHandleSignals: true, preset };
  return run({ connectionString, logger, taskList: { remind }, ...settings });
}

// Prints how many jobs a second `body` dealt with, if it left so many in the table.
async function rate(left, body) {
  const began = performance.now();
  await body();
  const took = performance.now() - began;
  const sql = "SELECT count(*) FROM graphile_worker._private_jobs";
  const { rows } = await utils.withPgClient((client) => client.query(sql));
  if (Number(rows[0].count) !== left) throw new Error(`${rows[0].count} jobs, not ${left}`);
  console.log((1000 * count) / took);
}

const store = () =>
  rate(count, async () => {
    for (let first = 0; first < count; first += AT_A_TIME) {
      await addMany(first, Math.min(AT_A_TIME, count - first));
    }
  });

const runAll = () =>
  rate(0, async () => {
    const all = Promise.withResolvers();
    let left = count;
    const runner = await work(() => --left === 0 && all.resolve());
    await all.promise;
    await runner.stop();
  });

const steps = {
  open() {},
  store,
  run: runAll,
  service_fill: store,
  service_run: runAll,

  service_store() {
    let next = 0;
    const caller = async () => {
      while (next < count) await addOne(next++);
    };
    return rate(count, () => Promise.all(Array.from({ length: CALLERS }, caller)));
  },

  async start() {
    let started;
    const [runner, times] = [await work(() => started.resolve(performance.now())), []];
    for (let user = 0; user < count; user++) {
      await sleep(PAUSE_MS);
      started = Promise.withResolvers();
      const began = performance.now();
      await addOne(user);
      times.push((await started.promise) - began);
    }
    await runner.stop();
    console.log(times.sort((a, b) => a - b)[count >> 1]);
  },

  async steady() {
    const began = performance.now() + 1000;
    const due = (batch) => began + STEADY_PAUSE_MS * batch;
    let waits = [];
    await work((user) => waits.push(performance.now() - due(Math.floor(user / STEADY_BATCH))));
    for (let batch = 0, minute = 1; minute <= count; batch++) {
      await sleep(Math.max(0, due(batch) - performance.now()));
      addMany(batch * STEADY_BATCH, STEADY_BATCH);
      if (performance.now() >= began + 60_000 * minute) {
        waits.sort((a, b) => a - b);
        console.log(waits.length / 60, waits[Math.floor(waits.length * 0.99)] ?? NaN);
        [waits, minute] = [[], minute + 1];
      }
    }
    process.exit(0);
  },
};

await steps[step]();
await utils.release();
