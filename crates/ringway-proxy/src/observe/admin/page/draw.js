// Draws an overview. Keys and names only ever become text nodes.

const FIRST_ROWS = 10;
const FULL_MEMORY = 0.9;
const MANY_ERRORS = 0.01;
const HISTORY_SECONDS = 300;
const STEPS = ["tracking", "copying", "catching_up", "holding", "cleaning", "verifying"];

const $ = (id) => document.getElementById(id);

function element(name, className, ...children) {
  const made = document.createElement(name);
  made.className = className;
  made.append(...children);
  return made;
}

// Control characters are spelled out, as are the marks that turn text around.
const visible = (text) =>
  text.replace(/[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}]/gu, (it) => `\\u{${it.codePointAt(0).toString(16)}}`);
const titled = (made) => Object.assign(made, { title: made.textContent });
const key = (text) => titled(element("span", "key", text === null ? "–" : visible(text) || '""'));
const count = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });
const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
const percent = (share) => `${(share * 100).toFixed(share > 0 && share < 0.01 ? 2 : 1)}%`;
const time = (ms) => (ms === null ? "–" : `${ms.toFixed(ms < 10 ? 2 : ms < 100 ? 1 : 0)} ms`);

function bytes(value) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, value)) / 3));
  return `${count(value / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

function span(seconds) {
  if (seconds < 120) return `${Math.max(0, Math.round(seconds))} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

function gauge(share, longest) {
  const bar = element("div", "bar");
  bar.style.width = `${longest > 0 ? (100 * share) / longest : 0}%`;
  return element("div", "gauge", element("span", "", percent(share)), element("div", "track", bar));
}

// Each column is its name, its class, and what it shows of a row.
function table(id, columns, rows, absence, classOf = () => "") {
  const more = $(`more-${id}`);
  const isWhole = more?.getAttribute("aria-expanded") === "true";
  if (more) {
    more.hidden = rows.length <= FIRST_ROWS;
    more.textContent = isWhole ? "Show fewer" : `Show all ${rows.length}`;
  }
  if (rows.length === 0) return $(id).replaceChildren(element("p", "note", absence));
  const cell = (row, [name, className, read]) => {
    const made = element("td", className, read(row));
    made.dataset.label = name;
    return made;
  };
  const head = element("tr", "", ...columns.map(([name, className]) => element("th", className, name)));
  const body = (isWhole ? rows : rows.slice(0, FIRST_ROWS)).map((row) =>
    element("tr", classOf(row), ...columns.map((column) => cell(row, column))),
  );
  const parts = [element("thead", "", head), element("tbody", "", ...body)];
  $(id).replaceChildren(element("table", columns.length > 4 ? "wide" : "", ...parts));
}

// Each line is its name and its field in the history.
function chart(id, { history, unix_time: now }, lines, spell) {
  const svg = (name) => document.createElementNS("http://www.w3.org/2000/svg", name);
  const seconds = Math.min(HISTORY_SECONDS, Math.max(60, now - (history[0]?.unix_time ?? now)));
  const most = Math.max(0, ...lines.flatMap(([, field]) => history.map((point) => point[field] ?? 0)));
  const picture = svg("svg");
  picture.setAttribute("viewBox", "0 -2 1000 104");
  picture.setAttribute("preserveAspectRatio", "none");
  picture.setAttribute("role", "img");
  picture.setAttribute("aria-label", `${lines[0][0]} in the last ${span(seconds)}: at most ${spell(most)}`);
  const legend = element("span", "");
  lines.forEach(([name, field], place) => {
    const step = (point, at) => {
      if (point[field] === null) return "";
      const [x, y] = [1000 * (1 - (now - point.unix_time) / seconds), 100 * (1 - point[field] / (most || 1))];
      return (history[at - 1]?.[field] ?? null) === null ? `M${x} ${y}h0` : `L${x} ${y}`;
    };
    const [path, className] = [svg("path"), ["first", "second"][place]];
    path.setAttribute("d", history.map(step).join(""));
    path.setAttribute("class", className);
    picture.append(path);
    legend.append(element("span", `legend ${className}`, name));
  });
  const axis = (...ends) => element("div", "axis note", ...ends.map((end) => element("span", "", end)));
  $(id).replaceChildren(axis(`peak ${spell(most)}`, legend), picture, axis(`${span(seconds)} ago`, "now"));
}

const isFull = (node) => node.memory_limit_bytes !== null && node.memory_bytes > FULL_MEMORY * node.memory_limit_bytes;

