// What the reader has chosen. It lives in the URL, so a link or a reload shows the same.

const PLAIN_VIEW = {
  metric: "",
  /** The selected time, and the time that the timeline shows. Each is a start and an end, or empty for all. */
  range: /** @type {number[]} */ ([]),
  shown: /** @type {number[]} */ ([]),
  lanes: /** @type {number[]} */ ([]),
  /** The labels from the flame graph's root to the frame that fills it. */
  zoom: /** @type {number[]} */ ([]),
  inverted: "",
  search: "",
  sort: "",
  code: /** @type {number[]} */ ([]),
  theme: "",
};

/** @typedef {typeof PLAIN_VIEW} View */

/** @type {View} */
export const view = { ...PLAIN_VIEW };
/** @type {{keys: (keyof View)[], update: () => void}[]} */
const watchers = [];
let urlTimer = 0;

/**
 * Calls `update` now, and whenever one of these keys changes.
 * @param {(keyof View)[]} keys
 * @param {() => void} update
 */
export function watch(keys, update) {
  watchers.push({ keys, update });
  update();
}

/** @param {Partial<View>} changes */
export function choose(changes) {
  const before = { ...view };
  Object.assign(view, changes);
  for (const { keys, update } of watchers) {
    if (keys.some((key) => String(before[key]) !== String(view[key]))) update();
  }
  // Browsers limit how often the URL may change, and a drag would exceed that.
  clearTimeout(urlTimer);
  urlTimer = setTimeout(writeUrl, 60);
}

function writeUrl() {
  const chosen = Object.entries(view).filter(([, value]) => value.length > 0);
  const query = new URLSearchParams(chosen.map(([key, value]) => [key, Array.isArray(value) ? value.join("_") : value]));
  history.replaceState(null, "", `#${query}`);
}

export function readUrl() {
  const query = new URLSearchParams(location.hash.slice(1));
  const entries = Object.entries(PLAIN_VIEW).map(([key, plain]) => {
    const text = query.get(key) ?? "";
    return [key, Array.isArray(plain) ? text.split("_").filter(Boolean).map(Number).filter(Number.isFinite) : text];
  });
  /** @type {View} */
  const read = Object.fromEntries(entries);
  const asSpan = (/** @type {number[]} */ ends) => (ends.length === 2 && ends[0] < ends[1] ? ends : []);
  choose({ ...read, range: asSpan(read.range), shown: asSpan(read.shown) });
}
