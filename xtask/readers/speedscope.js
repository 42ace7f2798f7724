// Has speedscope import a file, and prints the profile that it then exports.

import { readFile } from "node:fs/promises";
import { fileURLToPath } from "node:url";
import { withPage } from "./browser.js";

await withPage(fileURLToPath(new URL("node_modules/speedscope/dist/release/index.html", import.meta.url)), async (page) => {
  await page.setInputFiles("input[type=file]", process.argv[2]);
  const [download] = await Promise.all([page.waitForEvent("download"), page.click("text=Export")]);
  const [{ startValue, endValue }] = JSON.parse(await readFile(await download.path(), "utf8")).profiles;
  return { total: endValue - startValue };
});
