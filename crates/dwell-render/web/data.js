// Unpacks what `src/page/` wrote. Times are nanoseconds from the start of the recording.

/** The states of a thread, by the names of their colours, and in words. */
export const SHADES = ["user", "kernel", "unsampled", "runnable", "blocked", "unknown"];
export const STATE_NAMES = ["user code", "kernel", "unsampled", "waiting for a CPU", "asleep", "unknown"];
export const ASLEEP = SHADES.indexOf("blocked");
export const KINDS = { own: 0, system: 1, kernel: 2, placeholder: 3, task: 4 };
/** What ended a sleep. */
export const WAKERS = { none: 0, nothingYet: 1, thread: 2, timer: 3, device: 4, interrupt: 5, outside: 6, unknown: 7 };

/**
 * @typedef {{offset: number, count: number, isStepped?: boolean}} Column
 * @typedef {{numbers: (column: Column) => Float64Array}} Packed
 * @typedef {{key: string, title: string, unit: string, decimals: number, warnings: string[], isAtPeak?: boolean,
 *   hasRoughTimes?: boolean, isHidden?: boolean, weights: Column}} Metric
 * @typedef {{pid: number, tid: number, process: string, label: string, thread: string, command: ?string, start: number, end: number}} Lane
 * @typedef {{thread: ?number, phase: ?string, occurrence: ?number, range: ?number[], lacking: string[]}} Part
 *   A selection whose rows are held apart from the whole's.
 */

/**
 * @typedef {object} Weights
 * @property {Metric[]} metrics
 * @property {number} step The unit of the rows' times.
 * @property {{parts: Column, lanes: Column, starts: Column, lengths: Column, nodes: Column}} rows Each has a weight in each metric.
 * @property {{parents: Column, labels: Column}} nodes A parent is so many nodes back, and a root has zero.
 * @property {{ids: Column, names: string[], kinds: Column, modules: Column}} labels
 * @property {string[]} modules
 * @property {string[]} notes What was thinned.
 */

/**
 * @typedef {{name: string, weight: number}} Share
 * @typedef {{role: string, function: string, named_caller?: string, file: ?string, line: ?number}} Place
 * @typedef {{kind: string, cost_ns: number, share: number, evidence: string, advice: string, command: string, places: Place[]}} Finding
 * @typedef {{findings: ?{rows: Finding[], whole: ?string, unchecked: string[]}, doubts: string[], path: ?Share[], ledger: ?Share[]}} Cards
 */

/**
 * @typedef {{key: string, name: string, times: number[], levels: number[]}} Series
 * @typedef {{filter: string, name: string, depth: number, number: number, id: ?string, lane: number, start: number, end: number}} Phase
 * @typedef {{lanes: Column, starts: Column, lengths: Column, details: Column, shares: Column[]}} Cells
 * @typedef {{state: string, function: string, resource: string, stack: number[], isInferred: boolean}} Detail
 * @typedef {object} Events
 * @property {Cells} cells
 * @property {{kinds: Column, lanes: Column, areInferred: Column, delays: Column}} wakers By cell.
 * @property {Detail[]} details
 * @property {[string, ?string, ?number, boolean][]} frames A function, its file and line, and whether it is the program's own.
 * @property {Cells} pathCells
 * @property {Phase[]} phases
 * @property {Series[]} series
 * @property {string[]} notes
 */

/**
 * @typedef {{address: number, text: string, samples: number, blamed: number, file: ?number, line: ?number,
 *   source: ?string, target: ?string, functions: number[], followsGap: boolean}} Instruction
 * @typedef {{function: number, samples: number, isCorrected: boolean, omitted: number, warnings: string[], rows: Instruction[]}} Listing
 * @typedef {{function: number, file: number, line: ?number, own: number, inclusive: number, source: ?string}} Line
 * @typedef {{listings: Listing[], lines: Line[], texts: string[]}} Code Functions and files are positions in `texts`.
 */

/**
 * @typedef {{range?: ?number[], thread?: ?number, process?: ?number, phase?: ?string, occurrence?: ?number}} Link
 * @typedef {{kind: "table", headings: string[], numeric: boolean[], rows: string[][], links: (?Link)[]}} TableBlock
 * @typedef {TableBlock | {kind: "heading" | "paragraph" | "aside" | "warning" | "verbatim" | "command", text: string}} Block
 * @typedef {{pid: number, label: string, command: ?string, depth: number, start: number, length: number, onPath: ?number}} Bar
 * @typedef {{from: number, to: number, count: number, items: {length: number, markedLength: ?string, start: number, name: string, link: Link}[]}} Bucket
 * @typedef {{name: string, phase: ?string, buckets: Bucket[]}} Histogram
 * @typedef {{description: string, gain: number, range: ?number[], isRough: boolean}} Change
 * @typedef {{blocks: Block[], bars?: {count: number, rows: Bar[]}, histograms?: Histogram[], changes?: ?Change[]}} Report
 */

/**
 * @typedef {object} Contents
 * @property {string} title
 * @property {string} headline
 * @property {?string} [opening]
 * @property {string} [firstReport]
 * @property {?string} [completeness]
 * @property {string[]} warnings
 * @property {boolean} [isServed]
 * @property {boolean} [isFiltered]
 * @property {number} start
 * @property {number} end
 * @property {Cards} [cards]
 * @property {{reasons: {name: string, change: number, isNoise: boolean}[], beyondNoise: number[]}} [difference]
 * @property {string} metric The one to open on.
 * @property {Part[]} parts Their rows are numbered from 1.
 * @property {Lane[]} lanes
 * @property {{filter: string, name: string, count: number}[]} phaseNames
 * @property {Events} [timeline]
 * @property {Code} code
 * @property {{name: string, about: string, answer: ?Report}[]} reports
 */

/** @typedef {Contents & Weights & Packed} Recording */

/** @param {string} base64 */
export function bytesOf(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new Response(bytes);
}

/**
 * @template Content
 * @param {Response} packet
 * @returns {Promise<Content & Packed>}
 */
export async function unpack(packet) {
  const buffer = await new Response(packet.body?.pipeThrough(new DecompressionStream("gzip"))).arrayBuffer();
  const size = new DataView(buffer).getUint32(0, true);
  const bytes = new Uint8Array(buffer, 4 + size);
  /** @type {Map<Column, Float64Array>} */
  const decoded = new Map();
  /** @param {Column} column */
  const numbers = (column) => {
    const values = decoded.get(column) ?? readColumn(bytes, column);
    decoded.set(column, values);
    return values;
  };
  return { ...JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 4, size))), numbers };
}

/**
 * @param {Uint8Array} bytes
 * @param {Column} column
 */
function readColumn(bytes, { offset, count, isStepped }) {
  const values = new Float64Array(count);
  for (let index = 0, position = offset, sum = 0; index < count; index++) {
    const first = bytes[position++];
    let value = first & 127;
    for (let byte = first, scale = 128; byte > 127; scale *= 128) {
      byte = bytes[position++];
      value += (byte & 127) * scale;
    }
    if (isStepped) value = sum += first & 1 ? -(value + 1) / 2 : value / 2;
    values[index] = value;
  }
  return values;
}

/**
 * The first index from which `isPast` holds.
 * @param {number} low
 * @param {number} high
 * @param {(index: number) => boolean} isPast
 */
export function bisect(low, high, isPast) {
  while (low < high) {
    const middle = (low + high) >> 1;
    if (isPast(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}
