// The timeline's controls: selecting a range, picking threads, zooming and moving.

import { Drawing, colour } from "./canvas.js";
import { SHADES } from "./data.js";
import { byId, find, make, showTip, swatch } from "./dom.js";
import { Gauges } from "./gauges.js";
import { Lanes } from "./lanes.js";
import { choose, view, watch } from "./view.js";
/** @import { Recording } from "./data.js" */

/** @typedef {{start: number, end: number, width: number, xOf: (time: number) => number, timeAt: (x: number) => number}} Scale */

const SHORTEST_SHOWN = 2000;
const LEAST_DRAG = 3;
const STATE_NAMES = ["user code", "kernel", "unsampled", "waiting for a CPU", "asleep", "unknown"];

export class Timeline {
  /** @param {Recording} recording */
  constructor(recording) {
    this.recording = recording;
    this.gauges = new Gauges(recording);
    this.lanes = new Lanes(recording);
    this.#showNames();
    const upper = new Drawing(byId("gauges"), (context) => {
      this.gauges.paint(context, this.#scale(upper));
      this.#paintRange(context, upper);
    });
    const lower = new Drawing(byId("lanes"), (context) => {
      this.lanes.paint(context, this.#scale(lower), lower);
      this.#paintRange(context, lower);
      byId("arrow-note").textContent = this.lanes.arrowNote;
    });
    upper.setHeight(this.gauges.height);
    lower.setHeight(this.lanes.height);
    this.#listen(upper, this.gauges, (time, y) => this.#select(this.gauges.rangeAt(time, y)));
    this.#listen(lower, this.lanes, (time, y, event) => {
      const lane = this.lanes.laneAt(time, y);
      if (lane < 0) this.#select([]);
      else pick([lane], event);
    });
    this.#connectTools(lower.canvas);
    watch(["range", "shown", "lanes"], () => {
      upper.redraw();
      lower.redraw();
    });
  }

  #shown = () => (view.shown.length > 0 ? view.shown : [this.recording.start, this.recording.end]);