// Its rank in the list, its tone and its word.
function stateOf(node) {
  if (node.ejected) return [0, "bad", "ejected"];
  if (!node.healthy) return [0, "bad", "down"];
  if (node.hot) return [1, "notable", "hot"];
  return isFull(node) ? [2, "notable", "nearly full"] : [3, "good", "ok"];
}

function whyHot(node, { overview, groups }) {
  const words = [
    `${node.name} is hot: it has ${percent(node.request_share)} of the requests and ${percent(node.key_share)} of the ${groups.length ? "spread " : ""}keys. `,
  ];
  const hottest = overview.hot_keys.find((it) => it.node === node.name && it.share > node.request_share / 10);
  const held = groups.filter((it) => it.node === node.name).map((it) => it.name);
  if (hottest) words.push(key(hottest.key), ` alone has ${percent(hottest.share)}, by ${hottest.command}.`);
  else if (held.length) words.push(`It holds the group${held.length > 1 ? "s" : ""} ${held.slice(0, 3).join(", ")}.`);
  return words;
}

function drawVerdict(answer) {
  const { nodes, requests_per_second: requests, errors_per_second: errors } = answer.overview;
  const [down, hot, full] = [(it) => stateOf(it)[1] === "bad", (it) => it.hot, isFull].map((it) => nodes.filter(it));
  const hasErrors = errors > MANY_ERRORS * requests;
  const few = (list, describe) => [
    ...list.slice(0, 3).map(describe),
    ...(list.length > 3 ? [[`So it is with ${counted(list.length - 3, "more node")}.`]] : []),
  ];
  const findings = [
    ...(answer.alarm ? [[`Alarm: ${answer.alarm}.`]] : []),
    ...few(down, (it) => [`${it.name} ${it.error ?? "is ejected"}.`]),
    ...(hasErrors ? [[`${percent(errors / requests)} of the requests get an error.`]] : []),
    ...few(hot.sort((a, b) => b.request_share - a.request_share), (it) => whyHot(it, answer)),
    ...few(full, (it) => [`${it.name} uses ${percent(it.memory_bytes / it.memory_limit_bytes)} of its memory limit.`]),
  ];
  const up = nodes.length === 1 ? "The node is up" : `All ${count(nodes.length)} nodes are up`;
  const [, tone, headline] = [
    [down.length, "bad", `${count(down.length)} of ${counted(nodes.length, "node")} ${down.length === 1 ? "is" : "are"} down`],
    [answer.alarm, "bad", "The pool's record needs attention"],
    [answer.draining, "notable", "The proxy is draining"],
    [hasErrors, "notable", `${up}, but requests are failing`],
    [hot.length, "notable", `${up}, and ${hot.length === 1 ? `${hot[0].name} is` : `${hot.length} are`} hot`],
    [full.length, "notable", `${up}, but memory is nearly full`],
    [true, "good", `Healthy. ${up}`],
  ].find(([holds]) => holds);
  $("verdict").className = `banner ${tone}`;
  // A screen reader speaks it at every change.
  if ($("headline").textContent !== headline) $("headline").textContent = headline;
  $("findings").replaceChildren(...findings.map((words) => element("li", "", ...words)));
}

function drawMove(move) {
  $("move").hidden = !move;
  if (!move) return;
  const current = move.step ?? move.phase;
  const steps = STEPS.includes(current) ? STEPS : [current];
  const item = (step, place) => {
    const made = element("li", place < steps.indexOf(current) ? "past" : "", step.replace("_", " "));
    if (step === current) made.setAttribute("aria-current", "step");
    return made;
  };
  $("steps").replaceChildren(...steps.map(item));
  $("done").hidden = move.done === null;
  $("done").value = move.done ?? 0;
  $("left").textContent = [
    move.step === null && "No copier is running. Run ringway reshard again to finish the move, or abort it.",
    move.done !== null && `${percent(move.done)} of this step is done.`,
    move.seconds_left !== null && `About ${span(move.seconds_left)} left.`,
    move.waiting_for && `Waiting for ${move.waiting_for}.`,
  ].filter(Boolean).join(" ");
}

function drawFigures({ overview, buffer_bytes: used, buffer_limit_bytes: limit }) {
  const figures = [
    ["Requests a second", count(overview.requests_per_second), `${count(overview.errors_per_second)} with errors`],
    ["Latency, p99", time(overview.p99_ms), `median ${time(overview.p50_ms)}`],
    ["Clients", count(overview.clients), `${count(overview.blocked_clients)} blocked, ${count(overview.subscribers)} subscribed`],
    ["The proxy's buffers", bytes(used), `of ${bytes(limit)}`],
  ];
  const figure = ([name, value, remark]) =>
    element("div", "", element("dt", "", name), element("dd", "", element("b", "", value), element("span", "note", remark)));
  $("figures").replaceChildren(...figures.map(figure));
}

