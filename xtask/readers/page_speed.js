// Prints how many milliseconds a page takes to draw, and to answer each of some selections.

import { inUrl, ready, typeRange, withPage } from "./browser.js";

await withPage(process.argv[2], async (page) => {
  await ready(page);
  const drawn = await page.evaluate(() => new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now())))));
  await typeRange(page, "0", "1000000");
  const length = Number((await inUrl(page, "range")).split("_")[1]) / 1e9;
  await page.evaluate(() => document.querySelector("#stacks").scrollIntoView({ block: "end" }));
  const selections = [];
  for (let turn = 1; turn <= 9; turn++) {
    const select = (from) =>
      new Promise((done) => {
        const start = performance.now();
        Object.assign(document.querySelector("#from"), { value: from }).dispatchEvent(new Event("change"));
        requestAnimationFrame(() => setTimeout(() => done(performance.now() - start)));
      });
    const before = await inUrl(page, "range");
    selections.push(await page.evaluate(select, (length * turn) / 20));
    if ((await inUrl(page, "range")) === before) throw new Error(`The range stayed at ${before}: ${await page.textContent("#range-error")}`);
  }
  return { drawn, selections };
});
