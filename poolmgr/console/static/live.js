// Fetches this page every second, and swaps in the parts marked data-live. Forms are left as they are.
"use strict";

const PERIOD = 1000;
const TIMEOUT = 10000;
const pause = document.getElementById("pause");
const lost = document.getElementById("lost");
let paused = false;
let pressing = false;

const liveParts = (page) => [...page.querySelectorAll("[data-live]")];
const shape = (page) => liveParts(page).map((part) => part.id).join();

function swap(part, fresh) {
  const selection = getSelection();
  if (part.isEqualNode(fresh) || (!selection.isCollapsed && selection.containsNode(part, true))) return;
  const focused = part.contains(document.activeElement) && document.activeElement;
  part.replaceWith(fresh);
  if (focused) {
    const replacement = [...fresh.querySelectorAll(focused.tagName)].find((element) => element.isEqualNode(focused));
    (replacement ?? fresh.closest("[tabindex]"))?.focus({ preventScroll: true });
  }
}

async function refresh() {
  const options = { headers: { "X-Refresh": "1" }, signal: AbortSignal.timeout(TIMEOUT) };
  const response = await fetch(location.href, options);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (paused || pressing) return;
  if (response.status !== 401 && !page.getElementById("down")) throw new Error("not the console's page");
  if (shape(page) !== shape(document)) return location.reload();
  for (const fresh of liveParts(page)) swap(document.getElementById(fresh.id), fresh);
}

async function tick() {
  if (!paused && !document.hidden) lost.hidden = await refresh().then(() => true, () => false);
  setTimeout(tick, PERIOD);
}

// A button that is replaced between the press and the release gets no click.
addEventListener("pointerdown", () => (pressing = true));
for (const event of ["pointerup", "pointercancel", "contextmenu"]) addEventListener(event, () => (pressing = false));
// A reload would abandon a slow change, such as a restart.
addEventListener("submit", () => (paused = true));
addEventListener("pageshow", () => (paused = pause.ariaPressed === "true"));
pause.addEventListener("click", () => {
  paused = !paused;
  pause.setAttribute("aria-pressed", paused);
});

if (document.querySelector("main [data-live]:not(#down)")) {
  pause.hidden = false;
  setTimeout(tick, PERIOD);
}
