// Draws the flame graph, with the root on top, and lets the mouse and the keys zoom it.

import { bottomUp, topDown } from "./boxes.js";
import { Drawing, colour, writeFitted } from "./canvas.js";
import { openCode } from "./code.js";
import { byId, make, showTip, swatch } from "./dom.js";
import { changeText, percent, weightText } from "./format.js";
import { choose, view, watch } from "./view.js";
/** @import { Box } from "./boxes.js" */
/** @import { Stacks } from "./sums.js" */

const FRAME_HEIGHT = 18;
const NARROWEST_FRAME = 1;
const KIND_COLOURS = ["own-frame", "system-frame", "kernel-frame", "other-frame", "other-frame"];

/** @typedef {{box: Box, x: number, width: number, depth: number, parent: ?Frame}} Frame */

/** @param {Frame} frame */
function labelsTo(frame) {
  const labels = [];
  for (let at = frame; at.parent; at = at.parent) labels.push(at.box.label);
  return labels.toReversed();
}

export class Flame {
  /** @type {Frame[][]} */
  rows = [];
  /** @type {?Frame} */
  focused = null;
  zoomDepth = 0;

  /** @param {Stacks} stacks */
  constructor(stacks) {
    this.stacks = stacks;
    const legend = stacks.before
      ? [["more", "more"], ["less", "less"]]
      : ["program", "system library", "kernel"].map((name, kind) => [KIND_COLOURS[kind], name]).filter((_, kind) => stacks.kinds.includes(kind));
    byId("flame-legend").replaceChildren(
      ...legend.map(([shade, name]) => make("li", {}, swatch(shade), name)),
      make("li", {}, stacks.before ? "widths are before and after together" : ""),
    );
    this.drawing = new Drawing(byId("flame"), (context) => this.#paint(context), () => this.#layOut());
    this.#listen(this.drawing.canvas);
    watch(["metric", "range", "lanes", "inverted", "zoom"], () => this.#layOut());
    watch(["search"], () => this.drawing.redraw());
  }

  #layOut() {
    const { width } = this.drawing;
    /** @type {Frame} */
    let top = { box: (view.inverted ? bottomUp : topDown)(this.stacks), x: 0, width, depth: 0, parent: null };
    this.rows = [[top]];
    for (const label of view.zoom) {
      /** @type {Box | undefined} */
      const box = top.box.children(0).find((child) => child.label === label);
      if (!box) break;
      top = { box, x: 0, width, depth: top.depth + 1, parent: top };
      this.rows.push([top]);
    }
    this.zoomDepth = top.depth;
    const scale = width / top.box.size;
    for (let row = [top]; row.length > 0; ) {
      row = row.flatMap((parent) => {
        let end = parent.x;
        return parent.box.children(NARROWEST_FRAME / scale).map((box) => {
          const x = end;
          end += box.size * scale;
          return { box, x, width: end - x, depth: parent.depth + 1, parent };
        });
      });
      if (row.length > 0) this.rows.push(row);
    }
    this.focused = top;
    this.drawing.setHeight(this.rows.length * FRAME_HEIGHT);
    this.drawing.redraw();
    Object.assign(this.drawing.canvas.dataset, { zoomed: this.#nameOf(top.box), weight: top.box.weight, frames: this.rows.flat().length });
  }

  /** @param {Box} box */
  #nameOf = ({ label }) => (label < 0 ? "all" : this.stacks.names[label]);

  /** @param {CanvasRenderingContext2D} context */
  #paint(context) {
    const [{ top, bottom, canvas }, { kinds, before }, matches] = [this.drawing, this.stacks, this.stacks.matches()];
    for (const frame of this.rows.slice(top / FRAME_HEIGHT, bottom / FRAME_HEIGHT + 1).flat()) {
      const [{ box, x, depth }, width] = [frame, Math.max(0.6, frame.width - 1)];
      const [y, isMatch] = [depth * FRAME_HEIGHT, matches[box.label] === 1];
      const fill = (/** @type {string} */ shade, /** @type {number} */ alpha) => {
        context.fillStyle = colour(shade);
        context.globalAlpha = alpha * (depth < this.zoomDepth ? 0.5 : 1);
        context.fillRect(x, y, width, FRAME_HEIGHT - 1);
        context.globalAlpha = 1;
      };
      if (isMatch) fill("match", 1);
      else if (before) {
        fill("other-frame", 0.6);
        fill(box.weight > box.before ? "more" : "less", (0.72 * Math.abs(box.weight - box.before)) / Math.max(box.weight, box.before, 1));
      } else fill(KIND_COLOURS[kinds[box.label] ?? 4], view.search ? 0.45 : 1 - ((box.label * 7) % 5) * 0.055);
      context.fillStyle = isMatch ? "#14202b" : colour("ink");
      writeFitted(context, this.#nameOf(box), x + 4, y + FRAME_HEIGHT / 2, width - 6);
      if (frame === this.focused && canvas.matches(":focus-visible")) {
        context.strokeStyle = colour("ink");
        context.lineWidth = 2;
        context.strokeRect(x + 1, y + 1, width - 1, FRAME_HEIGHT - 3);
      }
    }
    if (this.rows[0][0].box.size === 0) context.fillText("Nothing of this metric is in the selection.", 4, FRAME_HEIGHT / 2);
  }

  /** @param {Box} box */
  #describe(box) {
    const { metric, total } = this.stacks.now;
    const weight = this.stacks.before
      ? `${weightText(box.before, metric)} → ${weightText(box.weight, metric)}, ${changeText(box.weight - box.before, metric)}`
      : `${weightText(box.weight, metric)}, ${percent(box.weight / total)}`;
    return [this.#nameOf(box), weight, box.label < 0 ? "" : this.stacks.moduleOf(box.label)];
  }

  /** @param {HTMLCanvasElement} canvas */
  #listen(canvas) {
    const frameAt = (/** @type {MouseEvent} */ event) => {
      const { x, y } = this.drawing.pointOf(event);
      return this.rows[Math.floor(y / FRAME_HEIGHT)]?.find((frame) => frame.x <= x && x < frame.x + frame.width);
    };
    canvas.addEventListener("pointermove", (event) => {
      const frame = frameAt(event);
      canvas.style.cursor = frame ? "pointer" : "";
      showTip(event, frame ? this.#describe(frame.box) : []);
    });
    canvas.addEventListener("pointerleave", (event) => showTip(event, []));
    canvas.addEventListener("click", (event) => {
      const frame = frameAt(event);
      if (frame) choose({ zoom: labelsTo(frame) });
    });
    canvas.addEventListener("dblclick", () => openCode(this.stacks, view.zoom.at(-1) ?? -1));
    for (const kind of ["focus", "blur"]) canvas.addEventListener(kind, () => this.drawing.redraw());
    canvas.addEventListener("keydown", (event) => this.#pressed(event));
  }

  /** @param {KeyboardEvent} event */
  #pressed(event) {
    const from = this.focused ?? this.rows[0][0];
    const row = this.rows[from.depth];
    /** @type {Record<string, ?Frame | undefined>} */
    const moves = {
      ArrowUp: from.parent,
      ArrowDown: this.rows[from.depth + 1]?.find((frame) => frame.parent === from),
      ArrowLeft: row[row.indexOf(from) - 1],
      ArrowRight: row[row.indexOf(from) + 1],
    };
    if (event.key === "Enter") choose({ zoom: labelsTo(from) });
    else if (event.key === "Escape") choose({ zoom: [] });
    else if (Object.hasOwn(moves, event.key)) {
      this.focused = moves[event.key] ?? from;
      const [{ scroller }, y] = [this.drawing, this.focused.depth * FRAME_HEIGHT];
      scroller.scrollTop = Math.min(y, Math.max(scroller.scrollTop, y + FRAME_HEIGHT - scroller.clientHeight));
      byId("focused").textContent = `${this.#describe(this.focused.box).slice(0, 2).join(": ")}.`;
      this.drawing.redraw();
    } else return;
    event.preventDefault();
  }
}
