// Puts the page together, and connects the controls that the flame graph and the table share.

import { connectCode } from "./code.js";
import { unpack } from "./data.js";
import { byId, fillList, find, make } from "./dom.js";
import { Flame } from "./flame.js";
import { count, duration, percent, weightText } from "./format.js";
import { showFunctions } from "./functions.js";
import { showOverview } from "./overview.js";
import { Stacks } from "./sums.js";
import { Timeline } from "./timeline.js";
import { choose, readUrl, view, watch } from "./view.js";
/** @import { Recording } from "./data.js" */

function connectTheme() {
  const root = document.documentElement;
  watch(["theme"], () => (root.dataset.theme = view.theme));
  byId("theme").addEventListener("click", () => {
    const isDark = view.theme ? view.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    choose({ theme: isDark ? "light" : "dark" });
  });
}

/** @param {Recording} recording */
function showFacts({ title, headline, warnings, notes, completeness }) {
  document.title = `${title} · dwell`;
  byId("title").textContent = byId("title").title = title;
  byId("headline").textContent = headline;
  fillList(byId("warnings"), [...warnings, ...notes]);
  byId("notes").textContent = completeness ?? "";
}

/** @param {Stacks} stacks */
function connectStackTools(stacks) {
  const [metric, inverted, search] = [find("#metric", HTMLSelectElement), find("#inverted", HTMLInputElement), find("#search", HTMLInputElement)];
  metric.append(...stacks.recording.metrics.map(({ key, title }) => make("option", { value: key }, title)));
  metric.hidden = Boolean(stacks.before);
  metric.addEventListener("change", () => choose({ metric: metric.value }));
  inverted.addEventListener("change", () => choose({ inverted: inverted.checked ? "yes" : "", zoom: [] }));
  search.addEventListener("input", () => choose({ search: search.value }));
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === search) return;
    event.preventDefault();
    search.select();
    search.focus();
  });
  watch(["metric", "range", "lanes", "inverted", "search"], () => {
    const [{ now, before }, { range, lanes }, matched] = [stacks, view, view.search ? stacks.matchedWeight() : 0];
    [metric.value, inverted.checked, search.value] = [now.metric.key, Boolean(view.inverted), view.search];
    const within = [range.length > 0 ? duration(range[1] - range[0]) : "", lanes.length > 0 ? `${count(lanes.length)} of ${count(stacks.recording.lanes.length)} threads` : ""].filter(Boolean);
    const total = `${before ? `${weightText(before.total, now.metric)} → ` : ""}${weightText(now.total, now.metric)}`;
    byId("total").replaceChildren(make("b", {}, total), within.length > 0 ? ` in ${within.join(" and ")}` : "");
    byId("total").dataset.weight = String(now.total);
    byId("matched").textContent = view.search ? `${weightText(matched, now.metric)}, ${percent(matched / now.total)}` : "";
    byId("matched").dataset.weight = String(matched);
    fillList(byId("metric-warnings"), now.metric.warnings);
  });
}

try {
  readUrl();
  addEventListener("hashchange", readUrl);
  connectTheme();
  const recording = await unpack(byId("data").textContent ?? "");
  const stacks = new Stacks(recording);
  watch(["metric", "range", "lanes"], () => stacks.followView());
  showFacts(recording);
  showOverview(stacks);
  showFunctions(stacks);
  connectStackTools(stacks);
  byId("timeline").hidden = recording.lanes.length === 0;
  void [recording.lanes.length > 0 && new Timeline(recording), new Flame(stacks)];
  connectCode(stacks);
  document.body.dataset.ready = "yes";
} catch (error) {
  byId("headline").textContent = "This page could not be drawn. It may be cut short, or the browser may be from before 2024.";
  throw error;
}