function drawNodes({ overview: { nodes }, groups }) {
  const memory = nodes.reduce((sum, node) => sum + node.memory_bytes, 0);
  const memoryShare = (node) => node.memory_bytes / (memory || 1);
  const longest = nodes.reduce((most, it) => Math.max(most, it.key_share, it.request_share, memoryShare(it)), 0);
  const limit = (node) => (node.memory_limit_bytes === null ? "" : ` of ${bytes(node.memory_limit_bytes)}`);
  const isMany = nodes.length > FIRST_ROWS;
  const busier = (a, b) => (isMany ? b.requests_per_second - a.requests_per_second : 0);
  const square = (node) => Object.assign(element("i", stateOf(node)[1]), { title: `${node.name}: ${stateOf(node)[2]}` });
  $("map").replaceChildren(...(isMany ? nodes.map(square) : []));
  const columns = [
    ["Node", "word", (it) => it.name],
    ["State", "state", (it) => stateOf(it)[2]],
    [groups.length ? "Share of spread keys" : "Share of keys", "", (it) => gauge(it.key_share, longest)],
    ["Share of requests", "", (it) => gauge(it.request_share, longest)],
    ["Share of memory", "", (it) => (it.memory_bytes === null ? "–" : gauge(memoryShare(it), longest))],
    ["Requests/s", "figure", (it) => count(it.requests_per_second)],
    ["p50 / p99", "figure", (it) => (it.p50_ms === null ? "–" : `${time(it.p50_ms).slice(0, -3)} / ${time(it.p99_ms)}`)],
    ["Memory", "figure", (it) => (it.memory_bytes === null ? "–" : bytes(it.memory_bytes) + limit(it))],
  ];
  const sorted = [...nodes].sort((a, b) => stateOf(a)[0] - stateOf(b)[0] || busier(a, b));
  table("nodes", columns, sorted, "", (node) => stateOf(node)[1]);
}

function draw(answer) {
  const { overview } = answer;
  document.title = `${overview.pool} · Ringway`;
  $("pool").textContent = overview.pool;
  $("about").textContent = `${answer.protocol}, ${answer.scheme}, version ${answer.version}. Traffic through this proxy.`;
  $("threshold").textContent = `from ${answer.slow_ms} ms`;
  drawVerdict(answer);
  drawMove(overview.move);
  drawFigures(answer);
  chart("rate", answer, [["requests", "requests_per_second"], ["errors", "errors_per_second"]], count);
  chart("latency", answer, [["p50", "p50_ms"], ["p99", "p99_ms"]], time);
  drawNodes(answer);

  const none = "None in the last few seconds.";
  const noKeys = answer.keys_hidden ? `Keys are hidden, since ${answer.keys_hidden}.` : none;
  const ofKeys = [["Key", "", (it) => key(it.key)], ["Node", "word", (it) => it.node], ["Command", "word", (it) => it.command]];
  table("hot", [...ofKeys, ["Share", "figure", (it) => percent(it.share)]], overview.hot_keys, noKeys);
  table("large", [...ofKeys, ["Reply", "figure", (it) => bytes(it.bytes)]], overview.large_replies, noKeys);
  const ofSlow = [
    ofKeys[0],
    ofKeys[1],
    ["Command", "word", (it) => it.command + (it.queued ? " (queued)" : "")],
    ["In all", "figure", (it) => time(it.ms)],
    ["In the proxy", "figure", (it) => time(it.proxy_ms)],
    ["At the node", "figure", (it) => time(it.node_ms)],
    ["Ago", "figure", (it) => span(answer.unix_time - it.unix_time)],
  ];
  table("slow", ofSlow, overview.slow, "None.", (it) => (it.queued ? "faint" : ""));
  const ofCommands = [
    ["Command", "", (it) => it.command],
    ["Requests/s", "figure", (it) => count(it.requests_per_second)],
    ["Errors/s", "figure", (it) => count(it.errors_per_second)],
    ["Mean", "figure", (it) => time(it.mean_ms)],
  ];
  table("commands", ofCommands, overview.commands, none);
  $("grouped").hidden = answer.groups.length === 0;
  const prefixes = (group) => key(group.prefixes.map((it) => JSON.stringify(it)).join(" "));
  table("groups", [["Group", "word", (it) => it.name], ["Prefixes", "", prefixes], ["Node", "word", (it) => it.node ?? "–"]], answer.groups, "");
}
