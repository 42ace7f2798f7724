// The top of the timeline: the axis, the phases, and the levels of CPU, disk and memory.

import { bisect, colour, writeFitted } from "./canvas.js";
import { make, swatch } from "./dom.js";
import { byteSize, duration } from "./format.js";
/** @import { Recording, Series } from "./data.js" */
/** @import { Scale } from "./timeline.js" */

const AXIS_HEIGHT = 18;
const PHASE_HEIGHT = 17;
const PHASE_DEPTHS = 4;
const GAUGE_HEIGHT = 32;
const TICK_SPACING = 90;

/** Those of one row share a scale. Address space would dwarf what is resident. */
const GAUGE_ROWS = [["cpus"], ["disk-read", "disk-written"], ["resident", "heap"], ["address-space"]];
/** @type {Record<string, string>} */
const GAUGE_COLOURS = { cpus: "user", "disk-read": "green", "disk-written": "more", resident: "green", heap: "more", "address-space": "quiet" };

/** @param {Series} series */
const peakOf = (series) => series.levels.reduce((most, level) => Math.max(most, level), 0);

/**
 * @param {Series} series
 * @param {number} level
 */
function levelText({ key }, level) {
  return key === "cpus" ? level.toFixed(1) : byteSize(level) + (key.startsWith("disk") ? "/s" : "");
}

export class Gauges {
  /** @param {Recording} recording */
  constructor({ phases, series }) {
    this.phases = phases.filter(({ depth }) => depth < PHASE_DEPTHS);
    this.rowsTop = AXIS_HEIGHT + PHASE_HEIGHT * this.phases.reduce((most, { depth }) => Math.max(most, depth + 1), 0);
    const present = GAUGE_ROWS.map((keys) => series.filter((one) => keys.includes(one.key) && peakOf(one) > 0));
    this.rows = present.filter((row) => row.length > 0);
    this.height = this.rowsTop + GAUGE_HEIGHT * this.rows.length + 4;
  }

  names() {
    const line = (/** @type {Series} */ series) =>
      make("span", { class: "cut" }, swatch(GAUGE_COLOURS[series.key]), `${series.name} ≤ ${levelText(series, peakOf(series))}`);
    return [
      make("div", { style: `height: ${this.rowsTop}px; padding-top: ${AXIS_HEIGHT}px` }, this.phases.length > 0 ? "Phases" : ""),
      ...this.rows.map((row) => make("div", { style: `height: ${GAUGE_HEIGHT}px` }, ...row.map(line))),
    ];
  }

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {Scale} scale
   */
  paint(context, scale) {
    this.#paintAxis(context, scale);
    for (const { name, depth, start, end } of this.phases) {
      if (end < scale.start || start > scale.end) continue;
      const [left, top] = [Math.max(0, scale.xOf(start)), AXIS_HEIGHT + depth * PHASE_HEIGHT];
      const width = Math.min(scale.width, scale.xOf(end)) - left;
      context.fillStyle = colour("system-frame");
      context.fillRect(left, top, Math.max(0.5, width - 1), PHASE_HEIGHT - 2);
      context.fillStyle = colour("ink");
      writeFitted(context, name, left + 4, top + PHASE_HEIGHT / 2 - 0.5, width - 8);
    }
    this.rows.forEach((row, index) => {
      const [floor, peak] = [this.rowsTop + GAUGE_HEIGHT * (index + 1) - 0.5, Math.max(...row.map(peakOf))];
      for (const { key, times, levels } of row) {
        context.beginPath();
        context.moveTo(scale.xOf(times[0]), floor);
        levels.forEach((level, point) => {
          const y = floor - ((GAUGE_HEIGHT - 5) * level) / peak;
          context.lineTo(scale.xOf(times[point]), y);
          context.lineTo(point + 1 < times.length ? scale.xOf(times[point + 1]) : scale.width, y);
        });
        context.fillStyle = context.strokeStyle = colour(GAUGE_COLOURS[key]);
        context.stroke();
        context.lineTo(scale.width, floor);
        context.globalAlpha = 0.2;
        context.fill();
        context.globalAlpha = 1;
      }
    });
  }

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {Scale} scale
   */
  #paintAxis(context, scale) {
    const least = Math.max(1, ((scale.end - scale.start) * TICK_SPACING) / scale.width);
    const power = Math.floor(Math.log10(least));
    const step = 10 ** power * ([1, 2, 5].find((digit) => digit * 10 ** power >= least) ?? 10);
    for (let time = Math.ceil(scale.start / step) * step; time < scale.end; time += step) {
      context.fillStyle = colour("line");
      context.fillRect(Math.round(scale.xOf(time)), 2, 1, this.height);
      context.fillStyle = colour("quiet");
      const label = `${(time / 1e9).toFixed(Math.max(0, 9 - Math.floor(Math.log10(step))))} s`;
      if (scale.xOf(time) + 4 + context.measureText(label).width <= scale.xOf(scale.end)) context.fillText(label, scale.xOf(time) + 4, 8);
    }
  }

  /**
   * @param {number} time
   * @param {number} y
   */
  describe(time, y) {
    const depth = Math.floor((y - AXIS_HEIGHT) / PHASE_HEIGHT);
    const phase = this.phaseAt(time, y < this.rowsTop ? depth : -1);
    if (phase) return [phase.name, `${duration(phase.end - phase.start)}; click to select it`];
    const levelOf = (/** @type {Series} */ { times, levels }) => levels[bisect(0, times.length, (point) => times[point] > time) - 1] ?? 0;
    return [`${(time / 1e9).toFixed(4)} s`, ...this.rows.flat().map((series) => `${series.name}: ${levelText(series, levelOf(series))}`)];
  }

  /**
   * @param {number} time
   * @param {number} depth
   */
  phaseAt = (time, depth) => this.phases.findLast((phase) => phase.depth === depth && phase.start <= time && time < phase.end);

  /**
   * @param {number} time
   * @param {number} y
   */
  rangeAt(time, y) {
    const phase = this.phaseAt(time, Math.floor((y - AXIS_HEIGHT) / PHASE_HEIGHT));
    return phase ? [phase.start, phase.end] : [];
  }
}
