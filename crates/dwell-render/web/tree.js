// Stacks merged by function, and their weights summed by node and by function.

/** @import { Metric, Packed, Weights } from "./data.js" */

/**
 * @typedef {object} Sums
 * @property {Tree} tree
 * @property {Metric} metric
 * @property {number} total
 * @property {Float64Array} own By node.
 * @property {Float64Array} inclusive By node.
 * @property {Float64Array} ownByLabel
 * @property {Float64Array} inclusiveByLabel A stack counts once, however often it recurses.
 */

export class Tree {
  /** @param {Weights & Packed} weights */
  constructor({ labels, nodes, modules, numbers }) {
    this.names = labels.names;
    this.kinds = numbers(labels.kinds);
    /** Unlike a label, an id is the same in every tree of one recording. */
    this.ids = numbers(labels.ids);
    this.moduleOf = (/** @type {number} */ label) => modules[numbers(labels.modules)[label]];
    this.labels = Int32Array.from(numbers(nodes.labels));
    this.parents = Int32Array.from(numbers(nodes.parents).map((back, node) => (back ? node - back : -1)));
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

  /**
   * The labels from a node out to its root.
   * @param {number} node
   */
  stackOf(node) {
    const labels = [];
    for (let at = node; at >= 0; at = this.parents[at]) labels.push(this.labels[at]);
    return labels;
  }

  /**
   * @param {Metric} metric
   * @param {Float64Array} own By node.
   * @returns {Sums}
   */
  sum(metric, own) {
    const { parents, labels, isOutermost } = this;
    const inclusive = own.slice();
    const [ownByLabel, inclusiveByLabel] = [new Float64Array(this.names.length), new Float64Array(this.names.length)];
    let total = 0;
    for (let node = own.length - 1; node >= 0; node--) {
      if (inclusive[node] === 0) continue;
      if (parents[node] >= 0) inclusive[parents[node]] += inclusive[node];
      if (isOutermost[node]) inclusiveByLabel[labels[node]] += inclusive[node];
      ownByLabel[labels[node]] += own[node];
      total += own[node];
    }
    return { tree: this, metric, total, own, inclusive, ownByLabel, inclusiveByLabel };
  }
}
