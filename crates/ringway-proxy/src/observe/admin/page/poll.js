
// Asks the proxy for the overview, and says when what is shown is not current.

const ASK_EVERY = 1000;
const ANSWER_TIME = 6000;
const STALE = 4000;

const state = { answer: null, answeredAt: 0, trouble: null, isPaused: false, needsToken: false };
// Kept for this tab alone, so that a reload does not ask again.
let token = sessionStorage.getItem("token");

async function ask() {
  // A header holds bytes, one to a character.
  const headers = token ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}` } : {};
  const response = await fetch(`overview${location.search}`, { headers, signal: AbortSignal.timeout(ANSWER_TIME) });
  state.trouble = null;
  if (response.status === 401) {
    Object.assign(state, { answer: null, needsToken: true });
    $("refusal").textContent = token ? "The proxy refused that token." : "";
    sessionStorage.removeItem("token");
  } else if (!response.ok) {
    state.trouble = `The proxy answers: ${(await response.text()).trim().slice(0, 300)}.`;
  } else {
    const answer = await response.json();
    if (!state.isPaused) Object.assign(state, { answer, answeredAt: performance.now() });
  }
}

function showFreshness() {
  const { answer, trouble, isPaused } = state;
  const age = performance.now() - state.answeredAt;
  const cause = isPaused ? "Paused." : (trouble ?? (answer && age > STALE ? "The proxy is slow to answer." : null));
  $("stale").hidden = !cause;
  $("stale").className = `banner ${isPaused ? "notable" : "bad"}`;
  // Changing an alert has it read out again, so only the age does.
  if ($("stale").firstChild?.data !== cause) $("stale").replaceChildren(cause ?? "", element("span", ""));
  $("stale").lastChild.textContent = answer ? ` What is shown is stale: it is from ${span(age / 1000)} ago.` : "";
  $("stale").lastChild.setAttribute("aria-live", "off");
  $("main").classList.toggle("stale", Boolean(cause) && !isPaused);
}

function show() {
  const { answer, needsToken } = state;
  $("main").hidden = $("pause").hidden = !answer;
  if ($("login").hidden === needsToken) {
    $("login").hidden = !needsToken;
    $("token").focus();
  }
  if (answer) {
    draw(answer);
    $("pools").hidden = answer.pools.length < 2;
    if ($("pools").length !== answer.pools.length) {
      $("pools").replaceChildren(...answer.pools.map((it) => new Option(it, it, false, it === answer.overview.pool)));
    }
  }
  showFreshness();
}

async function poll() {
  if (!state.isPaused && !state.needsToken && !(document.hidden && state.answer)) {
    const before = state.answer;
    await ask().catch(() => (state.trouble = "The proxy does not answer, and may be gone. Trying again."));
    if (state.answer !== before || !before) show();
  }
  setTimeout(poll, ASK_EVERY);
}

$("login").addEventListener("submit", (event) => {
  event.preventDefault();
  token = $("token").value.trim();
  sessionStorage.setItem("token", token);
  $("token").value = "";
  state.needsToken = false;
  show();
});
$("pause").addEventListener("click", () => {
  state.isPaused = !state.isPaused;
  $("pause").setAttribute("aria-pressed", state.isPaused);
  showFreshness();
});
$("pools").addEventListener("change", () => history.replaceState(null, "", `?${new URLSearchParams({ pool: $("pools").value })}`));
for (const more of document.querySelectorAll("[aria-expanded]")) {
  more.addEventListener("click", () => {
    more.setAttribute("aria-expanded", more.getAttribute("aria-expanded") !== "true");
    show();
  });
}
setInterval(showFreshness, ASK_EVERY / 2);
poll();