  /**
   * @param {Drawing} drawing
   * @returns {Scale}
   */
  #scale({ width }) {
    const [start, end] = this.#shown();
    return { start, end, width, xOf: (time) => ((time - start) * width) / (end - start), timeAt: (x) => start + (x * (end - start)) / width };
  }

  #showNames() {
    const { cells, path } = this.lanes;
    const states = SHADES.flatMap((shade, index) => (cells.shares[index].some(Boolean) ? [make("li", {}, swatch(shade), STATE_NAMES[index])] : []));
    const arrows = this.recording.numbers(this.recording.wakeups.flags);
    byId("timeline-legend").replaceChildren(
      ...states,
      make("li", {}, ...(path.lanes.length > 0 ? [swatch("ink", "thin"), "critical path"] : [])),
      make("li", {}, arrows.length === 0 ? "" : arrows.some((flags) => flags > 1) ? "⇢ inferred wake-up" : "→ wake-up"),
    );
    byId("gauge-names").replaceChildren(...this.gauges.names());
    const buttons = this.lanes.groups.map(({ name, lanes, height }) => {
      const button = make("button", { type: "button", title: name, style: `height: ${height}px` }, name);
      button.addEventListener("click", (event) => pick(lanes, event));
      return byId("lane-names").appendChild(button);
    });
    watch(["lanes"], () => {
      const picked = new Set(view.lanes);
      this.lanes.groups.forEach(({ lanes }, index) => (buttons[index].ariaPressed = String(lanes.some((lane) => picked.has(lane)))));
    });
  }

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {Drawing} drawing
   */
  #paintRange(context, drawing) {
    if (view.range.length === 0) return;
    const [[left, right], { top, bottom, width }] = [view.range.map(this.#scale(drawing).xOf), drawing];
    context.fillStyle = colour("card");
    context.globalAlpha = 0.65;
    context.fillRect(0, top, Math.max(0, left), bottom - top);
    context.fillRect(right, top, Math.max(0, width - right), bottom - top);
    context.globalAlpha = 1;
    context.fillStyle = colour("accent");
    for (const x of [left, right]) context.fillRect(x - 0.75, top, 1.5, bottom - top);
  }

  /**
   * A range snaps to the steps in which the weights are known.
   * @param {number[]} ends
   */
  #select(ends) {
    const { start, end, step } = this.recording;
    const snapped = ends.map((time) => Math.round(Math.min(end + step, Math.max(start, time)) / step) * step).toSorted((a, b) => a - b);
    choose({ range: ends.length > 0 ? [snapped[0], Math.max(snapped[1], snapped[0] + step)] : [] });
  }

  /**
   * @param {number} factor Of the length shown.
   * @param {number} anchor The place that stays, from 0 to 1.
   * @param {number} shift In lengths shown.
   */
  #move(factor, anchor, shift) {
    const [[from, to], { start, end }] = [this.#shown(), this.recording];
    const length = Math.min(end - start, Math.max(SHORTEST_SHOWN, (to - from) * factor));
    const left = Math.max(start, Math.min(end - length, from + (to - from - length) * anchor + length * shift));
    choose({ shown: length < end - start ? [Math.round(left), Math.round(left + length)] : [] });
  }

  /**
   * @param {Drawing} drawing
   * @param {{describe: (time: number, y: number) => string[]}} content
   * @param {(time: number, y: number, event: MouseEvent) => void} clicked
   */
  #listen(drawing, content, clicked) {
    const { canvas } = drawing;
    /** @type {?{x: number, isDrag: boolean}} */
    let press = null;
    canvas.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      press = { x: drawing.pointOf(event).x, isDrag: false };
      canvas.setPointerCapture(event.pointerId);
    });
    canvas.addEventListener("pointermove", (event) => {
      const [{ x, y }, { timeAt }] = [drawing.pointOf(event), this.#scale(drawing)];
      if (press && (press.isDrag ||= Math.abs(x - press.x) >= LEAST_DRAG)) this.#select([timeAt(press.x), timeAt(x)]);
      showTip(event, press ? [] : content.describe(timeAt(x), y));
    });
    canvas.addEventListener("pointerup", (event) => {
      const { x, y } = drawing.pointOf(event);
      if (press && !press.isDrag) clicked(this.#scale(drawing).timeAt(x), y, event);
    });
    canvas.addEventListener("lostpointercapture", () => (press = null));
    canvas.addEventListener("pointerleave", (event) => showTip(event, []));
    canvas.addEventListener("wheel", (event) => {
      const isZoom = event.ctrlKey || event.metaKey;
      if (!isZoom && Math.abs(event.deltaX) <= Math.abs(event.deltaY)) return;
      event.preventDefault();
      this.#move(isZoom ? 1.004 ** event.deltaY : 1, drawing.pointOf(event).x / drawing.width, event.deltaX / drawing.width);
    }, { passive: false });
  }

  /** @param {HTMLCanvasElement} canvas */
  #connectTools(canvas) {
    const fields = ["#from", "#to"].map((id) => find(id, HTMLInputElement));
    const [zoom, clear] = ["#zoom-time", "#clear"].map((id) => find(id, HTMLButtonElement));
    const reset = () => choose({ range: [], shown: [], lanes: [] });
    const whole = [this.recording.start, this.recording.end];
    for (const field of fields) {
      field.addEventListener("change", () => {
        const ends = fields.map(({ value }, index) => (value === "" ? whole[index] : Number(value) * 1e9));
        if (ends[0] < ends[1]) this.#select(fields.some(({ value }) => value !== "") ? ends : []);
      });
    }
    zoom.addEventListener("click", () => (view.range.length > 0 && String(view.range) !== String(view.shown) ? choose({ shown: view.range }) : this.#move(0.5, 0.5, 0)));
    clear.addEventListener("click", reset);
    /** @type {Record<string, () => void>} */
    const keys = {
      "+": () => this.#move(0.6, 0.5, 0),
      "=": () => this.#move(0.6, 0.5, 0),
      "-": () => this.#move(1 / 0.6, 0.5, 0),
      ArrowLeft: () => this.#move(1, 0, -0.2),
      ArrowRight: () => this.#move(1, 0, 0.2),
      Enter: () => this.#select(view.shown),
      Escape: reset,
    };
    canvas.addEventListener("keydown", (event) => {
      if (!Object.hasOwn(keys, event.key) || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      keys[event.key]();
    });
    watch(["range", "shown", "lanes"], () => {
      fields.forEach((field, index) => (field.value = view.range.length > 0 ? String(Number((view.range[index] / 1e9).toFixed(6))) : ""));
      clear.disabled = view.range.length + view.shown.length + view.lanes.length === 0;
    });
  }
}

/**
 * Adds these threads to the picked ones, or takes them out. With Shift, they replace the others.
 * @param {number[]} lanes
 * @param {MouseEvent} event
 */
function pick(lanes, { shiftKey }) {
  const picked = new Set(shiftKey ? [] : view.lanes);
  const arePicked = lanes.every((lane) => picked.has(lane));
  for (const lane of lanes) picked[arePicked ? "delete" : "add"](lane);
  choose({ lanes: [...picked] });
}
