// The frames of a flame graph, worked out only as far as they are wide enough to see.

import { KINDS } from "./data.js";
/** @import { Stacks } from "./sums.js" */

/**
 * @typedef {object} Box
 * @property {number} label The root has -1.
 * @property {number} weight
 * @property {number} before In a difference, the earlier weight.
 * @property {number} size What its width stands for. In a difference that is both weights, so that nothing vanishes.
 * @property {(least: number) => Box[]} children Those of at least this size, the largest first.
 */

/** @param {Box[]} boxes */
const largestFirst = (boxes) => boxes.toSorted((a, b) => b.size - a.size || a.label - b.label);

/**
 * @param {Stacks} stacks
 * @returns {Box}
 */
export function topDown({ now, before, firstChild, nextSibling, labels }) {
  /** @type {(node: number, label: number, weight: number, earlier: number) => Box} */
  const boxOf = (node, label, weight, earlier) => ({
    label,
    weight,
    before: earlier,
    size: weight + earlier,
    children(least) {
      const boxes = [];
      for (let child = firstChild[node]; child >= 0; child = nextSibling[child]) {
        const [later, former] = [now.inclusive[child], before ? before.inclusive[child] : 0];
        if (later + former >= least && later + former > 0) boxes.push(boxOf(child, labels[child], later, former));
      }
      return largestFirst(boxes);
    },
  });
  return boxOf(labels.length, -1, now.total, before?.total ?? 0);
}

/**
 * From the innermost functions out to their callers.
 * @param {Stacks} stacks
 * @returns {Box}
 */
export function bottomUp({ now, before, parents, labels, kinds }) {
  /** @type {(label: number, leaves: number[], places: number[], weight: number, earlier: number) => Box} */
  const boxOf = (label, leaves, places, weight, earlier) => ({
    label,
    weight,
    before: earlier,
    size: weight + earlier,
    // Each stack is its innermost node, and the node that the way out from there has reached.
    children(least) {
      /** @type {Map<number, {leaves: number[], places: number[], weight: number, earlier: number}>} */
      const groups = new Map();
      places.forEach((place, index) => {
        if (place < 0 || (label < 0 && kinds[labels[place]] === KINDS.task)) return;
        let group = groups.get(labels[place]);
        if (!group) groups.set(labels[place], (group = { leaves: [], places: [], weight: 0, earlier: 0 }));
        group.leaves.push(leaves[index]);
        group.places.push(parents[place]);
        group.weight += now.own[leaves[index]];
        group.earlier += before ? before.own[leaves[index]] : 0;
      });
      const wide = [...groups].filter(([, group]) => group.weight + group.earlier >= least);
      return largestFirst(wide.map(([own, group]) => boxOf(own, group.leaves, group.places, group.weight, group.earlier)));
    },
  });
  const leaves = [];
  for (let node = 0; node < labels.length; node++) {
    if (now.own[node] > 0 || (before && before.own[node] > 0)) leaves.push(node);
  }
  return boxOf(-1, leaves, leaves, now.total, before?.total ?? 0);
}
