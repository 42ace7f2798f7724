// Clicks the narrowest wide frame of an SVG flame graph, and prints its width then.

import { withPage } from "./browser.js";

await withPage(process.argv[2], async (page) => {
  const widths = await page.locator("g rect").evaluateAll((boxes) => boxes.map((box) => Number(box.getAttribute("width"))));
  const box = page.locator("g rect").nth(widths.indexOf(Math.min(...widths.filter((width) => width > 50))));
  await box.dispatchEvent("click");
  return {
    total: Number(await page.getAttribute("#total", "data-weight")),
    names: await page.locator("g").evaluateAll((groups) => groups.map((group) => group.dataset.name)),
    zoomedWidth: Number(await box.getAttribute("width")),
  };
});
