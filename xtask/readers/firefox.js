// Has the Firefox Profiler's command line load a file, and prints its sums.

import { execFileSync } from "node:child_process";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";

const program = fileURLToPath(new URL("node_modules/.bin/profiler-cli", import.meta.url));
const env = { ...process.env, PROFILER_CLI_SESSION_DIR: resolve("firefox"), PROFILER_CLI_NO_SYMBOLICATE: "1" };
const run = (...words) => execFileSync(program, words, { env, encoding: "utf8" });
const ask = (...words) => JSON.parse(run(...words, "--json"));
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

run("load", process.argv[2]);
try {
  const { threads } = ask("thread", "list");
  const weightOf = ({ threadHandle }) => ask("thread", "samples", "--thread", threadHandle, "--include-idle").categoryBreakdown.totalSamples;
  const seen = {
    milliseconds: sum(threads.map(weightOf)),
    cpuMilliseconds: sum(threads.map(({ cpuMs }) => cpuMs)),
    markers: sum(threads.map(({ markerCount }) => markerCount)),
    counters: ask("counter", "list").counters.length,
  };
  console.log(JSON.stringify(seen));
} finally {
  run("stop");
}
