// The weights of the selection, in the chosen metric. All that shows them watches "sums".

import { ALL_ROWS, ownWeights, rowsOfSelection } from "./rows.js";
import { SELECTION, hasSelection, selectionQuery } from "./selection.js";
import { Question } from "./server.js";
import { Tree } from "./tree.js";
import { announce, view, watch } from "./view.js";
/** @import { Recording, Share, Weights } from "./data.js" */
/** @import { RowFilter } from "./rows.js" */

const ESTIMATE = "These are estimates, until dwell has answered.";

export class Stacks {
  /** @type {string[]} */
  caveats = [];
  /** Whether `now` is empty only because the page cannot say. */
  isUnknown = false;
  /** @type {Question<Weights>} */
  #question = new Question("stacks");

  /** @param {Recording} recording */
  constructor(recording) {
    this.recording = recording;
    this.metrics = recording.metrics.filter(({ isHidden }) => !isHidden);
    /** That of the rows. A server's answers have their own. */
    this.tree = new Tree(recording);
    this.now = this.sum(recording.metric, ALL_ROWS);
    /** The earlier side of a difference. */
    this.before = recording.difference && this.sum("before", ALL_ROWS);
    if (!this.before) watch(["metric", ...SELECTION], () => this.#followView());
  }

  /** @param {string} key */
  #metric = (key) => this.recording.metrics.find((one) => one.key === key);

  /**
   * @param {string} key
   * @param {RowFilter} filter
   */
  sum(key, filter) {
    const metric = this.#metric(key) ?? this.metrics[0];
    return this.tree.sum(metric, ownWeights(this.recording, metric, filter));
  }

  /**
   * The selection's ledger, or the causes on its path.
   * @param {"ledger" | "causes"} key
   * @returns {{shares: Share[], caveats: string[]}}
   */
  shares(key) {
    const [metric, { filter, caveats }, { names, labels }] = [this.#metric(key), rowsOfSelection(this.recording, key), this.tree];
    /** @type {Share[]} */
    const shares = [];
    const own = metric ? ownWeights(this.recording, metric, filter) : [];
    for (let node = 0; node < own.length; node++) if (own[node] > 0) shares.push({ name: names[labels[node]], weight: own[node] });
    return { shares, caveats };
  }

  #followView() {
    const { recording } = this;
    const key = this.metrics.some((one) => one.key === view.metric) ? view.metric : recording.metric;
    const { filter, caveats } = rowsOfSelection(recording, key);
    const asks = recording.isServed && (hasSelection() || recording.notes.length > 0);
    this.#question.drop();
    this.#show(this.sum(key, filter), asks ? [ESTIMATE] : [...caveats, ...recording.notes], filter.parts.length === 0 && caveats.length > 0);
    if (!asks) return;
    void this.#question.ask(
      { ...selectionQuery(recording), metric: key },
      (answer) => this.#show(new Tree(answer).sum(answer.metrics[0], ownWeights(answer, answer.metrics[0], ALL_ROWS)), answer.notes, false),
      (why) => this.#show(this.sum(key, { ...ALL_ROWS, parts: [] }), [why], true),
    );
  }

  /**
   * @param {import("./tree.js").Sums} sums
   * @param {string[]} caveats
   * @param {boolean} isUnknown
   */
  #show(sums, caveats, isUnknown) {
    [this.now, this.caveats, this.isUnknown] = [sums, caveats, isUnknown];
    announce(["sums"]);
  }
}
