// Numbers as the command line writes them.

/** @import { Metric } from "./data.js" */

/**
 * @param {number} value
 * @param {string} unit
 */
const threeDigits = (value, unit) => `${value.toFixed(Number(value < 99.95) + Number(value < 9.995))} ${unit}`;

/** @param {number} nanos */
export function duration(nanos) {
  if (nanos < 1000) return nanos < 0.5 ? "0" : `${Math.round(nanos)} ns`;
  if (nanos < 999_500) return threeDigits(nanos / 1e3, "µs");
  return nanos < 999_500_000 ? threeDigits(nanos / 1e6, "ms") : threeDigits(nanos / 1e9, "s");
}

/** @param {number} bytes */
export function byteSize(bytes) {
  if (bytes < 1024) return `${Math.round(bytes)} B`;
  const power = Math.min(4, Math.floor(Math.log2(bytes + bytes / 2048) / 10));
  return threeDigits(bytes / 1024 ** power, ["KiB", "MiB", "GiB", "TiB"][power - 1]);
}

/**
 * By their decimals. Making one takes far longer than using it.
 * @type {Intl.NumberFormat[]}
 */
const numberFormats = [];

/** @param {number} number */
export const count = (number, decimals = 0) => (numberFormats[decimals] ??= new Intl.NumberFormat("en-US", { maximumFractionDigits: decimals })).format(number);

/**
 * Only nothing shows as 0%, and only everything as 100%.
 * @param {number} share
 */
export function percent(share) {
  if (!(share > 0)) return "0%";
  if (share < 0.0005) return "<0.1%";
  if (share >= 0.9995 && share < 1 - 1e-12) return ">99.9%";
  return Math.abs(share - 1) <= 1e-12 ? "100%" : `${(share * 100).toFixed(1)}%`;
}

/**
 * @param {number} weight
 * @param {Metric} metric
 */
export function weightText(weight, { unit, decimals }) {
  if (unit === "count") return count(weight / 10 ** decimals, decimals);
  return unit === "ns" ? duration(weight) : byteSize(weight);
}

/**
 * @param {number} change
 * @param {Metric} metric
 */
export const changeText = (change, metric) => ["−", "", "+"][Math.sign(change) + 1] + weightText(Math.abs(change), metric);

/**
 * @param {?string} file
 * @param {?number} line
 */
export const sourcePlace = (file, line) => (file ? file.split("/").at(-1) + (line ? `:${line}` : "") : "");

/** @param {number} nanos */
export const moment = (nanos) => `${Number((nanos / 1e9).toFixed(6))} s`;

/** @type {Record<string, number>} */
const NANOS_IN = { ns: 1, us: 1e3, µs: 1e3, μs: 1e3, ms: 1e6, s: 1e9, m: 6e10, min: 6e10, h: 3.6e12 };

/**
 * Such as "1.5", "1.5 s" or "200ms". Anything else is NaN.
 * @param {string} text
 */
export function parseTime(text) {
  const [, number, unit] = text.trim().match(/^(\d+\.?\d*|\.\d+)\s*(ns|[uµμm]s|s|m|min|h)?$/) ?? [];
  return Math.round(Number(number) * NANOS_IN[unit ?? "s"]);
}
