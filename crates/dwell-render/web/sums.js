// Filters the rows by time and thread, and sums them by stack and by function.

import { view } from "./view.js";
/** @import { Metric, Recording } from "./data.js" */

/**
 * @typedef {object} Sums
 * @property {Metric} metric
 * @property {number} total
 * @property {Float64Array} own By node.
 * @property {Float64Array} inclusive By node.
 * @property {Float64Array} ownByLabel
 * @property {Float64Array} inclusiveByLabel A stack counts once, however often it recurses.
 */

export class Stacks {
  /** @param {Recording} recording */
  constructor(recording) {
    this.recording = recording;
    this.names = recording.labels.names;
    this.kinds = recording.numbers(recording.labels.kinds);
    this.labels = Int32Array.from(recording.numbers(recording.nodes.labels));
    this.parents = Int32Array.from(recording.numbers(recording.nodes.parents).map((back, node) => (back ? node - back : -1)));
    const size = this.labels.length;
    /** The roots are the children of the node after the last. */
    this.firstChild = new Int32Array(size + 1).fill(-1);
    this.nextSibling = new Int32Array(size);
    for (let node = size - 1; node >= 0; node--) {
      const parent = this.parents[node] < 0 ? size : this.parents[node];
      this.nextSibling[node] = this.firstChild[parent];
      this.firstChild[parent] = node;
    }
    this.isOutermost = this.#findOutermost();
    this.whole = this.sum(recording.metric, [], []);
    this.now = this.whole;
    /** The earlier side of a difference. */
    this.before = recording.difference && this.sum("before", [], []);
  }

  /** For each node, whether no node above it has its label. */
  #findOutermost() {
    const [isOutermost, open] = [new Uint8Array(this.labels.length), new Int32Array(this.names.length)];
    for (let node = this.firstChild[this.labels.length]; node >= 0; ) {
      isOutermost[node] = Number(open[this.labels[node]]++ === 0);
      let next = this.firstChild[node];
      for (; next < 0 && node >= 0; node = this.parents[node]) {
        open[this.labels[node]]--;
        next = this.nextSibling[node];
      }
      node = next;
    }
    return isOutermost;
  }

  /** @param {number} label */
  moduleOf = (label) => this.recording.modules[this.recording.numbers(this.recording.labels.modules)[label]];

  /** @param {number} label */
  idOf = (label) => this.recording.numbers(this.recording.labels.ids)[label];

  followView() {
    const { metrics, metric, difference } = this.recording;
    const key = !difference && metrics.some((one) => one.key === view.metric) ? view.metric : metric;
    const isWhole = key === metric && view.range.length + view.lanes.length === 0;
    this.now = isWhole ? this.whole : this.sum(key, view.range, view.lanes);
  }

  /**
   * @param {string} key
   * @param {number[]} range
   * @param {number[]} lanes
   * @returns {Sums}
   */
  sum(key, range, lanes) {
    const { metrics } = this.recording;
    const metric = metrics.find((one) => one.key === key) ?? metrics[0];
    const own = this.#ownWeights(metric, range, lanes);
    const { parents, labels, isOutermost } = this;
    const inclusive = own.slice();
    const [ownByLabel, inclusiveByLabel] = [new Float64Array(this.names.length), new Float64Array(this.names.length)];
    let total = 0;
    for (let node = own.length - 1; node >= 0; node--) {
      if (parents[node] >= 0) inclusive[parents[node]] += inclusive[node];
      if (isOutermost[node]) inclusiveByLabel[labels[node]] += inclusive[node];
      ownByLabel[labels[node]] += own[node];
      total += own[node];
    }
    return { metric, total, own, inclusive, ownByLabel, inclusiveByLabel };
  }

  /**
   * @param {Metric} metric
   * @param {number[]} range
   * @param {number[]} picked
   */
  #ownWeights(metric, range, picked) {
    const { rows, numbers, step } = this.recording;
    const [lanes, starts, lengths, nodes, weights] = [rows.lanes, rows.starts, rows.lengths, rows.nodes, metric.weights].map(numbers);
    const isPicked = new Uint8Array(this.recording.lanes.length + 1).fill(Number(picked.length === 0));
    for (const lane of picked) isPicked[lane] = 1;
    const [from, to, hasRange] = [range[0] / step, range[1] / step, range.length > 0];
    const own = new Float64Array(this.labels.length);
    for (let row = 0; row < weights.length; row++) {
      if (weights[row] === 0 || !isPicked[lanes[row]]) continue;
      const length = lengths[row];
      const weight = weights[row] === 1 ? length * step : weights[row] - 1;
      const inside = hasRange ? Math.min(to, starts[row] + length) - Math.max(from, starts[row]) : length;
      if (!hasRange || inside > 0) own[nodes[row]] += inside === length ? weight : (weight * inside) / length;
    }
    return own;
  }

  /** For each label, whether the search finds it. */
  matches() {
    const wanted = view.search.toLowerCase();
    if (this.found?.wanted !== wanted) {
      this.found = { wanted, labels: Uint8Array.from(this.names, (name) => Number(wanted !== "" && name.toLowerCase().includes(wanted))) };
    }
    return this.found.labels;
  }

  /** @type {{wanted: string, labels: Uint8Array} | undefined} */
  found;

  /** The weight of the stacks in which the search finds something. */
  matchedWeight() {
    const [matches, isUnder] = [this.matches(), new Uint8Array(this.labels.length)];
    let weight = 0;
    for (let node = 0; node < isUnder.length; node++) {
      isUnder[node] = matches[this.labels[node]] | (this.parents[node] >= 0 ? isUnder[this.parents[node]] : 0);
      weight += isUnder[node] * this.now.own[node];
    }
    return weight;
  }
}
