// The charts of the reports: processes over time, and the lengths of stalls and requests.

import { button, make } from "./dom.js";
import { count, duration, moment, percent } from "./format.js";
import { NO_SELECTION, follow } from "./selection.js";
import { choose } from "./view.js";
/** @import { Bar, Bucket, Histogram, Recording, Report } from "./data.js" */

const DEEPEST_BAR = 8;

/**
 * @param {Recording} recording
 * @param {NonNullable<Report["bars"]>} bars
 */
export function ganttChart(recording, { count: all, rows }) {
  const start = rows.reduce((first, bar) => Math.min(first, bar.start), Infinity);
  const end = rows.reduce((last, bar) => Math.max(last, bar.start + bar.length), 0);
  const share = (/** @type {number} */ time) => `${(100 * time) / (end - start)}%`;
  const row = (/** @type {Bar} */ { pid, label, command, depth, start: own, length, onPath }) => {
    const isCritical = (onPath ?? 0) >= length / 2;
    const lane = recording.lanes.findIndex((one) => one.tid === pid && one.start < own + length && own < one.end);
    const title = `${command ?? label}\n${duration(length)} from ${moment(own)}${onPath ? `, ${percent(onPath / length)} of it on the critical path` : ""}`;
    const element = button(make("span", { class: "cut name", style: `padding-left: ${8 * Math.min(depth, DEEPEST_BAR)}px` }, label), () => choose({ inspect: "thread", at: [lane] }), { class: "gantt-row", title });
    element.append(make("span", { class: "track" }, make("span", { class: isCritical ? "critical" : "", style: `left: ${share(own - start)}; width: ${share(length)}` })), make("span", { class: "number" }, duration(length)));
    element.disabled = lane < 0;
    return element;
  };
  const which = rows.length < all ? `The longest ${count(rows.length)} of ${count(all)} runs` : "Each run";
  return make(
    "div",
    {},
    make("p", { class: "quiet" }, `${which}, under its parent, from ${moment(start)} to ${moment(end)}. A bar in the stronger colour is mostly on the critical path.`),
    make("div", { class: "gantt scroller" }, ...rows.map(row)),
  );
}

/**
 * Heights grow as the logarithm of the count, so that one slow case shows beside thousands.
 * @param {Recording} recording
 * @param {Histogram} histogram
 */
export function histogramChart(recording, { name, phase, buckets }) {
  const [list, most] = [make("div", { class: "bucket-items" }), Math.max(...buckets.map((bucket) => bucket.count))];
  const show = (/** @type {Bucket} */ bucket) => {
    const { from, to, count: all, items } = bucket;
    columns.forEach((column, index) => (column.ariaPressed = String(buckets[index] === bucket)));
    const slower = phase && recording.isServed ? [button(`Select all over ${duration(from)}`, () => choose({ ...NO_SELECTION, phase, slower: [Math.max(0, from - 1)] }))] : [];
    list.replaceChildren(
      make("span", { class: "quiet" }, `${count(all)} of ${duration(from)} to ${duration(to)}${items.length < all ? `, the longest ${items.length}` : ""}:`),
      ...items.map((item) => button(`${item.markedLength ?? duration(item.length)} at ${(item.start / 1e9).toFixed(3)} s`, () => follow(recording, item.link), { title: item.name })),
      ...slower,
    );
  };
  const columns = buckets.map((bucket) => {
    const words = `${count(bucket.count)} of ${duration(bucket.from)} to ${duration(bucket.to)}`;
    const column = button(make("span", { style: `height: ${(100 * Math.log1p(bucket.count)) / Math.log1p(most)}%` }), () => show(bucket), { title: words, "aria-label": words });
    return Object.assign(column, { disabled: bucket.count === 0 });
  });
  const last = buckets[buckets.length - 1];
  show(last);
  return make(
    "div",
    {},
    make("h3", {}, `${name}, by length`),
    make("div", { class: "histogram" }, ...columns),
    make("div", { class: "ends quiet" }, make("span", {}, duration(buckets[0].from)), make("span", {}, `both scales are logarithmic; the highest bar is ${count(most)}`), make("span", {}, duration(last.to))),
    list,
  );
}
