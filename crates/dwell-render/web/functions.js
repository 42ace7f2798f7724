// The table of functions, which follows the selection and the search.

import { listingOf, openCode } from "./code.js";
import { KINDS } from "./data.js";
import { byId, find, make } from "./dom.js";
import { changeText, count, percent, weightText } from "./format.js";
import { choose, view, watch } from "./view.js";
/** @import { Stacks } from "./sums.js" */

const FIRST_ROWS = 25;

/**
 * @typedef {object} TableColumn
 * @property {string} key
 * @property {string} title
 * @property {() => Float64Array} values
 * @property {(value: number, label: number) => HTMLElement[]} cells
 */

/**
 * The wanted labels with the largest values, the largest first.
 * @param {Float64Array} values
 * @param {(label: number) => boolean} isWanted
 * @param {number} most
 */
export function labelsByWeight(values, isWanted, most) {
  let [best, least] = [/** @type {number[]} */ ([]), -Infinity];
  const trimmed = () => best.toSorted((a, b) => values[b] - values[a]).slice(0, most);
  for (let label = 0; label < values.length; label++) {
    if (values[label] > least && isWanted(label) && best.push(label) > 4 * most) {
      best = trimmed();
      least = values[best[most - 1]];
    }
  }
  return trimmed();
}

/** @param {number} share */
export const shareCell = (share) => make("td", { class: "number share meter", style: `--share: ${100 * share}%` }, share > 0 ? percent(share) : "");

/**
 * @param {Stacks} stacks
 * @param {number} label
 */
export function functionCell(stacks, label) {
  const [name, hasCode] = [stacks.names[label], Boolean(listingOf(stacks, label))];
  // The end of a qualified name says most, so a narrow column cuts the part before it.
  const tail = name.match(/::[^:]{1,28}$/)?.[0] ?? "";
  const parts = [make("span", { class: "cut" }, name.slice(0, name.length - tail.length)), make("span", {}, tail)];
  const button = make("button", { type: "button", class: hasCode ? "code" : "" }, ...parts);
  button.addEventListener("click", () => {
    if (hasCode) return openCode(stacks, label);
    choose({ search: name });
    byId("stacks").scrollIntoView({ block: "nearest" });
  });
  return make("td", { class: "name", title: `${name}\n${hasCode ? "Show its code" : "Find it in the flame graph"}` }, button);
}

/**
 * @param {Stacks} stacks
 * @returns {TableColumn[]}
 */
function columnsOf(stacks) {
  const number = (/** @type {number} */ weight) => make("td", { class: "number" }, weight > 0 ? weightText(weight, stacks.now.metric) : "");
  const { before, whole, recording } = stacks;
  if (!before) {
    const cells = (/** @type {number} */ weight) => [number(weight), shareCell(weight / stacks.now.total)];
    return [
      { key: "self", title: "Self", values: () => stacks.now.ownByLabel, cells },
      { key: "inclusive", title: "Inclusive", values: () => stacks.now.inclusiveByLabel, cells },
    ];
  }
  const beyondNoise = new Set(recording.difference?.beyondNoise);
  /** @type {(key: string, title: string, field: "ownByLabel" | "inclusiveByLabel") => TableColumn} */
  const change = (key, title, field) => ({
    key,
    title,
    values: () => whole[field].map((weight, label) => Math.abs(weight - before[field][label])),
    cells: (size, label) => {
      const isNoise = field === "ownByLabel" && size > 0 && !beyondNoise.has(stacks.idOf(label));
      const text = changeText(whole[field][label] - before[field][label], whole.metric);
      return [make("td", { class: "number" }, text), make("td", { class: "quiet share" }, isNoise ? "noise" : "")];
    },
  });
  const cells = (/** @type {number} */ weight) => [number(weight), make("td")];
  return [
    change("self", "Self change", "ownByLabel"),
    { key: "before", title: "Before", values: () => before.ownByLabel, cells },
    { key: "after", title: "After", values: () => whole.ownByLabel, cells },
    change("inclusive", "Inclusive change", "inclusiveByLabel"),
  ];
}

/** @param {Stacks} stacks */
export function showFunctions(stacks) {
  const [columns, more] = [columnsOf(stacks), byId("more")];
  /** @type {Map<string, HTMLElement>} */
  const headers = new Map();
  const header = (/** @type {string} */ key, /** @type {string} */ title, attributes = {}) => {
    const button = make("button", { type: "button" }, title);
    button.addEventListener("click", () => choose({ sort: (view.sort || "self") === key ? `-${key}` : key }));
    return headers.set(key, make("th", { scope: "col", ...attributes }, button)).get(key) ?? button;
  };
  const titles = columns.flatMap(({ key, title }) => [header(key, title, { class: "number", style: `width: ${Math.max(92, 9 * title.length)}px` }), make("td", { class: "share" })]);
  find("#functions thead", HTMLElement).append(make("tr", {}, ...titles, header("name", "Function"), make("th", { class: "module" }, "Module")));

  let limit = FIRST_ROWS;
  const update = () => {
    const [key, isReversed] = [view.sort.replace("-", "") || "self", view.sort.startsWith("-")];
    for (const [own, cell] of headers) cell.ariaSort = own === key ? (isReversed === (key === "name") ? "descending" : "ascending") : null;
    const [{ now, before, kinds, names }, matches, values] = [stacks, stacks.matches(), columns.map((column) => column.values())];
    const isWanted = (/** @type {number} */ label) =>
      kinds[label] !== KINDS.task && now.inclusiveByLabel[label] + (before?.inclusiveByLabel[label] ?? 0) > 0 && (!view.search || matches[label] === 1);
    const sorted = values[columns.findIndex((column) => column.key === key)];
    const byName = () => [...names.keys()].filter(isWanted).toSorted((a, b) => (names[a] < names[b] === isReversed ? 1 : -1)).slice(0, limit);
    const labels = sorted ? labelsByWeight(isReversed ? sorted.map((value) => -value) : sorted, isWanted, limit) : byName();
    const row = (/** @type {number} */ label) =>
      make("tr", {}, ...columns.flatMap((column, index) => column.cells(values[index][label], label)), functionCell(stacks, label), make("td", { class: "name quiet" }, stacks.moduleOf(label)));
    find("#functions tbody", HTMLElement).replaceChildren(...labels.map(row));
    const hidden = names.reduce((sum, _, label) => sum + Number(isWanted(label)), 0) - labels.length;
    more.hidden = hidden === 0;
    more.textContent = `Show more of the other ${count(hidden)}`;
  };
  more.addEventListener("click", () => {
    limit *= 3;
    update();
  });
  watch(["metric", "range", "lanes", "search", "sort"], update);
}
