// Opens the live page in Chromium, and sends the proxy the traffic that it should show.

const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const Redis = require("ioredis");
const { chromium } = require("playwright-core");

const [scenario, port, admin, pid] = process.argv.slice(2);
const origin = `http://127.0.0.1:${admin}/`;
const SLOW = "local n = 0 while n < 1e7 do n = n + 1 end";

async function load(redis, keyOf) {
  for (let round = 0; round < 3000 && redis.status !== "end"; round++) {
    await Promise.allSettled(Array.from({ length: 40 }, (_, at) => redis.get(keyOf(round * 40 + at))));
    await new Promise((resolve) => setTimeout(resolve, 30));
  }
}

const shows = (page, selector, text) => page.locator(selector).filter({ hasText: text }).first().waitFor();

async function checkLooks(page, name) {
  for (const [width, colorScheme] of [[360, "dark"], [360, "light"], [1200, "dark"], [1200, "light"]]) {
    await page.setViewportSize({ width, height: 800 });
    await page.emulateMedia({ colorScheme });
    const found = await page.evaluate(() => ({
      overflows: document.documentElement.scrollWidth > innerWidth,
      isDark: parseInt(getComputedStyle(document.body).backgroundColor.slice(4)) < 128,
      hasGaps: /NaN|undefined|null/.test(document.querySelector("main").innerHTML),
      isHacked: "hacked" in window || document.querySelector("img, main b > *, main i > *") !== null,
    }));
    assert.deepEqual(found, { overflows: false, isDark: colorScheme === "dark", hasGaps: false, isHacked: false });
    if (process.env.SCREENSHOTS) {
      await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}-${width}-${colorScheme}.png`, fullPage: true });
    }
  }
}

const scenarios = {
  async busy(page, redis) {
    await redis.set("report:weekly", "v".repeat(200_000));
    load(redis, (at) => (at % 5 < 2 ? "product:42" : at % 1000 === 3 ? "report:weekly" : `user:${at % 4000}`));
    await redis.eval(SLOW, 1, "leaderboard");
    await shows(page, "#findings li", /is hot: .* product:42 alone has [34]\d\.\d%, by get/);
    await shows(page, "#hot tbody tr:first-child", "product:42");
    await shows(page, "#large tbody tr:first-child", /report:weekly.*200 kB/);
    await shows(page, "#slow", /leaderboard.eval/);
    await shows(page, "#steps [aria-current]", "copying");
    await shows(page, "#left", /About \d+ (s|min) left/);
    assert.equal(await page.locator("#nodes tbody tr").count(), 3);
    await page.waitForFunction(() => document.querySelector("#rate path").getBBox().width > 0);
    await checkLooks(page, "busy");

    process.kill(pid, "SIGSTOP");
    await shows(page, "#stale", "What is shown is stale");
    process.kill(pid, "SIGCONT");
    await page.locator("#stale").waitFor({ state: "hidden" });
    process.kill(pid, "SIGKILL");
    await shows(page, "#stale", "The proxy does not answer");
    await checkLooks(page, "gone");
  },

  async locked(page, redis) {
    load(redis, (at) => ["<img src=x onerror=hacked=1>", `\x1b[2J\u202e</script>${"x".repeat(300)}`][at % 2]);
    await page.locator("#token:focus").waitFor();
    await page.keyboard.type("wrong\n");
    await shows(page, "#refusal", "refused that token");
    assert.equal(await page.locator("#main").isVisible(), false);
    await page.keyboard.type("s3cret\n");
    await shows(page, "#headline", "Healthy. The node is up");
    await page.reload();
    await shows(page, "#hot", "<img src=x onerror=hacked=1>");
    await shows(page, "#hot", "\\u{1b}[2J\\u{202e}</script>xxx");
    await shows(page, "#groups", '<b>jobs"<i>"');
    await checkLooks(page, "locked");
  },

  async large(page, redis) {
    load(redis, (at) => `user:${at}`);
    await shows(page, "#headline", "1 of 200 nodes is down");
    await shows(page, "#nodes tbody tr:first-child", "cache-137down");
    await shows(page, "#hot", "user:");
    await checkLooks(page, "large");
    await page.keyboard.press("Tab");
    await page.keyboard.press("Enter");
    await shows(page, "#stale", "Paused");
    await page.keyboard.press("Tab");
    await page.keyboard.press("Enter");
    assert.equal(await page.locator("#nodes tbody tr").count(), 200);
  },
};

async function main() {
  const executablePath = execFileSync("sh", ["-c", 'command -v "${CHROMIUM:-chromium}"'], { encoding: "utf8" }).trim();
  const args = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
  const browser = await chromium.launch({ executablePath, args });
  const redis = new Redis(Number(port), "127.0.0.1", { retryStrategy: null }).on("error", () => {});
  try {
    const [page, faults] = [await browser.newPage(), []];
    page.setDefaultTimeout(60_000);
    page.on("request", (it) => (it.url().startsWith(origin) && it.method() === "GET") || faults.push(it.url()));
    page.on("pageerror", (it) => faults.push(it.message));
    page.on("console", (it) => it.text().includes("Content Security Policy") && faults.push(it.text()));
    await page.goto(origin);
    await scenarios[scenario](page, redis).catch(async (error) => {
      throw new Error(`${error.stack}\n${faults}\n${await page.innerText("body")}`);
    });
    assert.deepEqual(faults, []);
    console.log("done");
  } finally {
    redis.disconnect();
    await browser.close();
  }
}

main();
