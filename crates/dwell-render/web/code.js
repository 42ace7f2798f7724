// A hot function's instructions under their source lines.

import { fillList, find, make } from "./dom.js";
import { count, percent, sourcePlace } from "./format.js";
import { choose, view, watch } from "./view.js";
/** @import { Instruction, Listing } from "./data.js" */
/** @import { Stacks } from "./sums.js" */

const HOT_SHARE = 0.1;

/**
 * @param {Stacks} stacks
 * @param {number} label
 */
export const listingOf = (stacks, label) => stacks.recording.code.find(({ id }) => id === stacks.idOf(label));

/**
 * @param {Stacks} stacks
 * @param {number} label
 */
export function openCode(stacks, label) {
  if (listingOf(stacks, label)) choose({ code: [label] });
}

/** @param {Stacks} stacks */
export function connectCode(stacks) {
  const dialog = find("#code", HTMLDialogElement);
  find("#code-hint", HTMLElement).hidden = stacks.recording.code.length === 0;
  dialog.addEventListener("close", () => choose({ code: [] }));
  dialog.addEventListener("click", ({ target }) => target === dialog && dialog.close());
  watch(["code"], () => {
    const listing = listingOf(stacks, view.code[0]);
    if (!listing) return dialog.close();
    const [close, warnings] = [make("button", { type: "button" }, "Close"), make("ul", { class: "warnings" })];
    close.addEventListener("click", () => dialog.close());
    fillList(warnings, listing.warnings);
    const title = make("h2", { id: "code-title", class: "cut" }, stacks.names[view.code[0]]);
    const columns = make("table", {}, make("tr", {}, ...["Blamed", "Landed", "Address"].map((name) => make("th", { class: "number" }, name)), make("th", {}, "Instruction")));
    dialog.replaceChildren(
      make("div", { class: "head" }, make("div", { class: "tools" }, title, close), make("p", { class: "quiet" }, aboutListing(listing)), warnings, columns),
      make("table", {}, make("tbody", {}, ...listing.rows.flatMap((row, index) => instructionRows(row, listing.rows[index - 1], listing.samples)))),
    );
    dialog.showModal();
    const most = Math.max(...listing.rows.map(({ blamed }) => blamed));
    dialog.querySelector(`tr[data-blamed="${most}"]`)?.scrollIntoView({ block: "center" });
  });
}

/** @param {Listing} listing */
function aboutListing({ samples, isCorrected, omitted, rows }) {
  return [
    `${count(samples)} samples, of the whole recording.`,
    isCorrected ? "A sample lands after the slow instruction, so the blame is moved back." : "",
    omitted > 0 ? `${count(omitted)} cold instructions are left out.` : "",
    rows.some(({ source }) => source !== null) ? "" : rows.some(({ file }) => file) ? "The source was not at hand; --source-dir names a folder to look in." : "The binary has no debug info.",
  ].join(" ");
}

/**
 * @param {Instruction} row
 * @param {Instruction | undefined} previous
 * @param {number} total
 */
function instructionRows({ address, text, samples, blamed, file, line, source, target, followsGap }, previous, total) {
  const share = (/** @type {number} */ part, style = "") => make("td", { class: `number ${style}`, style: `--share: ${(100 * part) / total}%` }, part > 0 ? percent(part / total) : "");
  const between = (/** @type {string} */ words) =>
    make("tr", { class: "source" }, ...[1, 2, 3].map(() => make("td", { class: "number" })), make("td", { class: "name", title: file ?? "" }, words));
  const isNewLine = file && (followsGap || file !== previous?.file || line !== previous.line);
  return [
    ...(followsGap ? [between("⋯")] : []),
    ...(isNewLine ? [between(`${sourcePlace(file, line)}  ${source?.trim() ?? ""}`)] : []),
    make(
      "tr",
      { class: blamed >= HOT_SHARE * total ? "hot" : "", "data-blamed": String(blamed) },
      share(blamed, "meter"),
      share(samples, "quiet"),
      make("td", { class: "number name quiet" }, address.toString(16)),
      make("td", { class: "name" }, `    ${text}${target ? `  <${target}>` : ""}`),
    ),
  ];
}
