// Opens a file in the system's Chromium, and notes whatever it complains of or asks for.

import { execFileSync } from "node:child_process";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

export async function withPage(file, use) {
  const executablePath = process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
  try {
    const page = await browser.newPage({ viewport: { width: 1366, height: 768 } });
    const [url, errors, requests] = [pathToFileURL(file).href, [], []];
    page.on("console", (message) => ["error", "warning"].includes(message.type()) && errors.push(message.text()));
    page.on("pageerror", (error) => errors.push(String(error.stack)));
    page.on("dialog", (dialog) => errors.push(`a dialog: ${dialog.message()}`) && dialog.dismiss());
    page.on("request", (request) => request.url().split("#")[0] !== url && requests.push(request.url()));
    await page.goto(url);
    console.log(JSON.stringify({ ...(await use(page, errors)), errors, requests }));
  } finally {
    await browser.close();
  }
}

export const ready = (page) => page.waitForSelector("body[data-ready]");

/** Drags across the timeline between two shares of its width. */
export async function drag(page, from, to) {
  await page.locator("#gauges canvas").scrollIntoViewIfNeeded();
  const box = await page.locator("#gauges canvas").boundingBox();
  await page.mouse.move(box.x + box.width * from, box.y + 8);
  await page.mouse.down();
  await page.mouse.move(box.x + box.width * to, box.y + 8, { steps: 3 });
  await page.mouse.up();
}
